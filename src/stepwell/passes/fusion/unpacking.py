"""Lets fusion see through the concatenation that ends an unpacking of nibbles."""

from __future__ import annotations

from stepwell.dialects import linalg, tensor
from stepwell.ir import AffineMap, Builder, Operation, Outcome, Value, rewrite, splat_of
from stepwell.ir.types import i32, index
from stepwell.nests.constants import constants_of
from stepwell.nests.nest import is_array, underlying

_MOST_PIECES = 4
_DEEPEST = 10


def _integer_sources(piece: Value) -> set[Value]:
    """The integer tensors of its size that a tensor is an elementwise function of."""
    found, level = set(), {underlying(piece)}
    for _ in range(_DEEPEST):
        found |= {value for value in level if value.type.is_integer}
        producers = [op for value in level if (op := value.owner) and linalg.is_structured(op)]
        operands = [x for op in producers if "reduction" not in linalg.iterator_types(op) for x in linalg.inputs(op)]
        level = {underlying(x) for x in operands if is_array(x) and x.type.size == piece.type.size}
    return found


@rewrite("tensor.insert_slice")
def select_pieces(op: Operation, b: Builder) -> Outcome:
    """concatenate(p & 15, p >> 4) -> an elementwise op that selects a piece by its index."""
    inserts, shape = [op], op.result.shape
    while len(inserts) <= _MOST_PIECES and (before := inserts[0].operands[1].made_by(op.name)) is not None:
        inserts.insert(0, before)
    pieces, count, piece = [each.operands[0] for each in inserts], len(inserts), op["static_sizes"]
    axes = [axis for axis, size in enumerate(shape) if size != piece[axis]]
    is_static = all(len(each.operands) == 2 and each.result.type.is_static for each in inserts)
    if count < 2 or len(axes) != 1 or not is_static:
        return None
    (axis,) = axes
    for number, each in enumerate(inserts):
        offsets = tuple(number * piece[axis] if at == axis else 0 for at in range(len(shape)))
        if (each["static_offsets"], each.operands[0].shape, set(each["static_strides"])) != (offsets, piece, {1}):
            return None
    sources = [_integer_sources(each) for each in pieces]
    is_folded = all(any(map(constants_of, each)) for each in sources)
    if shape[axis] != count * piece[axis] or not (is_folded or set.intersection(*sources)):
        return None

    def body(inner: Builder, *values: Value) -> list[Value]:
        number = inner.value("arith.index_cast", [inner.value("linalg.index", (), index, dim=axis)], i32)
        chosen = values[0]
        for position in range(1, count):
            is_it = inner.value("arith.cmpi", [number, inner.constant(position, i32)], predicate="eq")
            chosen = inner.value("arith.select", [is_it, values[position], chosen])
        return [chosen]

    loops = len(shape) + 1
    empty = tensor.empty(b, [*piece[:axis], count, *piece[axis:]], op.result.type.element)
    of_piece = AffineMap.select(loops, (loop for loop in range(loops) if loop != axis))
    maps = [*[of_piece] * count, AffineMap.identity(loops)]
    return tensor.reshape(b, linalg.generic(b, pieces, [empty], maps, ["parallel"] * loops, body).result, shape)


@rewrite("arith.select")
def sink_select(op: Operation, b: Builder) -> Outcome:
    """select(c, f(x, z), f(y, z)) -> f(select(c, x, y), z), so that the pieces are dequantized once."""
    condition, left, right = op.operands[0], op.operands[1].owner, op.operands[2].owner
    if left is None or right is None or left.name != right.name or left.attributes != right.attributes:
        return None
    if not left.has("elementwise") or len(left.results) != 1 or left.name == op.name:
        return None
    pairs = list(zip(left.operands, right.operands, strict=False))
    different = [
        (x, y) for x, y in pairs if x is not y and (splat_of(x) is None or repr(splat_of(x)) != repr(splat_of(y)))
    ]
    if len(different) != 1 or len(left.operands) != len(right.operands) or any(x.type is not y.type for x, y in pairs):
        return None
    chosen = b.value(op.name, [condition, *different[0]])
    operands = [chosen if pair == different[0] else pair[0] for pair in pairs]
    return b.op(left.name, operands, [op.result.type], **left.attributes)
