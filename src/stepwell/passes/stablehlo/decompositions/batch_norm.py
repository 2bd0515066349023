"""Batch normalisation. Narrow floats are normalised in f32."""

from __future__ import annotations

import math

from stepwell.builders.arrays import Array, apply, constant
from stepwell.ir import Operation
from stepwell.ir.types import f32
from stepwell.passes.stablehlo.decompositions import decomposition


class _Features:
    """Moves between an array and its statistics for each feature."""

    def __init__(self, op: Operation) -> None:
        self.op, self.axis, self.shape = op, op["feature_index"], op.operands[0].shape

    def spread(self, statistic: Array) -> Array:
        return statistic.broadcast(self.shape, [self.axis])

    def sum(self, x: Array) -> Array:
        return x.sum(*(axis for axis in range(x.rank) if axis != self.axis))

    def mean(self, x: Array) -> Array:
        return self.sum(x) / constant(x.b, math.prod(self.shape[: self.axis] + self.shape[self.axis + 1 :]), x.element)

    def inverse_deviation(self, variance: Array) -> Array:
        return apply("rsqrt", variance + float(self.op["epsilon"]))

    def normalized(self, centred: Array, variance: Array, scale: Array, offset: Array) -> Array:
        """The two factors stay apart, as their product could overflow where the result does not."""
        return centred * self.spread(self.inverse_deviation(variance)) * self.spread(scale) + self.spread(offset)

    def results(self, *arrays: Array) -> list[Array]:
        return [x.astype(result.type.element) for x, result in zip(arrays, self.op.results, strict=True)]


def _widened(arrays: tuple[Array, ...]) -> list[Array]:
    return [x.astype(f32) if x.element.width < 32 else x for x in arrays]


@decomposition("stablehlo.batch_norm_inference")
def batch_norm_inference(op: Operation, *operands: Array) -> list[Array]:
    (x, scale, offset, mean, variance), f = _widened(operands), _Features(op)
    return f.results(f.normalized(x - f.spread(mean), variance, scale, offset))


@decomposition("stablehlo.batch_norm_training")
def batch_norm_training(op: Operation, *operands: Array) -> list[Array]:
    (x, scale, offset), f = _widened(operands), _Features(op)
    mean = f.mean(x)
    centred = x - f.spread(mean)
    variance = f.mean(centred * centred)
    return f.results(f.normalized(centred, variance, scale, offset), mean, variance)


@decomposition("stablehlo.batch_norm_grad")
def batch_norm_grad(op: Operation, *operands: Array) -> list[Array]:
    (x, scale, mean, variance, gradient), f = _widened(operands), _Features(op)
    inverse = f.inverse_deviation(variance)
    normal = (x - f.spread(mean)) * f.spread(inverse)
    projected = gradient - f.spread(f.mean(gradient)) - normal * f.spread(f.mean(gradient * normal))
    return f.results(projected * f.spread(scale * inverse), f.sum(gradient * normal), f.sum(gradient))


REWRITES = [batch_norm_inference, batch_norm_training, batch_norm_grad]
