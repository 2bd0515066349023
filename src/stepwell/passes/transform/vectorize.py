"""Vectorises a structured op: reads of its whole operands, its body on vectors with a lane for each point, and writes.

%r = linalg.reduce { arith.addf } ins(%x : tensor<4x8xf32>) outs(%t : tensor<4xf32>) dimensions = [1]
becomes
%0 = vector.transfer_read %x[%c0, %c0], %pad {in_bounds = [true, true]} : tensor<4x8xf32>, vector<4x8xf32>
%1 = vector.transfer_read %t[%c0], %pad {in_bounds = [true]} : tensor<4xf32>, vector<4xf32>
%2 = vector.multi_reduction <add>, %0, %1 [1] : vector<4x8xf32> to vector<4xf32>
%r = vector.transfer_write %2, %t[%c0] {in_bounds = [true]} : vector<4xf32>, tensor<4xf32>
"""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects import linalg, tensor, vector
from stepwell.dialects.arith import as_value
from stepwell.dialects.vector import Dimension
from stepwell.dialects.vector_reduce import kind_of, under_mask
from stepwell.ir import DYNAMIC, AffineMap, Declined, Operation, Type, Value, VectorType
from stepwell.ir.types import i1, index
from stepwell.passes.transform.vector_space import Space, is_shaped
from stepwell.passes.transform.vectorize_windows import vectorize_window

_LOOKUPS = ("tensor.extract", "memref.load")


def vectorize(op: Operation, sizes: Sequence[Dimension] = (), flatten_depthwise: bool = False) -> Declined | None:
    """Replace the op by vector code, or leave it and say why.

    `sizes` gives the vectors a size for each loop. Where that is not the loop's own static size, accesses are masked.
    With `flatten_depthwise`, a 1-D depthwise convolution computes with its width and channels as one dimension.
    """
    if not linalg.is_structured(op):
        return Declined("it is not a structured op")
    loops = linalg.loop_sizes(op)
    if reason := _size_obstacle(loops, sizes):
        return Declined(reason)
    for value in (*op.operands, *(result for inner in op.body for result in inner.results)):
        if not (value.type.is_float or value.type.is_integer):
            return Declined(f"a vector cannot hold {value.type.element}")
    if any(isinstance(operand.type, VectorType) for operand in op.operands):
        return Declined("an operand is already a vector")
    if not op.results and _reads_what_it_wrote(op):
        return Declined("an input is also an output, so one iteration may read what another wrote")
    sizes = sizes or [(size, False) for size in loops]
    if not all(map(_is_plain, linalg.indexing_maps(op))):
        return vectorize_window(op, sizes, flatten_depthwise)
    if reason := _body_obstacle(op):
        return Declined(reason)
    _Body(op, Space(op, sizes)).build()
    return None


def _size_obstacle(loops: Sequence[int], sizes: Sequence[Dimension]) -> str | None:
    if not sizes:
        if DYNAMIC in loops:
            return "a loop's size is dynamic, so it needs vector sizes"
        return "it is empty" if 0 in loops else None
    if len(sizes) != len(loops):
        return f"it has {len(loops)} loops, but {len(sizes)} vector sizes are given"
    small = next(((size, loop) for (size, _), loop in zip(sizes, loops, strict=True) if size < loop), None)
    return None if small is None else "a vector size of {} does not cover a loop of {}: tile it first".format(*small)


def _reads_what_it_wrote(op: Operation) -> bool:
    pairs = list(zip(op.operands, linalg.indexing_maps(op), strict=True))
    count = len(linalg.inputs(op))
    return any(
        source is output and (read != written or not written.is_permutation)
        for source, read in pairs[:count]
        for output, written in pairs[count:]
    )


def _is_plain(map_: AffineMap) -> bool:
    """Whether each index is a loop of its own, or a constant."""
    return AffineMap(map_.dims, tuple(result for result in map_.results if result.terms)).positions is not None


def _kept_loops(map_: AffineMap) -> list[int]:
    return sorted(result.dim for result in map_.results if result.dim is not None)


def _reductions(op: Operation) -> dict[int, Operation | None]:
    """For each output that lacks some loop, the op that folds a new value into it, if it is that simple."""
    count = len(linalg.inputs(op))
    end, found = op.body.terminator, {}
    for number, (map_, acc) in enumerate(
        zip(linalg.indexing_maps(op)[count:], linalg.body_arguments(op)[count:], strict=True)
    ):
        if len(_kept_loops(map_)) < map_.dims:
            fold = end.operands[number].owner
            is_simple = (
                fold is not None
                and acc is not None
                and list(acc.uses) == [fold]
                and list(fold.result.uses) == [end]
                and fold.operands.count(acc) == end.operands.count(fold.result) == 1
                and kind_of(fold) is not None
            )
            found[number] = fold if is_simple else None
    return found


