"""Rewrites ops on tensors into ops on the buffers that `placement` chooses."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from stepwell.builders.globals import Globals
from stepwell.dialects import linalg
from stepwell.dialects.func import argument_attributes, functions, is_public, set_signature
from stepwell.dialects.stepwell import KERNEL, LAYER, OUTPUT, dissolve, enclose
from stepwell.dialects.tensor import mixed
from stepwell.errors import CompileError
from stepwell.ir import (
    DYNAMIC,
    UNIT,
    Block,
    Builder,
    Context,
    Dense,
    MemRefType,
    Operation,
    TensorType,
    Value,
    constant_of,
    register_pass,
    splat_of,
)
from stepwell.ir.types import row_major
from stepwell.nests.access import Access, from_map
from stepwell.nests.constants import constants_of
from stepwell.nests.nest import MAKES_BUFFER, RESHAPES
from stepwell.passes.memory import control
from stepwell.passes.memory.entry import lower_signature
from stepwell.passes.memory.placement import Placement, is_tensor, only_as
from stepwell.passes.memory.views import Buffer, View, copy

_STORES = ("memref.store", "vector.store", "vector.maskedstore", "vector.scatter", "vector.transfer_write")
_FIRST_WRITTEN = {"memref.copy": 1, "stepwell.fft": 1, "stepwell.matrix_dot": -1, **dict.fromkeys(_STORES, 0)}
"""For an op that writes to memrefs, where they start among its operands."""


class Bufferizer(Placement):
    def __init__(self, function: Operation, globals_: Globals, kernels: Sequence[Sequence[Operation]]) -> None:
        super().__init__(function, kernels)
        self.globals = globals_
        self.dead: list[Operation] = []

    def memref(self, b: Builder, value: Value) -> Value:
        return self.view(b, value).memref(b) if is_tensor(value) else value

    def convert(self, block: Block) -> None:
        for op in block:
            if op not in self.timeline.start:
                continue
            handler = _structured if linalg.is_structured(op) else _HANDLERS.get(op.name)
            on_tensors = any(map(is_tensor, (*op.operands, *op.results)))
            if op.name in control.HANDLERS:
                control.HANDLERS[op.name](self, self.convert, op, Builder.before(op))
            elif op.has("terminator"):
                control.terminator(self, op, Builder.before(op))
            elif handler and (on_tensors or op.regions or op.name.startswith("ml_program.")):
                handler(self, op, Builder.before(op))
            elif on_tensors:
                raise op.error("is not supported on tensors", CompileError)
            else:
                for inner in (inner for region in op.regions for inner in region.blocks):
                    self.convert(inner)


Handler = Callable[[Bufferizer, Operation, Builder], None]
_HANDLERS: dict[str, Handler] = {}


def _handles(*names: str, erase: bool = True) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        def convert(state: Bufferizer, op: Operation, b: Builder) -> None:
            handler(state, op, b)
            state.dead += [op] if erase else []

        _HANDLERS.update(dict.fromkeys(names, convert))
        return handler

    return register


def _walk(op: Operation, position: int, view: View) -> Access | None:
    """How a structured op walks an operand, were it in that view."""
    access = from_map(linalg.indexing_maps(op)[position], view.strides)
    if access is None:
        return None
    access = access.over([loop for loop, size in enumerate(linalg.loop_sizes(op)) if size != 1])
    return access.on(view.buffer.memref).moved(view.offset)._replace(base=((view.base, 1),) if view.base else ())


def _structured(state: Bufferizer, op: Operation, b: Builder) -> None:
    first, sizes = len(op.operands) - len(op.results), linalg.loop_sizes(op)
    arguments, maps, views = linalg.body_arguments(op), linalg.indexing_maps(op), list[View]()
    for position, result in enumerate(op.results, first):

        def is_harmless(value: Value, view: View, position: int = position) -> bool:
            """Whether the op reads each element of a tensor, if at all, just before it writes that element."""
            written = _walk(op, position, view) if maps[position].positions is not None else None
            for other, operand in enumerate(op.operands):
                if operand is value and other != position:
                    stored = state.stored(b, value).reshaped(value.shape) if value.type.is_static else None
                    if other >= first or not stored or not written or not all(written.strides):
                        return False
                    if _walk(op, other, stored) != written:
                        return False
            return True

        argument, destination = arguments[position], op.operands[position]
        is_wholly_written = maps[position].positions is not None and all(size not in (0, DYNAMIC) for size in sizes)
        if is_wholly_written and result.type.is_static and (argument is None or not argument.uses):
            view = state.fresh(b, op, result, is_harmless)
        else:
            view = state.updatable(b, op, destination, result, is_harmless)
        view.buffer.reserved = True
        views.append(view)
    for inner in op.walk()[1:]:
        if inner.name == "tensor.extract":
            load = [state.memref(b, inner.operands[0]), *inner.operands[1:]]
            inner.replace([Builder.before(inner).value("memref.load", load, inner.result.type)])
        elif any(map(is_tensor, (*inner.operands, *inner.results))):
            raise inner.error("is not supported on tensors inside a Linalg op", CompileError)
    operands = [state.memref(b, value) for value in op.operands[:first]] + [view.memref(b) for view in views]
    for result, view in zip(op.results, views, strict=True):
        view.buffer.reserved = False
        state.place(result, view)
    op.set_operands(operands)
    op.results = []
    state.dead += [op] if 0 in sizes else []


@_handles("tensor.empty")
def _empty(state: Bufferizer, op: Operation, b: Builder) -> None:
    """A static one has no place of its own."""
    if op.operands:
        dynamic = list(op.operands)
        shape = tuple(dynamic.pop(0) if size == DYNAMIC else size for size in op.result.shape)
        bounds = [_upper_bound(size) if isinstance(size, Value) else size for size in shape]
        state.place(op.result, replace(state.allocate(b, op.result.type.with_shape(bounds)), shape=shape))


def _upper_bound(size: Value) -> int:
    op = size.made_by("affine.min")
    known = [result.constant for result in op["map"].results if not result.terms] if op else [splat_of(size)]
    return -1 if not known or known[0] is None else min(known)


@_handles("arith.constant")
def _constant(state: Bufferizer, op: Operation, b: Builder) -> None:
    """A splat is one element, seen through strides of 0."""
    dense, shape = constant_of(op.result), op.result.shape
    held = Dense(TensorType((), dense.type.element), dense.data) if dense.is_splat else dense
    buffer = Buffer(state.globals.constant(b, held), writable=False)
    state.place(op.result, View(buffer, shape, (0,) * len(shape), shape) if dense.is_splat else View.whole(buffer))


@_handles("stepwell.choose")
def _choose(state: Bufferizer, op: Operation, b: Builder) -> None:
    if not (options := [state.globals.constant(b, dense) for dense in constants_of(op.result)]):
        raise op.error("can only choose among constants", CompileError)
    chosen = b.value(op.name, [op.operands[0], options], options[0].type)
    state.place(op.result, View.whole(Buffer(chosen, writable=False)))


@_handles("func.call", erase=False)
def _call_layer(state: Bufferizer, op: Operation, b: Builder) -> None:
    """The layer is bufferized already. It takes whole buffers: its arguments, then the results that update none."""
    callee = state.globals.symbols[op["callee"]]
    if LAYER not in callee.attributes:
        raise op.error("is not supported on tensors", CompileError)
    updates = {int(each[OUTPUT]): at for at, each in enumerate(argument_attributes(callee)) if OUTPUT in each}
    views = []
    for number, result in enumerate(op.results):
        if number in updates:
            value = op.operands[updates[number]]
            view = state.updatable(b, op, value, result, only_as(op, value))
            views.append(view if view.is_leading else state.duplicate(b, view))
        else:
            view = state.fresh(b, op, result)
            views.append(view if view.is_leading else state.allocate(b, result.type))
        views[-1].buffer.reserved = True
    updated = {position: views[number] for number, position in updates.items()}
    given = [updated.get(at) or state.view(b, value) for at, value in enumerate(op.operands) if at]
    given = [view if view.is_leading else state.duplicate(b, view) for view in given]
    for result, view in zip(op.results, views, strict=True):
        view.buffer.reserved = False
        state.place(result, view)
    given += [view for number, view in enumerate(views) if number not in updates]
    op.set_operands([op.operands[0], *(view.memref(b) for view in given)])
    op.results = []


@_handles(*RESHAPES, "stepwell.optimization_barrier")
def _alias(state: Bufferizer, op: Operation, b: Builder) -> None:
    source = op.operands[0]
    if op.name != "tensor.cast" and op.name in RESHAPES and not op.result.type.is_static:
        raise op.error("needs sizes that are known when the program is compiled", CompileError)
    view = state.stored(b, source) if op.result.type.is_static else state.view(b, source)
    if op.name == "tensor.cast" and op.result.type.is_static and not view.is_static:
        view = replace(view, shape=op.result.shape, bounds=op.result.shape)
    state.place(op.result, view)


def _slice(state: Bufferizer, op: Operation, b: Builder, whole: View) -> View:
    if None in op["static_strides"]:
        raise op.error("needs strides that are known when the program is compiled", CompileError)
    return whole.sliced(b, mixed(op, "offsets"), mixed(op, "sizes"), op["static_strides"])


@_handles("tensor.extract_slice")
def _extract_slice(state: Bufferizer, op: Operation, b: Builder) -> None:
    """A stride of 0 repeats an element, so that such a view could not be updated in place."""
    view = _slice(state, op, b, state.view(b, op.operands[0])).without_units(op.result.shape)
    state.place(op.result, state.duplicate(b, view) if 0 in op["static_strides"] else view)


@_handles("tensor.insert_slice")
def _insert_slice(state: Bufferizer, op: Operation, b: Builder) -> None:
    source, destination = op.operands[:2]
    if (assembly := state.assemblies.get(op)) is None:
        whole = state.updatable(b, op, destination, op.result, lambda *_: True)
    else:
        whole = state.assembly_view(b, op, assembly)
        whole.buffer.reserved = op is not assembly.inserts[-1]
    if (slot := state.slots.get(op)) is not None and not state.stored(b, source).is_same(slot):
        state.evict(b, state.conflicts(slot.buffer, op, lambda _: True))
    state.deliver(b, [source], [_slice(state, op, b, whole).without_units(source.shape)])
    if slot is not None:
        state.merge(slot.buffer, whole.buffer)
    state.place(op.result, whole)


@_handles("tensor.extract")
def _extract(state: Bufferizer, op: Operation, b: Builder) -> None:
    op.result.replace_uses(b.value("memref.load", [state.memref(b, op.operands[0]), op.operands[1:]], op.result.type))


@_handles("tensor.insert")
def _insert(state: Bufferizer, op: Operation, b: Builder) -> None:
    view = state.updatable(b, op, op.operands[1], op.result, lambda *_: True)
    b.op("memref.store", [op.operands[0], view.memref(b), op.operands[2:]])
    state.place(op.result, view)


@_handles("tensor.from_elements")
def _from_elements(state: Bufferizer, op: Operation, b: Builder) -> None:
    view, shape = state.fresh(b, op, op.result), op.result.shape
    target = view.memref(b)
    for offset, value in enumerate(op.operands):
        indices = [b.constant(offset // stride % size) for stride, size in zip(row_major(shape), shape, strict=True)]
        b.op("memref.store", [value, target, indices])
    state.place(op.result, view)


@_handles("tensor.dim")
def _dimension(state: Bufferizer, op: Operation, b: Builder) -> None:
    op.result.replace_uses(b.value("memref.dim", [state.memref(b, op.operands[0]), op.operands[1]], op.result.type))


@_handles("vector.transfer_read", "vector.gather", erase=False)
def _read_vector(state: Bufferizer, op: Operation, b: Builder) -> None:
    b = Builder.before(op.parent_op) if op.parent_op and op.parent_op.name == "vector.mask" else b
    view = state.view(b, op.operands[0])
    op.set_operand(0, (view if view.is_dense or op.name != "vector.gather" else state.duplicate(b, view)).memref(b))


@_handles("vector.transfer_write", "vector.mask", erase=False)
def _write_vector(state: Bufferizer, op: Operation, b: Builder) -> None:
    write = op if op.name != "vector.mask" else op.body.ops[0]
    if write.name != "vector.transfer_write" or not write.results:
        if write is not op and write.name in _HANDLERS and any(map(is_tensor, write.operands)):
            _HANDLERS[write.name](state, write, b)
        return
    result = op.result
    view = state.updatable(b, write, write.operands[1], result, lambda *_: True)
    state.place(result, view)
    write.set_operand(1, view.memref(b))
    write.results = op.results = []
    if write is not op:
        op.body.terminator.set_operands([])


@_handles("vector.scatter", erase=False)
def _scatter_vector(state: Bufferizer, op: Operation, b: Builder) -> None:
    view = state.updatable(b, op, op.operands[0], op.result, lambda *_: True)
    state.place(op.result, view)
    op.set_operand(0, view.memref(b))
    op.results = []


@_handles("stepwell.extern_call", erase=False)
def _extern_call(state: Bufferizer, op: Operation, b: Builder) -> None:
    def dense(view: View) -> View:
        return view if view.is_dense else state.duplicate(b, view)

    outputs = []
    for value, result in zip(op.group("outputs"), op.results, strict=True):
        outputs.append(dense(state.updatable(b, op, value, result, only_as(op, value))))
        outputs[-1].buffer.reserved = True
    inputs = [dense(state.view(b, x)).memref(b) if is_tensor(x) else x for x in op.group("inputs")]
    for result, view in zip(op.results, outputs, strict=True):
        view.buffer.reserved = False
        state.place(result, view)
    op.set_operands([*inputs, *(view.memref(b) for view in outputs)])
    op.results = []


@_handles("stepwell.words")
def _words(state: Bufferizer, op: Operation, b: Builder) -> None:
    """Nothing follows the words' uses back to the buffer that they are in, so no later op may write into that."""
    source = state.view(b, op.operands[0])
    if not source.is_leading or source.buffer.reserved or any(x.buffer is source.buffer for x in state.slots.values()):
        source = state.duplicate(b, source)
    source.buffer.writable = False
    state.place(op.result, View.whole(Buffer(b.value(op.name, [source.memref(b)]), writable=False)))


