"""The pass `refine-types`: the rules by which sizes pass through tensor, memref, Linalg and scf ops."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects import linalg, memref, scf, tensor, views
from stepwell.dialects.constraints import shapes_agree, sizes_agree
from stepwell.dialects.views import folded
from stepwell.ir import DYNAMIC, Builder, Context, Dense, MemRefType, Operation, Type, Value, constant_of, register_pass
from stepwell.passes.general import arithmetic
from stepwell.passes.general.fold_scalars import fold_affine, fold_arithmetic
from stepwell.passes.general.refiner import (
    CASTS,
    Refiner,
    Rule,
    has_dynamic_types,
    is_dynamic,
    pass_as,
    refine_module,
    refine_shape,
    reshaped,
    retype,
    retype_all,
    sharpen_operands,
    sharpest,
)
from stepwell.passes.general.scalar_sizes import as_size, ask_for_a_way, fold_scalar_sizes
from stepwell.sizes import is_symbolic, surely

_MAX_SHAPE_ELEMENTS = 64
_AFFINE = ("affine.apply", "affine.min", "affine.max")


def _arithmetic(op: Operation, refiner: Refiner) -> list[Value] | None:
    """Sizes may be computed in any scalar arithmetic, so all of that on constants is folded."""
    if (size := fold_scalar_sizes(op)) is not None:
        return [size]
    if any(operand.type.rank or constant_of(operand) is None for operand in op.operands):
        return _same_shapes(op, refiner)
    result = (fold_affine if op.name in _AFFINE else fold_arithmetic)(op, Builder.before(op))
    return [result] if isinstance(result, Value) else None


def _select(op: Operation, refiner: Refiner) -> list[Value] | None:
    choice = folded(op.operands[0])
    if isinstance(choice, int):
        return [op.operands[1 if choice else 2]]
    return [size] if (size := fold_scalar_sizes(op)) is not None else _same_shapes(op, refiner)


def _assert(op: Operation, refiner: Refiner) -> list[Value] | None:
    ask_for_a_way(op.operands[0])
    return [] if folded(op.operands[0]) in (1, -1) else None


def _agreed(sizes: Sequence[int]) -> int:
    """The first that is known. Symbolic ones must be found to be the same."""
    known = [size for size in sizes if size != DYNAMIC] or [DYNAMIC]
    return max(known, key=lambda size: sizes_agree(size, known[0]))


def _same_shapes(op: Operation, refiner: Refiner) -> list[Value] | None:
    """All the op's shaped operands and results have one shape."""
    if not is_dynamic(op):
        return None
    shaped = [sharpest(operand) for operand in op.operands if operand.type.rank]
    shape = tuple(map(_agreed, zip(*(operand.shape for operand in shaped), strict=True)))
    if any(reshaped(operand.type, shape).shape != shape for operand in shaped):
        raise op.error(f"expects operands of one shape, found {', '.join(str(operand.type) for operand in shaped)}")
    pass_as(op, 0, [reshaped(operand.type, shape) if operand.type.rank else operand.type for operand in op.operands])
    for result in op.results:
        refine_shape(result, shape)
    return None


def _dim(op: Operation, refiner: Refiner) -> list[Value] | None:
    sharpen_operands(op)
    shape, axis = op.operands[0].shape, folded(op.operands[1])
    if isinstance(axis, int) and 0 <= axis < len(shape) and shape[axis] != DYNAMIC:
        return [Builder.before(op).constant(shape[axis])]
    return None


def _rank(op: Operation, refiner: Refiner) -> list[Value]:
    return [Builder.before(op).constant(op.operands[0].type.rank)]


def _cast(op: Operation, refiner: Refiner) -> None:
    sharpen_operands(op)
    source = op.operands[0].type
    if reshaped(source, op.result.shape) is not source:
        refine_shape(op.result, source.shape)


def _read(op: Operation, refiner: Refiner) -> None:
    """The op takes its operands under any of their types."""
    sharpen_operands(op)


