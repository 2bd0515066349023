"""One program for all ranks: how it learns its own rank, and trades tensors with the others.

Tensors travel as bytes, through runtime/mpi.ll, so any element type will do. What differs between ranks is looked up by
rank in a constant table.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from stepwell import mpi_abi
from stepwell.dialects import tensor
from stepwell.dialects.stablehlo import constant
from stepwell.errors import CompileError
from stepwell.ir import Builder, Operation, TensorType, Type, Value
from stepwell.ir.types import i32
from stepwell.mpi_abi import NOBODY

Groups = Sequence[Sequence[int]]

_MAX_MESSAGE_BYTES = 2**31 - 1
_NUMBER = TensorType((), i32)


class Grid(NamedTuple):
    """The rank of a process is `replica * partitions + partition`."""

    replicas: int
    partitions: int

    @property
    def size(self) -> int:
        return self.replicas * self.partitions


def reshape(b: Builder, x: Value, shape: Sequence[int]) -> Value:
    return b.value("stablehlo.reshape", [x], x.type.with_shape(shape))


def transpose(b: Builder, x: Value, permutation: Sequence[int]) -> Value:
    return b.value("stablehlo.transpose", [x], permutation=tuple(permutation))


def row(b: Builder, rows: Value, position: Value | int) -> Value:
    taken = b.value("stablehlo.dynamic_slice", [rows, *_corner(b, rows, position)], slice_sizes=(1, *rows.shape[1:]))
    return reshape(b, taken, rows.shape[1:])


def _corner(b: Builder, rows: Value, position: Value | int) -> list[Value]:
    first = position if isinstance(position, Value) else constant(b, position, _NUMBER)
    return [first, *[constant(b, 0, first.type)] * (rows.type.rank - 1)]


def _assert(b: Builder, x: Value, predicate: str, y: Value, message: str) -> None:
    b.op("cf.assert", [b.value("arith.cmpi", [x, y], predicate=predicate)], msg=message)


def _call(b: Builder, name: str, inputs: Sequence[Value | int], outputs: Sequence[Value]) -> list[Value]:
    operands = [[x if isinstance(x, Value) else b.constant(x, i32) for x in inputs], outputs]
    types = [x.type for x in outputs]
    return b.op("stepwell.extern_call", operands, types, symbol=mpi_abi.PREFIX + name, checked=True).results


def _communicate(b: Builder, name: str, inputs: Sequence[Value | int], received: Value) -> Value:
    result, agreed = _call(b, name, inputs, [received, tensor.empty(b, (), i32)])
    message = "a rank that this one waits for has ended, or is running another program"
    _assert(b, b.value("tensor.extract", [agreed]), "eq", b.constant(1, i32), message)
    return result


def _bytes(b: Builder, type_: Type) -> int:
    if type_.nbytes > _MAX_MESSAGE_BYTES:
        raise CompileError(f"a message between ranks must be under 2 GiB, but {type_} is not", b.location)
    return type_.nbytes


def are_pairs(groups: Groups) -> bool:
    """Two ranks need just one exchange, which no collective of MPI's would improve on."""
    return max(map(len, groups)) <= 2