@_handles("stepwell.fft", erase=False)
def _fft(state: Bufferizer, op: Operation, b: Builder) -> None:
    source = state.view(b, op.operands[0])
    source = source if source.is_leading else state.duplicate(b, source)
    result = state.fresh(b, op, op.result)
    result = result if result.is_leading else state.allocate(b, op.result.type)
    state.place(op.result, result)
    op.set_operands([source.memref(b), result.memref(b)])
    op.results = []


@_handles("ml_program.global_load", "ml_program.global_load_const")
def _load_global(state: Bufferizer, op: Operation, b: Builder) -> None:
    view = View.whole(Buffer(state.globals.get(b, op["global"]), writable=False))
    if not is_tensor(op.result):
        op.result.replace_uses(b.value("memref.load", [view.memref(b), []], op.result.type))
    elif state.globals.symbols[op["global"]]["constant"]:
        state.place(op.result, view)
    else:
        state.place(op.result, state.duplicate(b, view))


@_handles("ml_program.global_store")
def _store_global(state: Bufferizer, op: Operation, b: Builder) -> None:
    view, (value,) = View.whole(Buffer(state.globals.get(b, op["global"]), writable=False)), op.operands
    if is_tensor(value):
        copy(b, state.view(b, value), view)
    else:
        b.op("memref.store", [value, view.memref(b), []])


