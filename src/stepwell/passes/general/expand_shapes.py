"""The pass `shape-expand`. Every tensor has a known rank, so a shape is just a list of indices."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence

from stepwell.builders.indices import dimension
from stepwell.dialects import tensor
from stepwell.dialects.arith import convert
from stepwell.dialects.shape import SHAPE, SIZE, WITNESS
from stepwell.errors import CompileError
from stepwell.ir import DYNAMIC, Builder, Context, Operation, TensorType, Type, Value, register_pass, splat_of
from stepwell.ir.types import FunctionType, i1, index
from stepwell.passes.general.refiner import sharpest

Extents = list[Value]

_PLAIN_TYPES: dict[Type, Type] = {SHAPE: TensorType([DYNAMIC], index), SIZE: index, WITNESS: i1}


class _Expansion:
    """Writes one op as scalar arithmetic."""

    def __init__(self, op: Operation) -> None:
        self.op, self.b = op, Builder.before(op)

    def extents(self, value: Value) -> Extents:
        """A size is a list of one."""
        b, value = self.b, sharpest(value)
        if not value.type.rank:
            return [value]
        if not value.type.is_static:
            raise self.op.error("needs a shape whose rank is known when the program is compiled", CompileError)
        value = convert(b, value, index)
        if listed := value.made_by("tensor.from_elements"):
            return list(listed.operands)
        return [b.value("tensor.extract", [value, b.constant(axis)]) for axis in range(value.type.size)]

    @property
    def shapes(self) -> list[Extents]:
        return [self.extents(operand) for operand in self.op.operands]

    def pack(self, extents: Extents, type_: Type) -> Value:
        if not type_.rank:
            return extents[0]
        if type_.shape not in ((DYNAMIC,), (len(extents),)):
            raise self.op.error(f"gives a shape of rank {len(extents)}, which is no {type_}", CompileError)
        listed = self.b.value("tensor.from_elements", extents, TensorType([len(extents)], index))
        return tensor.cast(self.b, convert(self.b, listed, type_.element), type_)

    def fold(self, name: str, values: Iterable[Value], empty: int, type_: Type = index) -> Value:
        items = list(values) or [self.b.constant(empty, type_)]
        return functools.reduce(lambda x, y: self.b.value(f"arith.{name}", [x, y]), items)

    def all(self, conditions: Iterable[Value]) -> Value:
        return self.fold("andi", conditions, True, i1)

    def compare(self, x: Value, predicate: str, y: Value | int) -> Value:
        return self.b.value("arith.cmpi", [x, y if isinstance(y, Value) else self.b.constant(y)], predicate=predicate)

    def require(self, conditions: Iterable[Value], message: str) -> Value:
        """One assertion for each, so that symbolic sizes can learn from it. Returns a witness."""
        for condition in conditions:
            self.b.op("cf.assert", [condition], msg=self.op.attributes.get("error") or f"'{self.op.name}' {message}")
        return self.b.constant(True, i1)

    def equalities(self) -> list[Value]:
        first, *others = self.shapes
        if any(len(other) != len(first) for other in others):
            return [self.b.constant(False, i1)]
        return [self.compare(x, "eq", y) for other in others for x, y in zip(first, other, strict=True)]

    def broadcast(self) -> tuple[Extents, list[Value]]:
        """The shape, and the conditions for it. Of the ways that two sizes can broadcast, the likeliest is first."""
        result, *others = sorted(self.shapes, key=len, reverse=True)
        conditions = []
        for other in others:
            for axis, y in enumerate(other, len(result) - len(other)):
                x = result[axis]
                ways = [self.compare(x, "eq", y), self.compare(x, "eq", 1), self.compare(y, "eq", 1)]
                conditions.append(self.fold("ori", ways, False, i1))
                result[axis] = self.b.value("arith.select", [ways[1], y, x])
        return result, conditions

    def extent(self, extents: Extents) -> Value:
        """The one that the second operand names."""
        axis, chosen = self.op.operands[1], self.b.constant(0)
        self.require([self.compare(axis, "ult", len(extents))], "asks for a dimension that the shape does not have")
        for number, size in enumerate(extents):
            chosen = self.b.value("arith.select", [self.compare(axis, "eq", number), size, chosen])
        return chosen


def _shape_of(e: _Expansion) -> Extents:
    value = e.op.operands[0]
    return [dimension(e.b, value, axis) for axis in range(value.type.rank)]


def _broadcast(e: _Expansion) -> Sequence[Value | Extents]:
    shape, conditions = e.broadcast()
    witness = e.require(conditions, "has shapes that do not broadcast")
    return [shape if e.op.name == "shape.broadcast" else witness]


def _equal(e: _Expansion) -> Sequence[Value | Extents]:
    witness = e.require(e.equalities(), "has shapes that differ")
    return [e.shapes[0] if e.op.name == "shape.meet" else witness]


def _pairwise(name: str, e: _Expansion) -> Sequence[Extents]:
    left, right = e.shapes
    if len(left) != len(right):
        raise e.op.error(f"expects shapes of one rank, found {len(left)} and {len(right)}", CompileError)
    return [[e.b.value(name, pair) for pair in zip(left, right, strict=True)]]


def _split_at(e: _Expansion) -> Sequence[Extents]:
    shape, at = e.extents(e.op.operands[0]), splat_of(e.op.operands[1])
    if at is None or abs(at) > len(shape):
        raise e.op.error(f"needs a constant index from {-len(shape)} to {len(shape)}", CompileError)
    return [shape[:at], shape[at:]]


def _reshape_shape(e: _Expansion) -> Sequence[Value | Extents]:
    """A size of -1 becomes whatever makes up the number of elements."""
    b, ((count,), shape) = e.b, e.shapes
    are_open, one = [e.compare(size, "eq", -1) for size in shape], b.constant(1)

    def filled(value: Value) -> Extents:
        return [b.value("arith.select", [is_open, value, size]) for is_open, size in zip(are_open, shape, strict=True)]

    sizes = filled(b.value("arith.divsi", [count, b.value("arith.maxsi", [e.fold("muli", filled(one), 1), one])]))
    opened = e.fold("addi", (convert(b, is_open, index, unsigned=True) for is_open in are_open), 0)
    conditions = [e.compare(opened, "sle", 1), *(e.compare(size, "sge", 0) for size in sizes)]
    conditions.append(e.compare(e.fold("muli", sizes, 1), "eq", count))
    witness = e.require(conditions, "has a shape that does not hold its number of elements")
    return [witness if e.op.name == "stablehlo.cstr_reshapable" else sizes]


def _cstr_require(e: _Expansion) -> Sequence[Value]:
    e.b.op("cf.assert", e.op.operands, msg=e.op["msg"])
    return [e.b.constant(True, i1)]


def _assuming(e: _Expansion) -> Sequence[Value]:
    e.require([witness for witness in e.op.operands if not splat_of(witness)], "has a witness that fails")
    return e.b.take(e.op.body)


def _reduce(e: _Expansion) -> Sequence[Value]:
    shape, *carried = e.op.operands
    for axis, size in enumerate(e.extents(shape)):
        carried = e.b.inline(e.op.body, [e.b.constant(axis), size, *carried])
    return carried


_EXPANSIONS: dict[str, Callable[[_Expansion], Sequence[Value | Extents]]] = {
    "shape.add": functools.partial(_pairwise, "arith.addi"),
    "shape.any": lambda e: e.shapes[:1],
    "shape.assuming": _assuming,
    "shape.assuming_all": lambda e: [e.all(witness for witness in e.op.operands if not splat_of(witness))],
    "shape.broadcast": _broadcast,
    "shape.concat": lambda e: [[size for shape in e.shapes for size in shape]],
    "shape.const_shape": lambda e: [[e.b.constant(size) for size in e.op["shape"]]],
    "shape.const_size": lambda e: [e.b.constant(e.op["value"])],
    "shape.const_witness": lambda e: [e.b.constant(e.op["passing"], i1)],
    "shape.cstr_broadcastable": _broadcast,
    "shape.cstr_eq": _equal,
    "shape.cstr_require": _cstr_require,
    "shape.dim": lambda e: [e.extent(_shape_of(e))],
    "shape.div": functools.partial(_pairwise, "arith.floordivsi"),
    "shape.from_extent_tensor": lambda e: e.shapes,
    "shape.from_extents": lambda e: [list(e.op.operands)],
    "shape.get_extent": lambda e: [e.extent(e.shapes[0])],
    "shape.index_to_size": lambda e: e.shapes,
    "shape.is_broadcastable": lambda e: [e.all(e.broadcast()[1])],
    "shape.max": functools.partial(_pairwise, "arith.maxsi"),
    "shape.meet": _equal,
    "shape.min": functools.partial(_pairwise, "arith.minsi"),
    "shape.mul": functools.partial(_pairwise, "arith.muli"),
    "shape.num_elements": lambda e: [e.fold("muli", e.shapes[0], 1)],
    "shape.rank": lambda e: [e.b.constant(len(e.shapes[0]))],
    "shape.reduce": _reduce,
    "shape.shape_eq": lambda e: [e.all(e.equalities())],
    "shape.shape_of": lambda e: [_shape_of(e)],
    "shape.size_to_index": lambda e: e.shapes,
    "shape.split_at": _split_at,
    "shape.to_extent_tensor": lambda e: e.shapes,
    "shape.value_as_shape": lambda e: e.shapes,
    "stablehlo.compute_reshape_shape": _reshape_shape,
    "stablehlo.cstr_reshapable": _reshape_shape,
}


def _use_plain_types(module: Operation) -> None:
    def plain(type_: Type) -> Type:
        return _PLAIN_TYPES.get(type_, type_)

    for op in module.walk():
        arguments = [argument for region in op.regions for block in region.blocks for argument in block.arguments]
        for value in (*op.results, *arguments):
            value.type = plain(value.type)
        if op.name == "func.func":
            sides = op["function_type"].inputs, op["function_type"].results
            op.attributes["function_type"] = FunctionType(*(tuple(map(plain, side)) for side in sides))


def _expand_inside(outer: Operation) -> None:
    """In order, and a region before its op, so that each op sees the lists that its operands have become."""
    for op in [op for region in outer.regions for block in region.blocks for op in block]:
        _expand_inside(op)
        if op.name in _EXPANSIONS:
            e = _Expansion(op)
            made = zip(_EXPANSIONS[op.name](e), op.results, strict=True)
            op.replace([x if isinstance(x, Value) else e.pack(x, result.type) for x, result in made])


@register_pass("shape-expand")
def shape_expand(module: Operation, context: Context) -> None:
    """Write the shape dialect as arithmetic on indices, and its constraints as assertions. Refining then folds them.

    %s = shape.shape_of %x : tensor<?x2xf32> -> tensor<2xindex>
    %w = shape.cstr_eq %s, %t : tensor<2xindex>, tensor<2xindex>
    becomes
    %n = tensor.dim %x, %c0 : tensor<?x2xf32>
    %s = tensor.from_elements %n, %c2 : tensor<2xindex>
    cf.assert(%n == %t[0]);  cf.assert(%c2 == %t[1])
    """
    if module.walk(*_EXPANSIONS):
        _use_plain_types(module)
        _expand_inside(module)
