"""The arithmetic on shapes that exporters leave in a graph, done at import on arrays of ints and symbolic sizes.

Only short tensors of integers and booleans are folded. A fold that returns None leaves the node to its rule.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwell import sizes
from stepwell.frontends.onnx import shapes, tensors
from stepwell.frontends.onnx.values import Known, Tensor
from stepwell.ir import Type
from stepwell.ir.types import i1, i32, i64, wrap_integer

MOST_ELEMENTS = 64
_ELEMENTS = (i1, i32, i64)

Objects = NDArray[Any]


def _is_short(shape: Sequence[Any]) -> bool:
    return all(isinstance(size, int) for size in shape) and math.prod(shape) <= MOST_ELEMENTS


def _each(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *arrays: functools.reduce(np.frompyfunc(function, 2, 1), arrays)


def _truncated(x: Any, y: Any) -> Any:
    return x // y if (x >= 0) == (y > 0) else -(-x // y)


def _are_divisors(y: Objects) -> bool:
    """A symbolic size divides only if it is positive."""
    return all(n > 0 if sizes.is_symbolic(n) else n != 0 for n in y.flat)


def _divide(x: Objects, y: Objects) -> Any:
    return _each(_truncated)(x, y) if _are_divisors(y) else None


def _mod(x: Objects, y: Objects, fmod: int = 0) -> Any:
    if not _are_divisors(y):
        return None
    return x - _divide(x, y) * y if fmod else _each(operator.mod)(x, y)


def _slice(x: Objects, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    for axis, start, count, step in shapes.slices(x.shape, starts, ends, axes, steps):
        x = x.take(np.array([start + i * step for i in range(count)], int), axis)
    return x


def _expand(x: Objects, shape: Objects) -> Any:
    wide = shapes.broadcast(x.shape, list(shape))
    return np.broadcast_to(x, wide) if _is_short(wide) else None


def _fill(shape: Objects, value: Known | None = None) -> Any:
    if value is None or value.element not in _ELEMENTS or not _is_short(list(shape)):
        return None
    return np.full(list(shape), value.data.item(), object)


def _product(x: Objects, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Any:
    if x.ndim != 1 or noop_with_empty_axes or (axes is not None and list(axes) not in ([0], [-1])):
        return None
    return [math.prod(x)] if keepdims else math.prod(x)


_FOLDS: dict[str, Callable[..., Any]] = {
    "Add": _each(operator.add),
    "Sub": _each(operator.sub),
    "Mul": _each(operator.mul),
    "Div": _divide,
    "Mod": _mod,
    "Min": _each(sizes.minimum),
    "Max": _each(sizes.maximum),
    "Neg": lambda x: 0 - x,
    "Abs": np.frompyfunc(abs, 1, 1),
    "Equal": _each(shapes.is_equal),
    "Less": _each(operator.lt),
    "LessOrEqual": _each(operator.le),
    "Greater": _each(operator.gt),
    "GreaterOrEqual": _each(operator.ge),
    "And": _each(operator.and_),
    "Or": _each(operator.or_),
    "Not": lambda x: _each(operator.xor)(x, True),
    "Where": lambda condition, x, y: np.where(condition.astype(bool), x, y),
    "Cast": lambda x, **_: x,
    "Concat": lambda *arrays, axis: np.concatenate(arrays, axis),
    "Gather": lambda x, indices, axis=0: x.take(
        np.array([*map(operator.index, indices.flat)], int).reshape(indices.shape), axis
    ),
    "Slice": _slice,
    "Reshape": lambda x, shape, allowzero=0: x.reshape(shapes.reshaped(x.shape, list(shape), allowzero)),
    "Squeeze": lambda x, axes=None: x.reshape(shapes.squeezed(x.shape, None if axes is None else list(axes))),
    "Unsqueeze": lambda x, axes: x.reshape(shapes.unsqueezed(x.shape, np.ravel(axes).tolist())),
    "Transpose": lambda x, perm=None: x.transpose(perm),
    "Expand": _expand,
    "ConstantOfShape": _fill,
    "ReduceProd": _product,
}
_COMPARISONS = ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")
_SIGNED = ("Div", "Mod")
"""These need their operands' signs, which exporters take for granted. So symbols are narrowed to have them."""


def _element(name: str, inputs: Sequence[Known], attributes: Mapping[str, Any]) -> Type:
    if name == "Cast":
        return tensors.element_type(attributes.get("to", 0))
    if name == "ConstantOfShape" and "value" in attributes:
        value: Known = attributes["value"]
        return value.element
    return i1 if name in _COMPARISONS else inputs[name == "Where"].element


def fold(name: str, inputs: Sequence[Tensor | None], attributes: Mapping[str, Any]) -> Known | None:
    known = [x for x in inputs if isinstance(x, Known) and x.element in _ELEMENTS and _is_short(x.shape)]
    if name not in _FOLDS or not known or len(known) < sum(x is not None for x in inputs):
        return None
    element = _element(name, known, attributes)
    if element not in _ELEMENTS:
        return None

    def fitted(number: Any) -> Any:
        if element is i1:
            return not shapes.is_equal(number, 0)
        return wrap_integer(number, element) if isinstance(number, int) else number

    try:
        found = _FOLDS[name](*(x.data.astype(object) if isinstance(x, Known) else None for x in inputs), **attributes)
        return None if found is None else Known.sizes(np.frompyfunc(fitted, 1, 1)(np.array(found, object)), element)
    except sizes.Undecided:
        if name in _SIGNED:
            raise
        return None  # It is computed at run time, unless a shape turns out to need it.