def _convert_global(op: Operation, globals_: Globals) -> None:
    type_, value = op["type"], op["value"]
    if not type_.is_static or not type_.element.width:
        raise op.error(f"needs numbers in a static shape, found {type_}", CompileError)
    if isinstance(value, int | float):
        value = Dense(TensorType((), type_), value)
    globals_.define(op["sym_name"], type_, value if isinstance(value, Dense) else UNIT, not op["is_mutable"])
    op.erase()


def _refuse_stores_to_constants(function: Operation, globals_: Globals) -> None:
    """Weights may be shared, or mapped read-only."""
    pending = [op.result for op in function.walk("memref.get_global") if globals_.symbols[op["name"]]["constant"]]
    while pending:
        memref = pending.pop()
        for user in memref.uses:
            first_written = len(linalg.inputs(user)) if linalg.is_structured(user) else _FIRST_WRITTEN.get(user.name)
            if first_written is not None and memref in user.operands[first_written:]:
                raise user.error("writes to a global that is constant", CompileError)
            if user.name.startswith("memref."):
                pending += [result for result in user.results if isinstance(result.type, MemRefType)]


def _unbroken_runs(ops: Sequence[Operation]) -> Iterator[list[Operation]]:
    """A kernel's ops, in runs that only views and allocations interrupt. A copy that one of them needed ends a run."""
    run: list[Operation] = []
    for op in ops:
        before = op.previous
        while run and before and before is not run[-1] and (before.is_pure or before.name in MAKES_BUFFER):
            before = before.previous
        if run and before is not run[-1]:
            yield run
            run = []
        run.append(op)
    yield from [run] if run else []


