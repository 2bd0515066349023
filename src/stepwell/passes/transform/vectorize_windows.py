"""Vectorises 1-D convolutions and poolings: one step on a slice of the input for each tap of the window.

For out[n, w, c] += in[n, w + k, c] * filter[k, c], with two taps:
%in, %filter, %out = vector.transfer_read ...
%in0 = vector.extract_strided_slice %in offsets = [0, 0, 0], sizes = [1, 8, 3], strides = [1, 1, 1]
%in1 = vector.extract_strided_slice %in offsets = [0, 1, 0], sizes = [1, 8, 3], strides = [1, 1, 1]
%sum0 = vector.fma %in0, broadcast(%filter[0]), %out
%sum1 = vector.fma %in1, broadcast(%filter[1]), %sum0
vector.transfer_write %sum1, ...
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from stepwell.dialects import linalg, vector
from stepwell.dialects.affine import apply
from stepwell.dialects.vector import Dimension
from stepwell.dialects.vector_reduce import combiner, kind_of
from stepwell.ir import AffineMap, Builder, Declined, Operation, Value, affine
from stepwell.passes.transform.vector_space import Space


@dataclass(frozen=True)
class Factor:
    """An input, and the casts that the body applies to it."""

    position: int
    casts: tuple[Operation, ...]

    def cast(self, b: Builder, value: Value) -> Value:
        for op in self.casts:
            value = b.value(op.name, [value], value.type.with_element(op.result.type), **op.attributes)
        return value


@dataclass(frozen=True)
class Fold:
    """A body that is `kind(out, product of the factors)`. A pooling has one factor and a convolution two."""

    kind: str
    factors: tuple[Factor, ...]


def match_fold(result: Value, acc: Value | None, inputs: Sequence[Value | None]) -> Fold | None:
    """How a body makes `result` from `acc` and its inputs, if it is a fold."""
    last = result.owner
    if last is None or (kind := kind_of(last)) is None:
        return None
    terms = [operand for operand in last.operands if operand is not acc]
    if len(terms) != 1:
        return None
    if kind == "add" and (product := terms[0].made_by("arith.muli", "arith.mulf")):
        terms = product.operands
    factors = []
    for term in terms:
        casts: list[Operation] = []
        while (op := term.owner) is not None and op.has("elementwise") and len(op.operands) == len(op.results) == 1:
            casts.insert(0, op)
            term = op.operands[0]
        if term not in inputs:
            return None
        factors.append(Factor(inputs.index(term), tuple(casts)))
    return Fold(kind, tuple(factors))


@dataclass(frozen=True)
class _Window:
    """The input is indexed by `width * stride + tap * dilation` along `axis`."""

    fold: Fold
    axis: int
    width: int
    tap: int
    stride: int
    dilation: int


def _match(op: Operation) -> _Window | Declined:
    maps, (*inputs, acc), (*body, end) = linalg.indexing_maps(op), linalg.body_arguments(op), op.body.ops
    fold = match_fold(end.operands[0], acc, inputs)
    if fold is None or len(end.operands) != 1 or not all(inner.is_pure for inner in body):
        return Declined("its indices are not plain loops, and its body is not that of a convolution or pooling")
    fold = Fold(fold.kind, tuple(sorted(fold.factors, key=lambda factor: maps[factor.position].positions is not None)))
    image, *others = (maps[factor.position] for factor in fold.factors)
    sliding = [axis for axis, result in enumerate(image.results) if result.dim is None]
    if len(sliding) != 1 or any(map_.positions is None for map_ in (*others, maps[-1])):
        return Declined("it has no window of one dimension: tile the others by 1 and drop them first")
    result, written = image.results[sliding[0]], maps[-1].positions or ()
    terms = sorted(((atom.position, factor) for atom, factor in result.terms), key=lambda term: term[0] not in written)
    if (
        not result.is_linear
        or result.constant
        or [(loop in written, n > 0) for loop, n in terms] != [(True, True), (False, True)]
    ):
        return Declined(f"the index {result} is not width * stride + tap * dilation")
    (width, stride), (tap, dilation) = terms
    read = [loop for x in image.results for loop in x.dims()]
    weighed = {loop for map_ in others for loop in map_.positions or ()}
    summed = set(range(image.dims)) - {*written, tap}
    is_regular = len(set(read)) == len(read) and {*read, *weighed} == set(range(image.dims)) and width not in weighed
    if not is_regular or (others and tap not in weighed) or not summed <= weighed & set(read):
        return Declined("its loops are not those of a convolution or pooling")
    return _Window(fold, sliding[0], width, tap, stride, dilation)


def vectorize_window(op: Operation, sizes: Sequence[Dimension], flatten: bool) -> Declined | None:
    window = _match(op)
    if isinstance(window, Declined):
        return window
    if sizes[window.tap] != (linalg.loop_sizes(op)[window.tap], False) or sizes[window.width][1]:
        return Declined("the taps of a window cannot be masked, nor can it slide along a scalable dimension")
    if flatten and any(scalable for _, scalable in sizes):
        return Declined("a scalable dimension cannot be flattened")
    _Convolution(op, window, Space(op, sizes), flatten).build()
    return None


class _Convolution:
    """Computes with the loops in the order: one batch loop, the width, other batch loops, channels, the rest."""

    def __init__(self, op: Operation, window: _Window, space: Space, flatten: bool) -> None:
        self.op, self.window, self.space, self.b = op, window, space, space.b
        maps = linalg.indexing_maps(op)
        read, *weights = ([x.dim for x in maps[f.position].results if x.dim is not None] for f in window.fold.factors)
        weighed, written = weights[0] if weights else [], maps[-1].positions or ()
        batch = [loop for loop in read if loop not in weighed]
        channels = [loop for loop in read if loop in weighed and loop in written]
        self.summed = [loop for loop in read if loop not in written]
        features = [loop for loop in written if loop in weighed and loop not in read]
        self.width_axis = len(batch[:1])
        leading = [*batch[:1], window.width, *batch[1:], *channels]
        self.image_loops, self.output_loops = [*leading, *self.summed], [*leading, *features]
        self.filter_loops = [*channels, *self.summed, *features]
        self.flatten = flatten and bool(channels) and not self.summed and not features

    def _image_map(self) -> tuple[AffineMap, list[int]]:
        """The sliding index counts as one more loop, as long as all the windows together."""
        window, space = self.window, self.space
        results = list(linalg.indexing_maps(self.op)[window.fold.factors[0].position].results)
        span = results[window.axis].substitute([affine.dim(loop) - 1 for loop in range(len(space.sizes))]) + 1
        loop = space.add_loop(apply(self.b, span, space.extents), (span.evaluate([n for n, _ in space.sizes]), False))
        results[window.axis] = affine.dim(loop)
        return AffineMap(loop + 1, tuple(results)), [loop if x == window.width else x for x in self.image_loops]

    def _read_operands(self) -> list[Value]:
        """The image, the filter if there is one, and the output: each read as it is stored, then put in order."""
        maps, (image, *filters) = linalg.indexing_maps(self.op), self.window.fold.factors
        wanted = [
            (image.position, *self._image_map()),
            *((each.position, maps[each.position], [self.window.tap, *self.filter_loops]) for each in filters),
            (-1, maps[-1], self.output_loops),
        ]
        stored = [map_.positions or () for _, map_, _ in wanted]
        reads = [self.space.read(self.op.operands[n], map_, map_.positions or ()) for n, map_, _ in wanted]
        rows = zip(reads, stored, wanted, strict=True)
        return [vector.transpose(self.b, read, list(map(order.index, loops))) for read, order, (*_, loops) in rows]

    def _offsets(self, value: Value, start: int) -> list[int]:
        return [start if axis == self.width_axis else 0 for axis in range(value.type.rank)]

    def _slice(self, value: Value, start: int, count: int) -> Value:
        sizes = [count if axis == self.width_axis else size for axis, size in enumerate(value.shape)]
        return vector.extract_slice(self.b, value, self._offsets(value, start), sizes)

    def build(self) -> None:
        b, window, maps = self.b, self.window, linalg.indexing_maps(self.op)
        width, taps = self.space.sizes[window.width][0], range(self.space.sizes[window.tap][0])
        image, *filters, output = self._read_operands()
        step = width if window.stride == 1 else 1
        starts = range(0, width, step)
        windows = [[self._slice(image, w * window.stride + k * window.dilation, step) for w in starts] for k in taps]
        weights = [[vector.extract(b, whole, [k]) for whole in filters] for k in taps]
        sums = [self._slice(output, w, step) for w in starts]
        for row, weight in zip(windows, weights, strict=True):
            sums = [self._accumulate([part, *weight], acc) for part, acc in zip(row, sums, strict=True)]
        for w, part in zip(starts, sums, strict=True):
            output = vector.insert_slice(b, part, output, self._offsets(output, w))
        stored = maps[-1].positions or ()
        output = vector.transpose(b, output, [self.output_loops.index(loop) for loop in stored])
        self.op.replace(self.space.write(output, self.op.operands[-1], maps[-1], stored))

    def _accumulate(self, factors: list[Value], acc: Value) -> Value:
        b, fold, type_ = self.b, self.window.fold, acc.type
        if self.flatten:
            shape = (*acc.shape[: self.width_axis], math.prod(acc.shape[self.width_axis :]))
            factors[0], acc = (vector.shape_cast(b, x, x.type.with_shape(shape)) for x in (factors[0], acc))
        image, *weights = (factor.cast(b, value) for factor, value in zip(fold.factors, factors, strict=True))
        if not weights:
            return b.value(combiner(fold.kind, type_), [image, acc])
        (weight,) = weights
        if self.summed:
            return self._contract(self._inside(image, self.image_loops), self._inside(weight, self.filter_loops), acc)
        if acc.type.rank == 1 and not self.filter_loops:
            return b.value("vector.outerproduct", [image, weight, acc])
        if self.flatten:
            weight = vector.shape_cast(b, weight, weight.type.with_shape([weight.type.size]))
            mask = tuple(lane % weight.type.size for lane in range(acc.shape[-1]))
            weight = b.value("vector.shuffle", [weight, weight], mask=mask)
        image, weight = self._for_each_feature(image), vector.broadcast(b, weight, acc.type)
        if type_.is_float:
            return vector.shape_cast(b, b.value("vector.fma", [image, weight, acc]), type_)
        return vector.shape_cast(b, b.value("arith.addi", [b.value("arith.muli", [image, weight]), acc]), type_)

    def _for_each_feature(self, image: Value) -> Value:
        """With a channel multiplier, the image is repeated along the output's last dimensions."""
        features = self.output_loops[len(self.image_loops) :]
        sizes = [*(self.space.sizes[loop] for loop in features), *vector.dimensions(image.type)]
        repeated = vector.broadcast(self.b, image, vector.vector_of(sizes, image.type.element))
        return vector.transpose(self.b, repeated, [*range(len(features), len(sizes)), *range(len(features))])

    def _inside(self, factor: Value, loops: Sequence[int]) -> Value:
        """Zero in the lanes beyond the end of a summed loop, where a function such as exp has changed the padding."""
        if (mask := self.space.mask(self.summed)) is None:
            return factor
        order = [*(loop for loop in loops if loop not in self.summed), *self.summed]
        sizes = dict(zip(loops, vector.dimensions(factor.type), strict=True))
        spread = vector.broadcast(self.b, mask, vector.vector_of((sizes[loop] for loop in order), mask.type.element))
        turned = vector.transpose(self.b, spread, list(map(order.index, loops)))
        return self.b.value("arith.select", [turned, factor, self.b.constant(0, factor.type)])

    def _contract(self, image: Value, weight: Value, acc: Value) -> Value:
        loops = [*self.output_loops, *self.summed]
        maps = tuple(
            AffineMap.select(len(loops), map(loops.index, used))
            for used in (self.image_loops, self.filter_loops, self.output_loops)
        )
        iterators = ("parallel",) * len(self.output_loops) + ("reduction",) * len(self.summed)
        return self.b.value("vector.contract", [image, weight, acc], indexing_maps=maps, iterator_types=iterators)
