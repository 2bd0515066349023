"""One program for all ranks: how it learns its own rank, and trades tensors with the others.

Everything rests on `MPI_Sendrecv` of bytes, so any element type and any grouping of ranks will do, and nothing has to
be set up ahead of a call. What differs between ranks is looked up by rank in a constant table.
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


def _ask(b: Builder, symbol: str) -> Value:
    answer = tensor.empty(b, (), i32)
    world = b.constant(mpi_abi.COMM_WORLD, i32)
    return b.op("stepwell.extern_call", [[world], [answer]], [answer.type], symbol=symbol, checked=True).result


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
            found, size = b.value("tensor.extract", [_ask(b, "MPI_Comm_size")]), self.grid.size
            for predicate, word in (("sge", "fewer"), ("sle", "more")):
                message = f"the program is for {size} ranks, but {word} are running: start it with `mpiexec -n {size}`"
                _assert(b, found, predicate, b.constant(size, i32), message)
            self._rank = _ask(b, "MPI_Comm_rank")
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
        if max(x.type.nbytes, type_.nbytes) > _MAX_MESSAGE_BYTES:
            raise CompileError(f"a message between ranks must be under 2 GiB, but {x.type} is not", b.location)
        self.rank()
        expected = [0 if source == NOBODY else type_.nbytes for source in sources]
        target, source, count = (
            b.value("tensor.extract", [self.own(b, each)]) for each in (targets, sources, expected)
        )
        sent, byte, tag, world = (
            b.constant(n, i32) for n in (x.type.nbytes, mpi_abi.BYTE, mpi_abi.TAG, mpi_abi.COMM_WORLD)
        )
        received = constant(b, 0, type_) if NOBODY in sources else tensor.empty(b, type_.shape, type_.element)
        inputs, outputs = (
            [x, sent, byte, target, tag, count, source, world],
            [received, tensor.empty(b, [mpi_abi.STATUS_WORDS], i32)],
        )
        arguments = [x, sent, byte, target, tag, received, count, byte, source, tag, world, outputs[1]]
        order = tuple([*inputs, *outputs].index(argument) for argument in arguments)
        types = [output.type for output in outputs]
        result, status = b.op(
            "stepwell.extern_call", [inputs, outputs], types, symbol="MPI_Sendrecv", order=order, checked=True
        ).results
        arrived = b.value("tensor.extract", [status, b.constant(0)])
        _assert(b, arrived, "eq", count, "a rank that this one waits for has ended, or is running another program")
        return result

    def position(self, b: Builder, groups: Groups, shift: int = 0) -> Value:
        """The place in this rank's group that is `shift` after its own, cyclically."""
        places = {rank: (i + shift) % len(group) for group in groups for i, rank in enumerate(group)}
        return self.own(b, [places.get(rank, 0) for rank in range(self.grid.size)])

    def _neighbours(self, groups: Groups, shift: int) -> list[int]:
        found = {rank: g[(i + shift) % len(g)] for g in groups if abs(shift) < len(g) for i, rank in enumerate(g)}
        return [found.get(rank, NOBODY) for rank in range(self.grid.size)]

    def trade(self, b: Builder, groups: Groups, outgoing: Callable[[Value], Value]) -> Value:
        """Send `outgoing(position)` to each member of this rank's group. Row i of the result came from member i.

        In round k, each sends to the member k places after it, so that all links are busy at once.
        """
        mine = outgoing(self.position(b, groups))
        count = max(map(len, groups))
        rows = constant(b, 0, mine.type.with_shape((count, *mine.shape)))
        for shift in reversed(range(count)):  # A smaller group's spare rounds bring zeros, which later ones overwrite.
            part = mine
            if shift:
                sent = outgoing(self.position(b, groups, shift))
                part = self.exchange(
                    b, sent, self._neighbours(groups, shift), mine.type, self._neighbours(groups, -shift)
                )
            corner = _corner(b, rows, self.position(b, groups, -shift))
            rows = b.value("stablehlo.dynamic_update_slice", [rows, reshape(b, part, (1, *part.shape)), *corner])
        return rows

    def gather(self, b: Builder, groups: Groups, x: Value) -> Value:
        """The `x` of each member of this rank's group, stacked."""
        return self.trade(b, groups, lambda _: x)