def _bufferize(function: Operation, globals_: Globals) -> None:
    for barrier in function.walk("stepwell.optimization_barrier"):
        if not is_tensor(barrier.result):
            barrier.replace(barrier.operands)
    _refuse_stores_to_constants(function, globals_)
    results: Sequence[Value] = lower_signature(function)
    kernels = [dissolve(kernel) for kernel in function.walk(KERNEL)]
    state, arguments = Bufferizer(function, globals_, kernels), function.body.arguments
    views = {}
    for position, argument in enumerate(arguments):
        if is_tensor(argument):
            twin = arguments[position] = Value(MemRefType(argument.shape, argument.type.element), None, function.body)
            twin.location = argument.location
            views[argument] = View.whole(Buffer(twin, writable=argument in results))
            state.place(argument, views[argument])
    targets = [views.get(result) or View.whole(Buffer(result)) for result in results]
    control.convert_region(state, state.convert, function.regions[0], targets)
    for op in reversed(state.dead):
        op.erase()
    for ops in kernels:
        for run in _unbroken_runs([op for op in ops if op.parent is not None]):
            enclose(run)
    set_signature(function)


@register_pass("bufferize")
def bufferize(module: Operation, context: Context) -> None:
    """Give every tensor a buffer, copying only where a tensor is needed after its buffer is written.

    func @f(%x: tensor<4xf32>) -> tensor<4xf32>    ->    func @f(%x: memref<4xf32>, %y: memref<4xf32> {result})
    """
    globals_ = Globals(module)
    for op in module.body:
        if op.name == "ml_program.global":
            _convert_global(op, globals_)
    layers = [function for function in functions(module) if LAYER in function.attributes]
    for function in (*layers, *filter(is_public, functions(module))):
        _bufferize(function, globals_)
