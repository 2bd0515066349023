"""The canonical forms of vector ops, which `canonicalize` applies along with its own.

%1 = vector.shape_cast %0 : vector<8x1xi32> to vector<1x8xi32>
%2 = vector.shape_cast %1 : vector<1x8xi32> to vector<8xi32>
becomes
%2 = vector.shape_cast %0 : vector<8x1xi32> to vector<8xi32>
"""

from __future__ import annotations

from collections.abc import Callable

from stepwell.dialects import vector
from stepwell.dialects.vector_memory import TRANSFERS, accessed, transfer_axes
from stepwell.dialects.vector_reduce import combiner, is_masked, masked_op
from stepwell.ir import DYNAMIC, Builder, Dense, Operation, Outcome, Rewrite, TensorType, Value, constant_of, splat_of
from stepwell.ir.types import row_major
from stepwell.passes.rules import Rule, rewrite_if, rewrites_in


def unmasked_rewrite(*names: str) -> Callable[[Rule], Rewrite]:
    """Like `rewrite`, but it leaves alone an op inside a `vector.mask`."""
    return rewrite_if(lambda op: not is_masked(op), *names)


def known_in_bounds(op: Operation) -> tuple[bool, ...]:
    """A transfer's `in_bounds`, with what constant indices and static sizes prove."""
    indices, limits = op.group("indices"), op.operand("base").shape

    def is_proven(axis: int | None, size: vector.Dimension) -> bool:
        if axis is None:
            return True
        start = splat_of(indices[axis])
        return start is not None and not size[1] and limits[axis] != DYNAMIC and 0 <= start <= limits[axis] - size[0]

    rows = zip(op["in_bounds"], transfer_axes(op), vector.dimensions(accessed(op).type), strict=True)
    return tuple(promised or is_proven(axis, size) for promised, axis, size in rows)


def _is_all_true(mask: Value) -> bool:
    if constant := mask.made_by("vector.constant_mask"):
        return bool(constant["mask_dim_sizes"] == (mask.shape or (1,)))
    return bool(splat_of(mask))


def _uniform(value: Value) -> Value | None:
    """The scalar that a broadcast has put in every lane."""
    maker = value.made_by("vector.broadcast")
    return maker.operands[0] if maker and maker.operands[0].type is value.type.element else None


_REARRANGING = ("vector.shape_cast", "vector.transpose", "vector.extract_strided_slice", "vector.extract")


@unmasked_rewrite("vector.broadcast", *_REARRANGING)
def rearrange_equal_lanes(op: Operation, b: Builder) -> Outcome:
    """Moving the lanes of a splat makes a splat."""
    source, type_ = op.operands[0], op.result.type
    if (number := splat_of(source)) is not None:
        return b.constant(number, type_)
    scalar = _uniform(source)
    return None if scalar is None else vector.broadcast(b, scalar, type_)


@unmasked_rewrite("vector.shape_cast", "vector.bitcast", "vector.broadcast", "vector.extract_strided_slice")
def drop_same_type_cast(op: Operation, b: Builder) -> Outcome:
    return op.operands[0] if op.operands[0].type is op.result.type else None


@unmasked_rewrite("vector.shape_cast", "vector.bitcast", "vector.broadcast")
def fold_cast_chain(op: Operation, b: Builder) -> Outcome:
    """cast(cast(x)) -> cast(x)"""
    inner = op.operands[0].made_by(op.name)
    return None if inner is None else b.value(op.name, inner.operands, op.result.type)


@unmasked_rewrite("vector.shape_cast")
def fold_cast_of_broadcast(op: Operation, b: Builder) -> Outcome:
    """shape_cast(broadcast(x)) -> shape_cast(x), if the broadcast only adds unit dimensions."""
    inner = op.operands[0].made_by("vector.broadcast")
    if inner is None or inner.operands[0].type is op.result.type.element:
        return None
    source, stretched = inner.operands[0].type, inner.result.type
    counts = [(t.size, sum(scalable for _, scalable in vector.dimensions(t))) for t in (source, stretched)]
    return vector.shape_cast(b, inner.operands[0], op.result.type) if counts[0] == counts[1] else None


@unmasked_rewrite("vector.shape_cast")
def fold_cast_of_constant(op: Operation, b: Builder) -> Outcome:
    dense = constant_of(op.operands[0])
    return b.constant(dense.data, op.result.type) if isinstance(dense, Dense) else None


@unmasked_rewrite("vector.extract")
def fold_extract_of_cast(op: Operation, b: Builder) -> Outcome:
    """extract(shape_cast(x)) -> shape_cast(x), if the extract only drops unit dimensions."""
    source, type_ = op.operands[0], op.result.type
    dropped = vector.dimensions(source.type)[: len(op["static_position"])]
    if source.made_by("vector.shape_cast") and type_.rank and set(dropped) == {vector.UNIT_DIMENSION}:
        return vector.shape_cast(b, source, type_)
    return None