def _extract(op: Operation, refiner: Refiner) -> list[Value] | None:
    sharpen_operands(op)
    source, *indices = op.operands
    position = tuple(number for index in indices if isinstance(number := folded(index), int))
    if len(position) < len(indices) or not op.result.type.is_integer:
        return None
    dense, listed = constant_of(source), source.made_by("tensor.from_elements")
    if not all(i >= 0 and surely(size, i + 1) for i, size in zip(position, source.shape, strict=True)):
        return None
    if listed and len(position) < 2:
        return [listed.operands[sum(position)]]
    if (symbolic := source.made_by("stepwell.sizes")) and len(position) < 2:
        return [Builder.before(op).constant(symbolic["values"][sum(position)], op.result.type)]
    if isinstance(dense, Dense) and not is_symbolic(dense.type.size):
        return [Builder.before(op).constant(int(dense.array[position]), op.result.type)]
    return None


def _from_elements(op: Operation, refiner: Refiner) -> list[Value] | None:
    numbers = [folded(operand) for operand in op.operands]
    if len(numbers) > _MAX_SHAPE_ELEMENTS or not all(isinstance(number, int) for number in numbers):
        return None
    return [Builder.before(op).constant(Dense(op.result.type, numbers), op.result.type)]


def _known_size(op: Operation, value: int | Value) -> int | Value:
    size = as_size(value)
    if not isinstance(size, Value) and size < 0:
        raise op.error(f"expects sizes that are not negative, found {size}")
    return size


def _sized_by(group: str) -> Rule:
    """The op has one operand in the group for each dynamic size of its result."""

    def rule(op: Operation, refiner: Refiner) -> None:
        sizes = [_known_size(op, size) for size in views.result_sizes(op, op.group(group))]
        op.set_group(group, views.split_mixed(sizes)[1])
        refine_shape(op.result, views.shape_of(sizes))
        refiner.refine_regions(op)

    return rule


def _fold_list(op: Operation, name: str) -> tuple[int, ...]:
    """Move the constants of a list from its operands to its attribute, and return it as a shape."""
    items = [
        folded(item) if name in ("offsets", "strides") else _known_size(op, item) for item in views.mixed(op, name)
    ]
    op.attributes[f"static_{name}"], values = views.split_mixed(items)
    op.set_group(name, values)
    return views.shape_of(items)


def _slice_shape(op: Operation, part: Type) -> list[int]:
    kept = views.kept_dims(op["static_sizes"], part.shape) or ()
    sizes = _fold_list(op, "sizes")
    return [sizes[axis] for axis in kept]


def _extract_slice(op: Operation, refiner: Refiner) -> None:
    """Offsets and strides stay operands, since a constant one out of range may be in code that never runs."""
    sharpen_operands(op)
    refine_shape(op.result, _slice_shape(op, op.result.type))
    if op.name == "tensor.extract_slice":
        _fold_symbolic_offsets(op, op.operands[0].shape)


def _fold_symbolic_offsets(op: Operation, shape: Sequence[int]) -> None:
    """No later pass makes a symbolic offset static. That is done here, if the slice is surely in range."""
    offsets = [as_size(item) for item in views.mixed(op, "offsets")]
    if not any(map(is_symbolic, offsets)) or DYNAMIC in shape:
        return
    for extent, offset, size, stride in zip(shape, offsets, op["static_sizes"], op["static_strides"], strict=True):
        if isinstance(offset, Value) or size is None or stride is None or stride < 1:
            return
        if not (surely(offset, 0) and surely(extent, offset + (size - 1) * stride + 1)):
            return
    op.attributes["static_offsets"] = tuple(offsets)
    op.set_group("offsets", [])


def _subview(op: Operation, refiner: Refiner) -> None:
    kept = views.kept_dims(op["static_sizes"], op.result.shape) or ()
    _extract_slice(op, refiner)
    source, result = memref.type_of(op.operands[0]), memref.type_of(op.result)
    steps = [(source.strides[axis], op["static_strides"][axis]) for axis in kept]
    strides = [None if stride is None or step is None else stride * step for stride, step in steps]
    if result.has_layout:
        retype(op.result, MemRefType(result.shape, result.element, strides, result.offset))


