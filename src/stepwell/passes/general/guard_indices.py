"""Keeps hand-written accesses inside their buffers, whatever the indices are when the program runs.

An index or offset is clamped, as StableHLO's are. A dynamic size that does not fit cannot be clamped without changing
a shape, so it stops the call. What is provably in bounds is left as it is.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from stepwell.dialects import affine, linalg, memref, tensor, vector
from stepwell.dialects.arith import as_value, convert
from stepwell.dialects.func import functions
from stepwell.dialects.stepwell import KERNEL
from stepwell.dialects.vector_memory import accessed, transfer_axes
from stepwell.dialects.views import SLICE_LISTS, Mixed, kept_dims, mixed
from stepwell.ir import Affine, Builder, Context, Operation, Value, erase_dead, register_pass, splat_of
from stepwell.ir.affine import dim
from stepwell.ir.types import DYNAMIC, VectorType, index
from stepwell.passes.general.ranges import Ranges
from stepwell.passes.general.scalar_sizes import as_size
from stepwell.sizes import maximum, surely

_OUTSIDE = "reaches outside its operand"
_LONGEST_STRIDE = 1 << 31
_ALIASES = [f"memref.{name}" for name in ("cast", "subview", "collapse_shape", "expand_shape", "reinterpret_cast")]


def _identity(size: int | Value) -> object:
    """A key that is equal for two `dim` ops of the same value and axis."""
    asked = size.made_by("tensor.dim", "memref.dim") if isinstance(size, Value) else None
    axis = splat_of(asked.operands[1]) if asked else None
    return (asked.operands[0], axis) if asked and axis is not None else as_size(size)


def _is_at_most(left: int | Value, right: int | Value, gap: int = 0) -> bool:
    """Whether symbolic sizes show that `left + gap <= right`, which their ranges alone may not."""
    x, y = as_size(left), as_size(right)
    return not isinstance(x, Value) and not isinstance(y, Value) and surely(y, x + gap)


class _Guard:
    """Makes the checks of one op."""

    def __init__(self, op: Operation, ranges: Ranges) -> None:
        parent = op.parent_op
        is_wrapped = parent is not None and parent.name in ("vector.mask", "scf.forall.in_parallel")
        self.op, self.ranges, self.b = op, ranges, Builder.before(parent if parent and is_wrapped else op)

    def compute(self, expression: Affine, *items: int | Value) -> int | Value:
        value = affine.apply(self.b, expression, items)
        if isinstance(value, Value) and value.owner is not None and value not in items:
            self.ranges.visit(value.owner)
        return value

    def lanes(self) -> list[int | Value]:
        """The sizes of the vector that the op reads or writes."""
        type_ = accessed(self.op).type
        if not vector.is_scalable(type_):
            return list(type_.shape)
        vscale = self.b.op("vector.vscale")
        self.ranges.visit(vscale)
        return [self.compute(dim(0) * n, vscale.result) if scales else n for n, scales in vector.dimensions(type_)]

    def require(self, left: int | Value, predicate: str, right: int | Value, message: str) -> None:
        """Stop the call unless `left` is `eq` or `sle` `right`."""
        x, y = self.ranges[left], self.ranges[right]
        if predicate == "sle" and _is_at_most(left, right):
            return
        if _identity(left) == _identity(right) or (x[1] <= y[0] and (predicate == "sle" or y[1] <= x[0])):
            return
        holds = self.b.value("arith.cmpi", [as_value(self.b, left), as_value(self.b, right)], predicate=predicate)
        self.b.op("cf.assert", [holds], msg=f"'{self.op.name}' {message}")

    def clamped(self, value: Value, least: int | Value, greatest: int | Value) -> Value:
        known = self.ranges[value]
        if known[1] > self.ranges[greatest][0]:
            value = self.b.value("arith.minsi", [value, as_value(self.b, greatest)])
        if known[0] < self.ranges[least][1]:
            value = self.b.value("arith.maxsi", [value, as_value(self.b, least)])
        return value

    def place(self, base: Value, group: str, spans: Sequence[int | Value | None]) -> None:
        """Clamp the indices of an access that takes `spans` elements along the last dimensions.

        A span of None leaves its index alone, for an access that skips what is outside.
        """
        spans, indices = [*[1] * base.type.rank, *spans][len(spans) :], []
        for position, extent, span in zip(self.op.group(group), tensor.sizes(self.b, base), spans, strict=True):
            if span is not None:
                self.require(span, "sle", extent, _OUTSIDE)
                position = self.clamped(position, 0, self.compute(dim(0) - dim(1), extent, span))
            indices.append(position)
        self.op.set_group(group, indices)

    def same_sizes(self, first: Mixed, second: Mixed) -> None:
        for left, right in zip(first, second, strict=True):
            self.require(left, "eq", right, "has operands whose sizes do not agree")

    def require_inside(self, position: int | Value, extent: int | Value, sizes: Mixed) -> None:
        """Stop the call unless the position is inside the extent, or one of the sizes is 0."""
        known, b = self.ranges[position], self.b
        if 0 in sizes or (known[0] >= 0 and (known[1] < self.ranges[extent][0] or _is_at_most(position, extent, 1))):
            return
        holds = b.value("arith.cmpi", [as_value(b, position), as_value(b, extent)], predicate="ult")
        for size in (as_value(b, size) for size in sizes if not _is_at_most(1, size)):
            holds = b.value("arith.ori", [holds, b.value("arith.cmpi", [size, b.constant(0)], predicate="eq")])
        b.op("cf.assert", [holds], msg=f"'{self.op.name}' {_OUTSIDE}")

    def mask_off(self, start: int | Value, steps: Value, extent: int | Value) -> None:
        """Switch off the lanes for which `start + steps` is outside the extent."""
        b, type_ = self.b, steps.type
        first, limit = (b.value("vector.broadcast", [as_value(b, item)], type_) for item in (start, extent))
        inside = b.value("arith.cmpi", [b.value("arith.addi", [first, steps]), limit], predicate="ult")
        self.op.set_group("mask", [b.value("arith.andi", [self.op.operand("mask"), inside])])


def _element(g: _Guard) -> None:
    names = g.op.definition.operands.names
    g.place(g.op.operand(names[names.index("indices") - 1]), "indices", ())


def _vector(g: _Guard) -> None:
    g.place(g.op.operand("base"), "indices", g.lanes())


def _positions(b: Builder, sizes: list[vector.Dimension], axis: int) -> Value:
    """Each lane's position along an axis."""
    steps = b.value("vector.step", (), vector.vector_of([sizes[axis]], index))
    repeated = vector.broadcast(b, steps, vector.vector_of([*sizes[:axis], *sizes[axis + 1 :], sizes[axis]], index))
    return vector.transpose(b, repeated, [*range(axis), len(sizes) - 1, *range(axis, len(sizes) - 1)])