def _body_obstacle(op: Operation) -> str | None:
    if None in _reductions(op).values():
        return "an output is reduced by something other than one add, multiply, minimum, maximum or bitwise op"
    for inner in op.body.ops[:-1]:
        if any(is_shaped(result) for result in inner.results):
            return f"its body makes a {inner.result.type}"
        if inner.name == "affine.apply" and any(atom.operands for atom, _ in inner["map"].results[0].terms):
            return "its body has an index that is not a sum of multiples of loops"
        if inner.name in _LOOKUPS and inner.operands[0] in linalg.outputs(op) and not op.results:
            return "its body loads from a memref that it writes"
        is_known = inner.name in (*_LOOKUPS, "linalg.index", "affine.apply") or inner.has("constant")
        if not is_known and (not inner.has("elementwise") or inner.regions):
            return f"its body has a '{inner.name}', which is not elementwise"
    return None


class _Body:
    """Builds the vector form. A value that is the same at every point stays a scalar until it meets one that is not."""

    def __init__(self, op: Operation, space: Space) -> None:
        self.op, self.space, self.b = op, space, space.b
        self.loops = list(range(len(space.sizes)))
        self.values: dict[Value, Value] = {}

    def build(self) -> None:
        op, first_output = self.op, len(linalg.inputs(self.op))
        maps = linalg.indexing_maps(op)
        for number, (operand, argument) in enumerate(zip(op.operands, linalg.body_arguments(op), strict=True)):
            loops = self.loops if number < first_output else _kept_loops(maps[number])
            if argument is not None:
                self.values[argument] = self.space.read(operand, maps[number], loops) if is_shaped(operand) else operand
        folds = {fold: first_output + number for number, fold in _reductions(op).items()}
        *body, end = op.body.ops
        for inner in body:
            made = self._reduce(inner, folds[inner]) if inner in folds else self._translate(inner)
            self.values.update(zip(inner.results, made, strict=True))
        results = []
        for value, output, map_ in zip(end.operands, linalg.outputs(op), maps[first_output:], strict=True):
            loops = _kept_loops(map_)
            results += self.space.write(self._spread(value, loops), output, map_, loops)
        op.replace(results)

    def _spread(self, value: Value, loops: Sequence[int]) -> Value:
        return vector.broadcast(self.b, self.values.get(value, value), self.space.type(loops, value.type))

    def _everywhere(self, value: Value) -> Value:
        return self._spread(value, self.loops)

    def _translate(self, inner: Operation) -> Sequence[Value]:
        if inner.name == "linalg.index":
            return [self._positions(inner["dim"])]
        if not any(isinstance(self.values.get(x, x).type, VectorType) for x in inner.operands):
            return self.b.clone(inner, dict(self.values)).results
        if inner.name in _LOOKUPS:
            return [self._gather(inner)]
        if inner.name == "affine.apply":
            (expression,) = inner["map"].results
            first = {"d": 0, "s": inner["map"].dims}
            terms = [(inner.operands[first[x.kind] + x.position], self.b.constant(n)) for x, n in expression.terms]
            return [self._weighted_sum(terms, expression.constant)]
        copy = self.b.clone(inner, {operand: self._everywhere(operand) for operand in dict.fromkeys(inner.operands)})
        for result in copy.results:
            result.type = self.space.type(self.loops, result.type)
        return copy.results

    def _positions(self, loop: int) -> Value:
        """The loop's index in each lane: a `vector.step`, broadcast and then transposed onto the loop's dimension."""
        order = list(self.loops)
        order[loop], order[-1] = order[-1], order[loop]
        steps = self.b.value("vector.step", (), self.space.type([loop], index))
        return vector.transpose(self.b, vector.broadcast(self.b, steps, self.space.type(order, index)), order)

    def _weighted_sum(self, terms: Sequence[tuple[Value, Value]], constant: int = 0) -> Value:
        total = self.b.constant(constant, self.space.type(self.loops, index))
        for value, factor in terms:
            product = self.b.value("arith.muli", [self._everywhere(value), self._everywhere(factor)])
            total = self.b.value("arith.addi", [total, product])
        return total

    def _gather(self, inner: Operation) -> Value:
        b, (source, *indices) = self.b, inner.operands
        strides = [b.constant(1)]
        for axis in range(source.type.rank - 1, 0, -1):
            strides.insert(0, b.value("arith.muli", [strides[0], as_value(b, tensor.size(b, source, axis))]))
        offsets = self._weighted_sum(list(zip(indices, strides, strict=True)))
        type_: Type = self.space.type(self.loops, inner.result.type)
        mask = self.space.mask(self.loops) or b.constant(1, type_.with_element(i1))
        return b.value(
            "vector.gather", [source, [b.constant(0)] * len(indices), offsets, mask, b.constant(0, type_)], type_
        )

    def _reduce(self, fold: Operation, output: int) -> Sequence[Value]:
        argument = linalg.body_arguments(self.op)[output]
        assert argument is not None
        kept, acc = _kept_loops(linalg.indexing_maps(self.op)[output]), self.values[argument]
        source = self._everywhere(next(operand for operand in fold.operands if operand is not argument))
        operands, mask = [source, acc if kept else vector.extract(self.b, acc, [])], self.space.mask(self.loops)
        reduced = tuple(loop for loop in self.loops if loop not in kept)
        return under_mask(
            self.b.op("vector.multi_reduction", operands, kind=kind_of(fold), reduction_dims=reduced), mask
        ).results