def _insert_slice(op: Operation, refiner: Refiner) -> None:
    source = op.operands[0].type
    part, found = reshaped(source, _slice_shape(op, source)), sharpest(op.operands[0]).type
    if not shapes_agree(part.shape, found.shape):
        raise op.error(f"expects a source of {part}, found {found}")
    # A loop's terminator holds nothing but inserts, so a cast for one goes before that.
    b = Builder.before(op if op.results else op.parent_op or op)
    op.set_operands([tensor.cast(b, sharpest(op.operands[0]), part), sharpest(op.operands[1]), *op.operands[2:]])
    _fold_symbolic_offsets(op, op.operands[1].shape)
    for result in op.results:
        retype(result, op.operands[1].type)


def _write(op: Operation, refiner: Refiner) -> None:
    """The op writes its first operand into its second, of which a result is the new state."""
    sharpen_operands(op)
    for result in op.results:
        retype(result, op.operands[1].type)


def _pad(op: Operation, refiner: Refiner) -> None:
    sharpen_operands(op)
    rows = zip(op.operands[0].shape, _fold_list(op, "low"), _fold_list(op, "high"), strict=True)
    refine_shape(op.result, [DYNAMIC if DYNAMIC in row else sum(row) for row in rows])
    refiner.refine_regions(op)


def _concat(op: Operation, refiner: Refiner) -> None:
    sharpen_operands(op)
    axes = list(zip(*(operand.shape for operand in op.operands), strict=True))
    shape = [DYNAMIC if axis == op["dim"] else _agreed(sizes) for axis, sizes in enumerate(axes)]
    shape[op["dim"]] = DYNAMIC if DYNAMIC in axes[op["dim"]] else sum(axes[op["dim"]])
    refine_shape(op.result, shape)


def _collapse_shape(op: Operation, refiner: Refiner) -> None:
    sharpen_operands(op)
    source, groups = op.operands[0].type, op["reassociation"]
    if isinstance(source, MemRefType):
        retype(op.result, memref.collapsed_type(source, groups))
    else:
        refine_shape(op.result, views.collapsed_shape(source.shape, groups))


def _expand_shape(op: Operation, refiner: Refiner) -> None:
    source, groups = sharpest(op.operands[0]), op["reassociation"]
    shape = list(_fold_list(op, "output_shape"))
    products = views.collapsed_shape(shape, groups)
    for size, product in zip(source.shape, products, strict=True):
        if not sizes_agree(size, product):
            raise op.error(f"cannot split a size of {size} into sizes whose product is {product}")
    op.set_operand(0, tensor.cast(Builder.before(op), source, reshaped(op.operands[0].type, products)))
    if isinstance(op.result.type, MemRefType):
        retype(op.result, memref.expanded_type(memref.type_of(op.operands[0]), groups, shape))
    else:
        refine_shape(op.result, shape)


def _reshape(op: Operation, refiner: Refiner) -> None:
    sharpen_operands(op)
    if isinstance(dense := constant_of(op.operands[1]), Dense):
        refine_shape(op.result, views.shape_of([_known_size(op, int(size)) for size in dense.array]))
    elif listed := op.operands[1].made_by("tensor.from_elements"):
        refine_shape(op.result, views.shape_of([_known_size(op, size) for size in listed.operands]))


def _reinterpret_cast(op: Operation, refiner: Refiner) -> None:
    sharpen_operands(op)
    shape, result = _fold_list(op, "sizes"), memref.type_of(op.result)
    _fold_list(op, "strides")
    retype(op.result, MemRefType(shape, result.element, op["static_strides"], result.offset))


def _structured(op: Operation, refiner: Refiner) -> None:
    if is_dynamic(op):
        sharpen_operands(op)
        for result, type_ in zip(op.results, linalg.result_types(op), strict=True):
            retype(result, type_)
    refiner.refine_regions(op)


def _branches(op: Operation, refiner: Refiner) -> Sequence[Value] | None:
    return refiner.refine_branches(op, scf.taken_region(op))


def _for(op: Operation, refiner: Refiner) -> None:
    def enter(loop: Operation, carried: list[Type]) -> None:
        retype_all([*loop.body.arguments[1:], *loop.results], carried * 2)
        refiner.refine_regions(loop)

    refiner.refine_loop(op, 3, enter)