def _masked_vector(g: _Guard) -> None:
    """Masked-off lanes may be out of bounds, so clamping would be wrong. Mask off the lanes outside instead."""
    base, shape = g.op.operand("base"), g.lanes()
    g.place(base, "indices", [None] * len(shape))
    places = list(zip(g.op.group("indices"), tensor.sizes(g.b, base), strict=True))[base.type.rank - len(shape) :]
    for axis, (start, extent) in enumerate(places):
        if g.ranges[start][0] < 0 or g.ranges[start][1] + g.ranges[shape[axis]][1] > g.ranges[extent][0]:
            g.mask_off(start, _positions(g.b, vector.dimensions(accessed(g.op).type), axis), extent)


def _packed_vector(g: _Guard) -> None:
    """In an expandload or compressstore, a lane's offset is the number of active lanes before it."""
    base = g.op.operand("base")
    if base.type.rank:
        g.place(base, "indices", [0])
        taken = convert(g.b, g.op.operand("mask"), index, unsigned=True)
        none = g.b.constant(0, VectorType((), index))
        steps = g.b.op("vector.scan", [taken, none], kind="add", reduction_dim=0, inclusive=False).results[0]
        g.mask_off(g.op.group("indices")[-1], steps, tensor.size(g.b, base, base.type.rank - 1))


