"""Decides where each tensor lives: in place when its destination is no longer needed, and where it will be wanted.

A tensor that ends up as a result, as a loop's next state or as a piece of a concatenation is made there directly.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from stepwell.dialects import linalg
from stepwell.errors import CompileError
from stepwell.ir import Builder, MemRefType, Operation, TensorType, Type, Value
from stepwell.nests.nest import RESHAPES
from stepwell.passes.memory.liveness import Timeline
from stepwell.passes.memory.views import Buffer, View, copy
from stepwell.sizes import likely, maximum, minimum, surely

_DEEPEST_ASSEMBLY = 8


def is_tensor(value: Value) -> bool:
    return isinstance(value.type, TensorType)


def only_as(op: Operation, destination: Value) -> Callable[[Value, View], bool]:
    """For an op that may read its operands at any time: only its one use of the destination is harmless."""
    return lambda value, _: value is destination and op.operands.count(value) == 1


@dataclass(eq=False)
class Assembly:
    """Disjoint static slices, inserted one after another into an empty tensor."""

    inserts: list[Operation]
    low: list[int]
    high: list[int]
    view: View | None = None

    def accepts(self, op: Operation) -> bool:
        low, high = _box(op)

        def is_apart(starts: Sequence[int], ends: Sequence[int]) -> bool:
            return any(surely(a, d) or surely(c, b) for a, b, c, d in zip(low, high, starts, ends, strict=True))

        return is_apart(self.low, self.high) or all(is_apart(*_box(other)) for other in self.inserts)


def _box(op: Operation) -> tuple[list[int], list[int]]:
    triples = zip(op["static_offsets"], op["static_sizes"], op["static_strides"], strict=True)
    ends = [((start, start + (size - 1) * step), step) for start, size, step in triples]
    return [pair[step < 0] for pair, step in ends], [pair[step >= 0] + 1 for pair, step in ends]


def _tied(op: Operation) -> list[tuple[Value, Value]]:
    """The operands that an op would like to update in place, each with its result."""
    if op.name in RESHAPES:
        return [(op.operands[0], op.result)]
    if op.name in ("tensor.insert_slice", "tensor.insert", "vector.transfer_write") and op.results:
        return [(op.operands[1], op.result)]
    if op.name == "scf.while":
        pairs = zip(op.body.terminator.operands[1:], op.results, strict=True)
        return [(op.operands[value.position], result) for value, result in pairs if value.block is op.body]
    if op.name in ("scf.for", "stepwell.extern_call") or linalg.is_structured(op):
        return list(zip(op.operands[len(op.operands) - len(op.results) :], op.results, strict=True))
    return []


class Placement:
    def __init__(self, function: Operation, kernels: Sequence[Sequence[Operation]]) -> None:
        self.timeline = Timeline(function, kernels)
        self.targets: dict[Operation, Sequence[View | None]] = {}
        """For a terminator, where each operand must be when it runs."""
        self.assemblies: dict[Operation, Assembly] = {}
        self.slots: dict[Operation, View] = {}
        self.untaken: list[tuple[int, int]] = []
        """The times of the other branches of each `if` that we are in. A use there is no use here."""
        self._views: dict[Value, View] = {}
        self._uses: dict[Value, list[int]] = {}
        self._wishes: dict[Value, tuple[Operation, int]] = {}
        ops = list(self.timeline.start)
        for op in ops:
            if op.name == "tensor.insert_slice" and len(op.operands) == 2 and op.result.type.is_static:
                self._note_insert(op)
        for op in reversed(ops):
            sinks = op.operands if op.has("terminator") else op.operands[:1] if op in self.assemblies else ()
            wishes = [(value, (op, position)) for position, value in enumerate(sinks)]
            wishes += [(value, self._wishes[result]) for value, result in _tied(op) if result in self._wishes]
            for value, wish in wishes:
                if is_tensor(value) and value.home is op.parent:
                    self._wishes.setdefault(value, wish)

    def _note_insert(self, op: Operation) -> None:
        source, destination = op.operands
        before, (low, high) = destination.owner, _box(op)
        if before is not None and before.name == "tensor.empty":
            self.assemblies[op] = Assembly([op], low, high)
        elif before in self.assemblies and before.parent is op.parent and len(destination.uses) == 1:
            assembly = self.assemblies[before]
            if source is not destination and assembly.accepts(op):
                assembly.inserts.append(op)
                assembly.low, assembly.high = (
                    list(map(minimum, low, assembly.low)),
                    list(map(maximum, high, assembly.high)),
                )
                self.assemblies[op] = assembly

    def place(self, value: Value, view: View) -> None:
        """Note where a tensor is. The view may have another shape of the same size."""
        if value not in self._uses:
            self._uses[value] = self.timeline.uses(value)
        self._views[value] = view
        if view.buffer.writable:
            view.buffer.tensors.append(value)

    def stored(self, b: Builder, value: Value) -> View:
        """Where a tensor is, in any shape. An empty tensor is wherever it is needed."""
        return self._views.get(value) or self.allocate(b, value.type)

    def view(self, b: Builder, value: Value) -> View:
        """Where a tensor is, in its own shape."""
        view = self.stored(b, value)
        if not value.type.is_static:
            return view
        if not view.is_static and len(view.shape) == value.type.rank:
            return replace(view, shape=value.shape, bounds=value.shape)
        reshaped = view.reshaped(value.shape) or self.duplicate(b, view).reshaped(value.shape)
        if reshaped is None:
            raise CompileError(f"cannot reshape a slice of dynamic size to {value.type}", b.location)
        return reshaped

    def allocate(self, b: Builder, type_: Type) -> View:
        if not type_.is_static:
            raise CompileError(f"the sizes of {type_} must be known when the program is compiled", b.location)
        return View.whole(Buffer(b.value("memref.alloc", [[], []], MemRefType(type_.shape, type_.element))))

    def allocate_like(self, b: Builder, view: View) -> View:
        return replace(self.allocate(b, view.buffer.memref.type.with_shape(view.bounds)), shape=view.shape)

    def duplicate(self, b: Builder, view: View) -> View:
        fresh = self.allocate_like(b, view)
        copy(b, view, fresh)
        return fresh

    def is_needed_after(self, value: Value, time: int) -> bool:
        for use in self._uses[value]:
            if use <= time:
                return False
            if not any(start <= use < end for start, end in self.untaken):
                return True
        return False

    def conflicts(self, buffer: Buffer, op: Operation, is_harmless: Callable[[Value], bool]) -> list[Value]:
        """The tensors that would be spoiled if the op wrote into the buffer."""
        now = self.timeline.start[op]
        buffer.tensors = [x for x in buffer.tensors if self._uses[x] and self._uses[x][0] >= now]
        return [x for x in buffer.tensors if self.is_needed_after(x, now) or (x in op.operands and not is_harmless(x))]

    def evict(self, b: Builder, tensors: Sequence[Value]) -> None:
        """Move tensors out of a buffer that is about to be written."""
        for value in tensors:
            view = self._views[value]
            view.buffer.tensors.remove(value)
            self.place(value, self.duplicate(b, view))

    def merge(self, slot: Buffer, whole: Buffer) -> None:
        """From now on, the tensors in a slot are views of the whole."""
        slot.writable = False
        for value in slot.tensors:
            self.place(value, replace(self._views[value], buffer=whole))

    def assembly_view(self, b: Builder, op: Operation, assembly: Assembly, depth: int = 0) -> View:
        if assembly.view is None:
            assembly.view = self.fresh(b, op, assembly.inserts[-1].result, depth=depth + 1)
            assembly.view.buffer.reserved = True
        return assembly.view

    def _wished(self, b: Builder, op: Operation, value: Value, depth: int) -> View | None:
        sink, position = self._wishes.get(value, (None, 0))
        if sink is None or depth > _DEEPEST_ASSEMBLY:
            return None
        if sink not in self.assemblies:
            return self.targets[sink][position] if sink in self.targets else None
        if sink not in self.slots:
            whole = self.assembly_view(b, op, self.assemblies[sink], depth)
            slot = whole.sliced(b, sink["static_offsets"], sink["static_sizes"], sink["static_strides"])
            self.slots[sink] = replace(slot, buffer=Buffer(whole.buffer.memref))
        return self.slots[sink]

    def fresh(
        self,
        b: Builder,
        op: Operation,
        result: Value,
        is_harmless: Callable[[Value, View], bool] = lambda *_: False,
        depth: int = 0,
    ) -> View:
        """A place for an op to write a new tensor: where it is wanted, if that is free."""
        wished = self._wished(b, op, result, depth) if result.type.is_static else None
        view = wished.reshaped(result.shape) if wished else None
        if view is None or view.buffer.reserved or not view.buffer.writable:
            return self.allocate(b, result.type)
        if self.conflicts(view.buffer, op, lambda x: is_harmless(x, view)):
            return self.allocate(b, result.type)
        return view

    def updatable(
        self, b: Builder, op: Operation, value: Value, result: Value, is_harmless: Callable[[Value, View], bool]
    ) -> View:
        """A place that holds `value` and that the op may change: its own, or a copy."""
        if value not in self._views:
            return self.fresh(b, op, result)
        view = self.view(b, value)
        if view.buffer.writable and not view.buffer.reserved:
            conflicts = self.conflicts(view.buffer, op, lambda x: is_harmless(x, view))
            movable = all(x is not value and x.home is op.parent and x not in op.captures() for x in conflicts)
            if movable and likely(2 * sum(self._views[x].size for x in conflicts)) <= likely(view.size):
                self.evict(b, conflicts)  # Slices of the old contents are cheaper to save than the whole is to copy.
                return view
        fresh = self.fresh(b, op, result) if result.type.is_static else self.allocate_like(b, view)
        copy(b, view, fresh)
        return fresh

    def deliver(self, b: Builder, values: Sequence[Value], targets: Sequence[View | None]) -> None:
        """Copy tensors to their targets, as if all at once."""
        pairs = [(value, target) for value, target in zip(values, targets, strict=True) if target is not None]
        moves = [(self.view(b, value), target) for value, target in pairs if value in self._views]
        moves = [(source, target) for source, target in moves if not source.is_same(target)]
        written = {target.buffer.memref for _, target in moves}
        staged = [(self.duplicate(b, s) if s.buffer.memref in written else s, target) for s, target in moves]
        for source, target in staged:
            copy(b, source, target)
