"""Bufferizes loops and branches. A carried tensor keeps one buffer, so tensors drop out of the control flow."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from stepwell.dialects.arith import as_value
from stepwell.errors import CompileError
from stepwell.ir import Block, Builder, MemRefType, Operation, Region, Value
from stepwell.passes.memory.placement import Placement, is_tensor, only_as
from stepwell.passes.memory.views import View

Convert = Callable[[Block], None]
Views = Sequence[View | None]


def _scalars(values: Sequence[Value]) -> list[Value]:
    return [value for value in values if not is_tensor(value)]


def _place_all(state: Placement, values: Sequence[Value], views: Views) -> None:
    for value, view in zip(values, views, strict=True):
        if view is not None:
            state.place(value, view)


def _finish(state: Placement, op: Operation, views: Views) -> None:
    _place_all(state, op.results, views)
    op.set_operands(_scalars(op.operands))
    op.results = _scalars(op.results)
    for block in (block for region in op.regions for block in region.blocks):
        block.arguments = _scalars(block.arguments)


def _require_same_sizes(b: Builder, source: View, target: View) -> None:
    for sizes in zip(source.shape, target.shape, strict=True):
        if sizes[0] != sizes[1]:
            holds = b.value("arith.cmpi", [as_value(b, size) for size in sizes], predicate="eq")
            b.op("cf.assert", [holds], msg="a tensor that a loop carries must keep its size")


def terminator(state: Placement, op: Operation, b: Builder) -> None:
    if op.successors:
        _branch(state, op, b)
    elif op in state.targets:
        targets = state.targets[op]
        for value, target in zip(op.operands, targets, strict=True):
            if isinstance(value.type, MemRefType) and target is not None:
                b.op("memref.copy", [value, target.memref(b)])
            elif target is not None and not value.type.is_static:
                _require_same_sizes(b, state.view(b, value), target)
        state.deliver(b, op.operands, targets)
        op.set_operands([value for value, target in zip(op.operands, targets, strict=True) if target is None])


def _branch(state: Placement, op: Operation, b: Builder) -> None:
    """Each edge that passes tensors gets a block of its own, which copies them."""
    if not any(map(is_tensor, op.operands)):
        return
    assert op.parent is not None and op.parent.parent is not None
    flags = 0 if op.name == "cf.br" else 1
    pending = op.operands[flags:]
    edges = []
    for successor in op.successors:
        edge = b.at_end(op.parent.parent.append(Block()))
        values = [pending.pop(0) for _ in successor.arguments]
        state.deliver(edge, values, [state.stored(b, x) if is_tensor(x) else None for x in successor.arguments])
        edge.op("cf.br", _scalars(values), successors=[successor])
        edges.append(edge.block)
    op.successors = edges
    op.set_operands(op.operands[:flags])
    if flags:
        op.attributes["operandSegmentSizes"] = (1, 0, 0)
    if op.name == "cf.switch":
        op.attributes["case_operand_segments"] = (0,) * (len(edges) - 1)


def convert_region(state: Placement, convert: Convert, region: Region, targets: Views) -> None:
    """Convert a region whose blocks leave their results in `targets`."""
    order, b = region.reachable(), Builder(region.entry, region.entry.first)
    for block in region.blocks:
        if block not in order:
            for op in block:
                op.erase()
    region.blocks = list(order)
    for block in order:
        if not block.terminator.successors:
            state.targets[block.terminator] = targets
        for argument in filter(is_tensor, block.arguments if block is not region.entry else ()):
            state.place(argument, state.allocate(b, argument.type))
    for block in order:
        convert(block)
    for block in order[1:]:
        block.arguments = _scalars(block.arguments)


def _carried(state: Placement, op: Operation, b: Builder, inits: Sequence[Value], results: Sequence[Value]) -> Views:
    views = []
    for init, result in zip(inits, results, strict=True):
        views.append(state.updatable(b, op, init, result, only_as(op, init)) if is_tensor(init) else None)
        if (view := views[-1]) is not None:
            view.buffer.reserved = True
    for view in filter(None, views):
        view.buffer.reserved = False
    return views


def _for(state: Placement, convert: Convert, op: Operation, b: Builder) -> None:
    views = _carried(state, op, b, op.operands[3:], op.results)
    _place_all(state, op.body.arguments[1:], views)
    convert_region(state, convert, op.regions[0], views)
    _finish(state, op, views)


def _while(state: Placement, convert: Convert, op: Operation, b: Builder) -> None:
    before, forwarded = op.body.arguments, op.body.terminator.operands[1:]
    results = [op.results[forwarded.index(argument)] if argument in forwarded else argument for argument in before]
    carried = _carried(state, op, b, op.operands, results)

    def place_of(value: Value) -> View | None:
        if value in before:
            return carried[before.index(value)]
        return state.allocate(b, value.type) if is_tensor(value) else None

    views = [place_of(value) for value in forwarded]
    _place_all(state, before, carried)
    convert_region(state, convert, op.regions[0], [None, *views])
    _place_all(state, op.regions[1].entry.arguments, views)
    convert_region(state, convert, op.regions[1], carried)
    _finish(state, op, views)


def _passed_through(state: Placement, op: Operation, b: Builder, number: int) -> View | None:
    """The buffer of a tensor that a branch yields unchanged, if nothing needs it afterwards."""
    for region in op.regions:
        value = region.entry.terminator.operands[number] if len(region.blocks) == 1 else None
        if value is None or value.home is region.entry or not value.type.is_static:
            continue
        view = state.view(b, value)
        is_needed = any(state.is_needed_after(x, state.timeline.end[op] - 1) for x in view.buffer.tensors)
        if view.buffer.writable and not view.buffer.reserved and not is_needed:
            return view
    return None


def _branches(state: Placement, convert: Convert, op: Operation, b: Builder) -> None:
    views: list[View | None] = []
    for number, result in enumerate(op.results):
        view = (_passed_through(state, op, b, number) or state.fresh(b, op, result)) if is_tensor(result) else None
        views.append(view)
        if view is not None:
            view.buffer.reserved = True
    for view in filter(None, views):
        view.buffer.reserved = False
    for region in (region for region in op.regions if region.blocks):
        last = max(state.timeline.end[block.terminator] for block in region.blocks)
        state.untaken.append((last + 1, state.timeline.end[op]))
        convert_region(state, convert, region, views)
        state.untaken.pop()
    _finish(state, op, views)


def _forall(state: Placement, convert: Convert, op: Operation, b: Builder) -> None:
    if op.results:
        raise op.error("is not supported with shared outputs: use scf.for, or memrefs", CompileError)
    convert(op.body)


HANDLERS = {
    "scf.for": _for,
    "scf.while": _while,
    "scf.if": _branches,
    "scf.index_switch": _branches,
    "scf.execute_region": _branches,
    "scf.forall": _forall,
}