def _gather(g: _Guard) -> None:
    sizes = tensor.sizes(g.b, g.op.operand("base"))
    first: int | Value = 0
    total: int | Value = 1
    for offset, size in zip(g.op.group("offsets"), sizes, strict=True):
        first, total = g.compute(dim(0) * dim(1) + dim(2), first, size, offset), g.compute(dim(0) * dim(1), total, size)
    g.mask_off(first, convert(g.b, g.op.operand("indices"), index), total)


def _transfer(g: _Guard) -> None:
    """A transfer already stops at both ends of a dimension, unless it claims to be in bounds."""
    base, axes = g.op.operand("base"), transfer_axes(g.op)
    indices, extents = g.op.group("indices"), tensor.sizes(g.b, base)
    g.op.attributes["in_bounds"] = tuple(
        claim and (axis is None or max(g.ranges[indices[axis]][1], 0) + g.ranges[n][1] <= g.ranges[extents[axis]][0])
        for claim, axis, n in zip(g.op["in_bounds"], axes, g.lanes(), strict=True)
    )
    spans = {axis: 0 if claim else None for axis, claim in zip(axes, g.op["in_bounds"], strict=True)}
    g.place(base, "indices", [spans.get(axis, 1) for axis in range(base.type.rank)])


def _slice(g: _Guard) -> None:
    is_insert = g.op.name.endswith("insert_slice")
    offsets, sizes, strides = (mixed(g.op, name) for name in SLICE_LISTS)
    for axis, extent in enumerate(tensor.sizes(g.b, g.op.operands[is_insert])):
        offset, size, stride = offsets[axis], sizes[axis], strides[axis]
        if isinstance(offset, Value) and isinstance(stride, int) and not isinstance(size, Value) and surely(size, 1):
            span = (size - 1) * stride
            g.require(abs(span) + 1, "sle", extent, _OUTSIDE)
            offsets[axis] = g.clamped(
                offset, maximum(-span, 0), g.compute(dim(0) - 1 - dim(1), extent, maximum(span, 0))
            )
            continue
        g.require(0, "sle", size, "has a negative size")
        if stride != 0 and (isinstance(size, Value) or isinstance(stride, Value)):  # So that no product overflows.
            g.require(size, "sle", extent, _OUTSIDE)
            g.require(-_LONGEST_STRIDE, "sle", stride, _OUTSIDE)
            g.require(stride, "sle", _LONGEST_STRIDE, _OUTSIDE)
        for end in (offset, g.compute(dim(0) - dim(2) + dim(1) * dim(2), offset, size, stride)):
            g.require_inside(end, extent, [size])
    g.op.set_group("offsets", [offset for offset in offsets if isinstance(offset, Value)])
    if is_insert:
        part = g.op.operands[0]
        g.same_sizes(tensor.sizes(g.b, part), [sizes[axis] for axis in kept_dims(sizes, part.shape) or ()])


def _extreme(expression: Affine, is_greatest: bool) -> Affine:
    """A bound on an index expression, in terms of the sizes of the loops."""
    total = Affine() + expression.constant
    for atom, coefficient in expression.terms:
        is_upper = is_greatest == (coefficient > 0)
        if not atom.operands:
            bound = dim(atom.position) - 1 if is_upper else Affine()
        elif atom.kind == "mod":
            bound = _extreme(atom.operands[1], True) - 1 if is_upper else Affine()
        else:
            operands = tuple(_extreme(operand, is_upper) for operand in atom.operands)
            bound = Affine(((atom._replace(operands=operands), 1),))
        total += bound * coefficient
    return total


def _structured(g: _Guard) -> None:
    if all(operand.type.is_static for operand in g.op.operands):
        return
    bounds = linalg.loop_bounds(g.b, g.op)
    for operand, map_ in zip(g.op.operands, linalg.indexing_maps(g.op), strict=True):
        for extent, result in zip(tensor.sizes(g.b, operand), map_.results, strict=True):
            if result.dim is not None:
                g.same_sizes([extent], [bounds[result.dim]])
            else:
                for is_greatest in (False, True):
                    g.require_inside(g.compute(_extreme(result, is_greatest), *bounds), extent, bounds)


def _cast(g: _Guard) -> None:
    for axis, size in enumerate(g.op.result.shape):
        if size != DYNAMIC:
            g.same_sizes([tensor.size(g.b, g.op.operands[0], axis)], [size])