def _while(op: Operation, refiner: Refiner) -> None:
    def enter(loop: Operation, carried: list[Type]) -> None:
        before, after = loop.regions
        retype_all(before.entry.arguments, carried)
        refiner.refine_region(before)
        condition = before.entry.terminator
        passed = [reshaped(x.type, sharpest(x).shape) for x in condition.operands[1:]]
        pass_as(condition, 1, passed)
        retype_all([*after.entry.arguments, *loop.results], passed * 2)
        refiner.refine_region(after)

    refiner.refine_loop(op, 0, enter)


def _forall(op: Operation, refiner: Refiner) -> None:
    sharpen_operands(op)
    shared = [output.type for output in op.group("outputs")]
    retype_all([*op.body.arguments[len(op.body.arguments) - len(shared) :], *op.results], shared * 2)
    refiner.refine_regions(op)


_RULES: dict[str, Rule] = {
    **dict.fromkeys((*arithmetic.NAMES, *_AFFINE), _arithmetic),
    **dict.fromkeys(CASTS, _cast),
    **dict.fromkeys(("tensor.dim", "memref.dim"), _dim),
    **dict.fromkeys(("tensor.rank", "memref.rank"), _rank),
    **dict.fromkeys(("tensor.collapse_shape", "memref.collapse_shape"), _collapse_shape),
    **dict.fromkeys(("tensor.expand_shape", "memref.expand_shape"), _expand_shape),
    **dict.fromkeys(("tensor.empty", "tensor.splat", "memref.alloc", "memref.alloca"), _sized_by("dynamicSizes")),
    **dict.fromkeys(("tensor.insert_slice", "tensor.parallel_insert_slice"), _insert_slice),
    **dict.fromkeys(("tensor.bitcast", "linalg.softmax", "stepwell.optimization_barrier"), _same_shapes),
    **dict.fromkeys(("memref.load", "memref.store", "memref.copy", "memref.dealloc", "memref.prefetch"), _read),
    **dict.fromkeys(("vector.load", "vector.store", "vector.maskedload", "vector.maskedstore"), _read),
    **dict.fromkeys(("vector.gather", "vector.transfer_read"), _read),
    "vector.transfer_write": _write,
    "arith.select": _select,
    "cf.assert": _assert,
    "memref.reinterpret_cast": _reinterpret_cast,
    "memref.subview": _subview,
    "memref.view": _sized_by("sizes"),
    "scf.execute_region": lambda op, refiner: refiner.refine_branches(op, None),
    "scf.for": _for,
    "scf.forall": _forall,
    "scf.if": _branches,
    "scf.index_switch": _branches,
    "scf.while": _while,
    "tensor.concat": _concat,
    "tensor.extract": _extract,
    "tensor.extract_slice": _extract_slice,
    "tensor.from_elements": _from_elements,
    "tensor.generate": _sized_by("dynamicExtents"),
    "tensor.insert": _write,
    "tensor.pad": _pad,
    "tensor.reshape": _reshape,
}


def rule_for(op: Operation) -> Rule | None:
    if op.parent_op is not None and op.parent_op.name == "vector.mask":
        return None
    return _RULES.get(op.name) or (
        _structured if linalg.is_structured(op) else _same_shapes if op.has("elementwise") else None
    )


@register_pass("refine-types")
def refine_types(module: Operation, context: Context) -> None:
    """Make static every size of a tensor or memref that follows from the types of the arguments.

    %x = tensor.cast %argument : tensor<8xf32> to tensor<?xf32>
    %n = tensor.dim %x, %c0 : tensor<?xf32>
    %e = tensor.empty(%n) : tensor<?xf32>
    %r = linalg.exp ins(%x : tensor<?xf32>) outs(%e : tensor<?xf32>) -> tensor<?xf32>

    becomes

    %e = tensor.empty() : tensor<8xf32>
    %r = linalg.exp ins(%argument : tensor<8xf32>) outs(%e : tensor<8xf32>) -> tensor<8xf32>
    """
    if has_dynamic_types(module):
        refine_module(module, rule_for, is_dynamic)