class Process:
    """The process that runs a function."""

    def __init__(self, function: Operation, grid: Grid) -> None:
        self.grid = grid
        self._function = function
        self._rank: Value | None = None

    def rank(self) -> Value:
        """Asked for once, as the function starts and before any message, when the number of ranks is checked too."""
        if self._rank is None:
            b = Builder(self._function.body, self._function.body.first, self._function.location)
            self._rank, running = _call(b, "world", [], [tensor.empty(b, (), i32) for _ in range(2)])
            found, size = b.value("tensor.extract", [running]), self.grid.size
            for predicate, word in (("sge", "fewer"), ("sle", "more")):
                message = f"the program is for {size} ranks, but {word} are running: start it with `mpiexec -n {size}`"
                _assert(b, found, predicate, b.constant(size, i32), message)
        return self._rank

    def own(self, b: Builder, by_rank: Sequence[int]) -> Value:
        """This rank's item, as a `tensor<i32>`."""
        if len(set(by_rank)) == 1:
            return constant(b, by_rank[0], _NUMBER)
        return row(b, constant(b, by_rank, TensorType([len(by_rank)], i32)), self.rank())

    def exchange(self, b: Builder, x: Value, targets: Sequence[int], type_: Type, sources: Sequence[int]) -> Value:
        """Send `x` to this rank's target, and receive a `type_` from its source, or zeros if that is NOBODY."""
        targets = targets if x.type.size else [NOBODY] * len(targets)
        sources = sources if type_.size else [NOBODY] * len(sources)
        if set(targets) == set(sources) == {NOBODY}:
            return constant(b, 0, type_)
        if self.grid.size == 1 and x.type is type_ and targets == sources:
            return x
        self.rank()
        expected = [0 if source == NOBODY else _bytes(b, type_) for source in sources]
        numbers = [b.value("tensor.extract", [self.own(b, each)]) for each in (targets, expected, sources)]
        received = constant(b, 0, type_) if NOBODY in sources else tensor.empty(b, type_.shape, type_.element)
        return _communicate(b, "exchange", [x, _bytes(b, x.type), *numbers], received)

    def position(self, b: Builder, groups: Groups, shift: int = 0) -> Value:
        """The place in this rank's group that is `shift` after its own, cyclically."""
        places = {rank: (i + shift) % len(group) for group in groups for i, rank in enumerate(group)}
        return self.own(b, [places.get(rank, 0) for rank in range(self.grid.size)])

    def group_size(self, b: Builder, groups: Groups) -> Value:
        """0 for a rank in no group."""
        sizes = {rank: len(group) for group in groups for rank in group}
        return self.own(b, [sizes.get(rank, 0) for rank in range(self.grid.size)])

    def _swap(self, b: Builder, groups: Groups, outgoing: Callable[[Value], Value]) -> Value:
        """In groups of two at most, send each member `outgoing(position)`. Row i of the result is from member i."""
        own, other = self.position(b, groups), self.position(b, groups, 1)
        parts = [(own, outgoing(own))]
        if any(len(group) == 2 for group in groups):
            found = {rank: group[1 - i] for group in groups if len(group) == 2 for i, rank in enumerate(group)}
            partners = [found.get(rank, NOBODY) for rank in range(self.grid.size)]
            # A rank that is alone receives zeros, and its own part then takes their place.
            parts.insert(0, (other, self.exchange(b, outgoing(other), partners, parts[0][1].type, partners)))
        rows = constant(b, 0, parts[0][1].type.with_shape((len(parts), *parts[0][1].shape)))
        for position, part in parts:
            corner = _corner(b, rows, position)
            rows = b.value("stablehlo.dynamic_update_slice", [rows, reshape(b, part, (1, *part.shape)), *corner])
        return rows

    def _collective(
        self, b: Builder, name: str, groups: Groups, x: Value, numbers: Sequence[int], type_: Type
    ) -> Value:
        """One of MPI's own. What it leaves unwritten, for a smaller group or a rank in none, is zeros."""
        if not x.type.size:
            return constant(b, 0, type_)
        self.rank()
        count, group_of = max(map(len, groups)), {rank: i for i, group in enumerate(groups) for rank in group}
        table = [[*group, *[NOBODY] * (count - len(group))] for group in groups]
        number = self.own(b, [group_of.get(rank, 0) for rank in range(self.grid.size)])
        members = row(b, constant(b, table, TensorType([len(groups), count], i32)), number)
        place = [b.value("tensor.extract", [each]) for each in (self.group_size(b, groups), self.position(b, groups))]
        is_whole = len(groups) * count == len(group_of) == self.grid.size
        received = tensor.empty(b, type_.shape, type_.element) if is_whole else constant(b, 0, type_)
        return _communicate(b, name, [members, *place, x, *numbers], received)

    def gather(self, b: Builder, groups: Groups, x: Value) -> Value:
        """The `x` of each member of this rank's group, stacked."""
        if are_pairs(groups):
            return self._swap(b, groups, lambda _: x)
        stacked = x.type.with_shape((max(map(len, groups)), *x.shape))
        return self._collective(b, "all_gather", groups, x, [_bytes(b, x.type)], stacked)

    def trade(self, b: Builder, groups: Groups, rows: Value) -> Value:
        """Send row i to member i of this rank's group. Row i of the result came from member i."""
        if are_pairs(groups):
            return self._swap(b, groups, lambda position: row(b, rows, position))
        amount = _bytes(b, rows.type.with_shape(rows.shape[1:]))
        return self._collective(b, "all_to_all", groups, rows, [amount], rows.type)

    def broadcast(self, b: Builder, groups: Groups, x: Value) -> Value:
        """The `x` of the first member of this rank's group, or zeros for a rank in none."""
        return self._collective(b, "broadcast", groups, x, [_bytes(b, x.type)], x.type)

    def reduce(self, b: Builder, groups: Groups, x: Value, element: str, op: str) -> Value:
        """`element` and `op` are among `mpi_abi.HANDLES`. MPI chooses the order."""
        count = _bytes(b, x.type) // x.type.item_bytes
        return self._collective(
            b, "all_reduce", groups, x, [count, *map([*mpi_abi.HANDLES].index, (element, op))], x.type
        )
