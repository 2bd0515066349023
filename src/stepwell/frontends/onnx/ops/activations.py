"""Activation functions. The recurrent and fused ops find them here by name."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator

from stepwell.builders.arrays import Array, apply, where
from stepwell.frontends.onnx.arrays import chlo, clip, exp, maximum, widened
from stepwell.frontends.onnx.rules import MICROSOFT, one_of, op, require


@op("Relu")
def relu(x: Array) -> Array:
    return maximum(x, 0)


@op("Sigmoid")
def sigmoid(x: Array) -> Array:
    return apply("logistic", x)


@op("Tanh")
def tanh(x: Array) -> Array:
    return apply("tanh", x)


@op("LeakyRelu")
def leaky_relu(x: Array, *, alpha: float = 0.01) -> Array:
    return where(x < 0, x * alpha, x)


@op("PRelu")
def parametric_relu(x: Array, slope: Array) -> Array:
    return where(x < 0, x * slope, x)


@op("ThresholdedRelu")
def thresholded_relu(x: Array, *, alpha: float = 1.0) -> Array:
    return where(x > alpha, x, 0)


@op("Elu")
def elu(x: Array, *, alpha: float = 1.0) -> Array:
    return where(x < 0, apply("exponential_minus_one", x) * alpha, x)


@op("HardSigmoid")
def hard_sigmoid(x: Array, *, alpha: float = 0.2, beta: float = 0.5) -> Array:
    return clip(x * alpha + beta, 0, 1)


@op("HardSwish")
def hard_swish(x: Array) -> Array:
    return x * hard_sigmoid(x, alpha=1 / 6)


@op("Softplus")
def softplus(x: Array) -> Array:
    return maximum(x, 0) + apply("log_plus_one", exp(-apply("abs", x)))


@op("Softsign")
def softsign(x: Array) -> Array:
    return x / (apply("abs", x) + 1)


@op("Gelu")
@op("Gelu", domain=MICROSOFT)
def gelu(x: Array, *, approximate: str = "none") -> Array:
    one_of("approximate", approximate, "none", "tanh")
    wide = widened(x)
    if approximate == "tanh":
        odd = tanh((wide + wide * wide * wide * 0.044715) * math.sqrt(2 / math.pi))
    else:
        odd = chlo("erf", wide * math.sqrt(0.5))
    return (wide * 0.5 * (odd + 1)).astype(x.element)


def _affine(x: Array, *, alpha: float = 1.0, beta: float = 0.0) -> Array:
    return x * alpha + beta


def _scaled_tanh(x: Array, *, alpha: float, beta: float) -> Array:
    return tanh(x * beta) * alpha


_BY_NAME: dict[str, tuple[Callable[..., Array], tuple[str, ...]]] = {
    "affine": (_affine, ("alpha", "beta")),
    "elu": (elu, ("alpha",)),
    "hardsigmoid": (hard_sigmoid, ("alpha", "beta")),
    "leakyrelu": (leaky_relu, ("alpha",)),
    "relu": (relu, ()),
    "scaledtanh": (_scaled_tanh, ("alpha", "beta")),
    "sigmoid": (sigmoid, ()),
    "softplus": (softplus, ()),
    "softsign": (softsign, ()),
    "tanh": (tanh, ()),
    "thresholdedrelu": (thresholded_relu, ("alpha",)),
}


def named(name: str, **supply: Iterator[float]) -> Callable[[Array], Array]:
    """An activation, which takes the next `alpha` and `beta` from the supply if it has such a parameter."""
    require(name.lower() in _BY_NAME, f"its activation {name!r} is not supported")
    function, parameters = _BY_NAME[name.lower()]
    return functools.partial(function, **{key: x for key in parameters for x in itertools.islice(supply[key], 1)})