CAST_FOLDS = rewrites_in(globals())
"""The rewrites above, which `vector-flatten-transfers` applies too."""


@unmasked_rewrite("vector.splat")
def splat_to_broadcast(op: Operation, b: Builder) -> Outcome:
    return vector.broadcast(b, op.operands[0], op.result.type)


@unmasked_rewrite("vector.transpose")
def fold_transposes(op: Operation, b: Builder) -> Outcome:
    source, order = op.operands[0], op["permutation"]
    if inner := source.made_by("vector.transpose"):
        return vector.transpose(b, inner.operands[0], [inner["permutation"][axis] for axis in order])
    return source if list(order) == sorted(order) else None


@unmasked_rewrite("vector.extract", "vector.insert")
def fold_position(op: Operation, b: Builder) -> Outcome:
    """Constant indices become static, and an empty position is the whole vector."""
    where, whole = vector.position(op), op.operands[op.name == "vector.insert"]
    if not where:
        return op.operands[0] if op.operands[0].type is op.result.type else None

    def folded(item: int | Value, size: int) -> int | Value:
        number = splat_of(item) if isinstance(item, Value) else None
        return int(number) if number is not None and 0 <= number < size else item

    simpler = [folded(item, size) for item, size in zip(where, whole.shape, strict=False)]
    if simpler == where:
        return None
    if op.name == "vector.extract":
        return vector.extract(b, whole, simpler)
    return vector.insert(b, op.operands[0], whole, simpler)


@unmasked_rewrite("vector.extract")
def look_through_extract(op: Operation, b: Builder) -> Outcome:
    source, where = op.operands[0], vector.position(op)
    if inner := source.made_by("vector.extract"):
        return vector.extract(b, inner.operands[0], [*vector.position(inner), *where])
    if (inner := source.made_by("vector.insert")) and vector.position(inner) == where:
        return inner.operands[0]
    static = op["static_position"]
    if None in static or vector.POISON in static:
        return None
    if isinstance(dense := constant_of(source), Dense):
        part = dense.array[static]
        return b.constant(part if op.result.shape else part.item(), op.result.type)
    if (inner := source.made_by("vector.from_elements")) and len(static) == source.type.rank:
        return inner.operands[sum(i * stride for i, stride in zip(static, row_major(source.shape), strict=True))]
    return None


@unmasked_rewrite("vector.insert_strided_slice")
def drop_whole_insert(op: Operation, b: Builder) -> Outcome:
    return op.operands[0] if op.operands[0].type is op.result.type else None


@unmasked_rewrite("vector.multi_reduction")
def reduce_nothing(op: Operation, b: Builder) -> Outcome:
    source, acc = op.operands
    return b.value(combiner(op["kind"], acc.type), [acc, source]) if source.type is acc.type else None


@unmasked_rewrite("vector.create_mask")
def fold_create_mask(op: Operation, b: Builder) -> Outcome:
    bounds = [splat_of(operand) for operand in op.operands]
    if None in bounds or vector.is_scalable(op.result.type):
        return None
    sizes = [max(0, min(int(bound), size)) for bound, size in zip(bounds, op.result.shape or (1,), strict=True)]
    return b.value("vector.constant_mask", (), op.result.type, mask_dim_sizes=tuple(n * all(sizes) for n in sizes))


@unmasked_rewrite("vector.mask")
def drop_needless_mask(op: Operation, b: Builder) -> Outcome:
    if _is_all_true(op.operands[0]) or (masked_op(op) is None and not op.group("passthru")):
        return b.inline(op.body, [])
    return None


@unmasked_rewrite(*TRANSFERS)
def tighten_transfer(op: Operation, b: Builder) -> Outcome:
    """Record the bounds that are known to hold, and drop a mask that is all true."""
    if (in_bounds := known_in_bounds(op)) != op["in_bounds"]:
        op.attributes["in_bounds"] = in_bounds
    elif op.group("mask") and _is_all_true(op.operands[-1]):
        op.set_group("mask", [])
    else:
        return None
    return op


@unmasked_rewrite(*TRANSFERS)
def forward_tensor_write(op: Operation, b: Builder) -> Outcome:
    """read(write(v)) -> v, and write(w, write(v)) -> write(w), where both have the same indices."""
    base = op.operand("base")
    write = base.made_by("vector.transfer_write")
    if write is None or not isinstance(base.type, TensorType) or accessed(write).type is not accessed(op).type:
        return None
    if any(x.group("mask") or not all(x["in_bounds"]) for x in (op, write)):
        return None
    places = [[i if splat_of(i) is None else splat_of(i) for i in x.group("indices")] for x in (op, write)]
    if places[0] != places[1] or op["permutation_map"] != write["permutation_map"]:
        return None
    if op.name == "vector.transfer_read":
        return accessed(write)
    op.set_operand(1, write.operand("base"))
    return op


REWRITES = rewrites_in(globals())