def _copy(g: _Guard) -> None:
    g.same_sizes(*(tensor.sizes(g.b, operand) for operand in g.op.operands))


def _expansion(g: _Guard) -> None:
    sizes = mixed(g.op, "output_shape")
    for size in sizes:
        g.require(0, "sle", size, "has a negative size")
    products = [g.compute(math.prod(map(dim, group), start=Affine() + 1), *sizes) for group in g.op["reassociation"]]
    g.same_sizes(tensor.sizes(g.b, g.op.operands[0]), products)


def _view(g: _Guard) -> None:
    source, shift, *dynamic = g.op.operands
    type_, extent = g.op.result.type, tensor.size(g.b, source, 0)
    for size in dynamic:
        g.require(0, "sle", size, "has a negative size")
        g.require(size, "sle", extent, _OUTSIDE)
    fixed = type_.item_bytes * math.prod(size for size in type_.shape if size != DYNAMIC)
    needed = g.compute(math.prod(map(dim, range(len(dynamic))), start=Affine() + fixed), *dynamic)
    g.require(needed, "sle", extent, _OUTSIDE)
    g.op.set_group("byte_shift", [g.clamped(shift, 0, g.compute(dim(0) - dim(1), extent, needed))])


def _reinterpretation(g: _Guard) -> None:
    """Its offset counts from the start of the allocation, so that is what it must stay inside."""
    root = g.op.operands[0]
    while (view := root.made_by(*_ALIASES)) is not None:
        root = view.operands[0]
    if memref.type_of(root).has_layout:
        return
    (offset,), sizes, strides = (mixed(g.op, name) for name in SLICE_LISTS)
    extent = g.compute(math.prod(map(dim, range(root.type.rank)), start=Affine() + 1), *tensor.sizes(g.b, root))
    ends = [offset, offset]
    for size, stride in zip(sizes, strides, strict=True):
        g.require(0, "sle", size, "has a negative size")
        is_forward = isinstance(stride, Value) or stride >= 0
        g.require(0, "sle", stride if is_forward else 0, "has a dynamic stride that is negative")
        ends[is_forward] = g.compute(dim(0) - dim(2) + dim(1) * dim(2), ends[is_forward], size, stride)
    for end in ends:
        g.require_inside(end, extent, sizes)


_GUARDS: dict[str, Callable[[_Guard], None]] = {
    **dict.fromkeys(("tensor.extract", "tensor.insert", "memref.load", "memref.store"), _element),
    **dict.fromkeys(("tensor.extract_slice", "tensor.insert_slice", "memref.subview"), _slice),
    "tensor.parallel_insert_slice": _slice,
    **dict.fromkeys(("vector.load", "vector.store"), _vector),
    **dict.fromkeys(("vector.maskedload", "vector.maskedstore"), _masked_vector),
    **dict.fromkeys(("vector.expandload", "vector.compressstore"), _packed_vector),
    **dict.fromkeys(("vector.gather", "vector.scatter"), _gather),
    **dict.fromkeys(("vector.transfer_read", "vector.transfer_write"), _transfer),
    **dict.fromkeys(("linalg.generic", *linalg.STRUCTURES), _structured),
    **dict.fromkeys(("tensor.cast", "memref.cast"), _cast),
    **dict.fromkeys(("tensor.expand_shape", "memref.expand_shape"), _expansion),
    "memref.copy": _copy,
    "memref.view": _view,
    "memref.reinterpret_cast": _reinterpretation,
}


@register_pass("guard-indices")
def guard_indices(module: Operation, context: Context) -> None:
    """Clamp the indices that may be out of bounds, and check the dynamic sizes that may not fit.

    memref.load %m[%i] : memref<8xf32>    ->    memref.load %m[max(min(%i, 7), 0)]
    """
    for function in functions(module):
        ops = function.walk() if KERNEL not in function.attributes else []
        if not any(op.name in _GUARDS for op in ops):
            continue
        ranges = Ranges()
        for op in ops:
            if op.name in _GUARDS:
                _GUARDS[op.name](_Guard(op, ranges))
            ranges.visit(op)
        erase_dead(function)
