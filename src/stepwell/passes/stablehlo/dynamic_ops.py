"""Turns the ops that take sizes as operands into those that take them as attributes, once the sizes are constants."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

from stepwell.builders.arrays import Array
from stepwell.dialects.constraints import shapes_agree
from stepwell.dialects.stablehlo import calling, window
from stepwell.dialects.stablehlo.constraints import require
from stepwell.errors import ArgumentError
from stepwell.ir import DYNAMIC, Builder, Dense, Operation, TensorType, Type, Value
from stepwell.ir.attributes import attribute_key
from stepwell.ir.types import i64
from stepwell.passes.stablehlo.size_arithmetic import from_sizes, sizes_of

MakeStatic = Callable[[Operation, Builder], Sequence[Value] | None]

_PLACEHOLDER = re.compile(r"\{([0-9]{1,4})(?:[,:][^}]*)?\}")
_SHAPE_OPERANDS = "indices_of_shape_operands"


def _known(value: Value) -> Any:
    """A tensor of known sizes as a number, a tuple or a tuple of tuples. None for any other value."""
    if (found := sizes_of(value)) is None or found.ndim > 2:
        return None
    items = found.tolist()
    return tuple(map(tuple, items)) if found.ndim == 2 else tuple(items) if found.ndim else items


def _all_known(values: Sequence[Value]) -> list[Any] | None:
    known = [_known(value) for value in values]
    return None if None in known else known


def _shaped_by(op: Operation, result: Value, sizes: Value) -> Type | None:
    """The static type of a result whose shape an operand gives."""
    shape = _known(sizes)
    if shape is None:
        return result.type if result.type.is_static else None
    fits = isinstance(shape, tuple) and not any(isinstance(size, tuple) or size < 0 for size in shape)
    require(op, "", fits and shapes_agree(shape, result.shape), f"sizes that suit {result.type}", shape)
    return result.type.with_shape(shape)


def _with_static_shape(name: str, *attributes: str) -> MakeStatic:
    """For an op whose last operand is the shape of its result."""

    def make(op: Operation, b: Builder) -> list[Value] | None:
        type_ = _shaped_by(op, op.result, op.operands[-1])
        if type_ is None or not op.operands[0].type.is_static:
            return None
        return [b.value(name, op.operands[:-1], type_, **{each: op[each] for each in attributes})]

    return make


def _dynamic_pad(op: Operation, b: Builder) -> list[Value] | None:
    known = _all_known(op.operands[2:])
    if known is None:
        return None
    return [
        b.value("stablehlo.pad", op.operands[:2], **dict(zip(op.definition.operands.names[2:], known, strict=True)))
    ]


def _dynamic_gather(op: Operation, b: Builder) -> list[Value] | None:
    sizes = _known(op.operands[2])
    return None if sizes is None else [b.value("stablehlo.gather", op.operands[:2], slice_sizes=sizes, **op.attributes)]


def _dynamic_conv(op: Operation, b: Builder) -> list[Value] | None:
    padding = _known(op.operands[2])
    if padding is None:
        return None
    attributes = op.attributes | {"padding": padding, "window_strides": window(op).strides}
    made = b.value("stablehlo.convolution", op.operands[:2], **attributes)
    made.type = made.type.with_element(op.result.type.element)
    return [made]


def _computed_alike(a: Value, b: Value, depth: int = 4) -> bool:
    """Whether the same few ops make both from the same values."""
    x, y = a.owner, b.owner
    if a is b or not depth or x is None or y is None or x.regions or len(x.results) != 1 or not x.is_pure:
        return a is b
    summaries = [(op.name, op.result.type, len(op.operands), attribute_key(op.attributes)) for op in (x, y)]
    pairs = zip(x.operands, y.operands, strict=True)
    return summaries[0] == summaries[1] and all(_computed_alike(p, q, depth - 1) for p, q in pairs)


def _extents(op: Operation) -> Sequence[int] | None:
    """How far each limit of a real_dynamic_slice is from its start, which may itself be unknown."""
    start, limit, strides = op.operands[1:]
    sum_ = limit.made_by("stablehlo.add")
    for base, offset in (sum_.operands, sum_.operands[::-1]) if sum_ else ():
        if (extents := _known(offset)) is not None and _computed_alike(base, start):
            return list(extents)
    if not op.result.type.is_static:
        return None
    return [max((size - 1) * step + 1, 0) for size, step in zip(op.result.shape, _known(strides), strict=True)]


def _real_dynamic_slice(op: Operation, b: Builder) -> list[Value] | None:
    """JAX spells a dynamic_slice of symbolic size this way, so the start is clamped as that op's is."""
    x = op.operands[0]
    starts, limits, strides = map(_known, op.operands[1:])
    if strides is None:
        return None
    extents = _extents(op)
    if starts is None or limits is None:
        if extents is None:
            return None
        indices = [Array(b, op.operands[1])[axis].value for axis in range(x.type.rank)]
        x = b.value("stablehlo.dynamic_slice", [x, *indices], slice_sizes=tuple(extents))
        starts, limits = (0,) * len(extents), tuple(extents)
    elif x.type.is_static and all(step == 1 for step in strides):
        sizes = tuple(limit - start for start, limit in zip(starts, limits, strict=True))
        indices = [from_sizes(b, start, TensorType((), i64)) for start in starts]
        return [b.value("stablehlo.dynamic_slice", [x, *indices], slice_sizes=sizes)]
    return [b.value("stablehlo.slice", [x], start_indices=starts, limit_indices=limits, strides=strides)]


def _get_dimension_size(op: Operation, b: Builder) -> list[Value] | None:
    size = op.operands[0].shape[op["dimension"]]
    return None if size == DYNAMIC else [from_sizes(b, size, op.result.type)]


def _set_dimension_size(op: Operation, b: Builder) -> list[Value] | None:
    x, size = op.operands[0], _known(op.operands[1])
    if size is None or not x.type.is_static:
        return None
    limits = tuple(size if axis == op["dimension"] else whole for axis, whole in enumerate(x.shape))
    rank = len(limits)
    return [b.value("stablehlo.slice", [x], start_indices=(0,) * rank, limit_indices=limits, strides=(1,) * rank)]


def _rng(op: Operation, b: Builder) -> list[Value] | None:
    type_ = None if op.result.type.is_static else _shaped_by(op, op.result, op.operands[2])
    return None if type_ is None else [b.value(op.name, op.operands, type_, **op.attributes)]


def _require_counts(op: Operation, operands: int, results: int) -> None:
    is_right = (len(op.operands), len(op.results)) == (operands, results)
    require(op, "", is_right, f"{operands} operands and {results} results for @{op['call_target_name']}")


def _shape_assertion(op: Operation, b: Builder) -> list[Value] | None:
    """Its operands are a condition, and the numbers for the placeholders such as `{0}` in its message."""
    require(op, "", op.operands and not op.operands[0].shape and not op.results, "a scalar condition, and no results")
    holds, *numbers = map(_known, op.operands)

    def number(place: re.Match[str]) -> str:
        known = numbers[int(place[1])] if int(place[1]) < len(numbers) else None
        return "?" if known is None else str(known)

    message = _PLACEHOLDER.sub(number, str(op.attributes.get("error_message", "a shape assertion failed")))
    if holds is None:
        if any(each.made_by("stablehlo.get_dimension_size") for each in op.operands):
            return None
        b.op("cf.assert", [b.value("tensor.extract", op.operands[:1])], msg=message)
    elif not holds:
        raise ArgumentError(message)
    return []


def _dynamic_top_k(op: Operation, b: Builder) -> list[Value] | None:
    _require_counts(op, 2, 2)
    k = _known(op.operands[1])
    return b.op("chlo.top_k", op.operands[:1], k=k).results if isinstance(k, int) else None


def _dynamic_approx_top_k(op: Operation, b: Builder) -> list[Value] | None:
    _require_counts(op, 2 * len(op.results) + 1, len(op.results))
    k, config = _known(op.operands[-1]), op.attributes.get("mhlo.backend_config")
    if not isinstance(k, int) or not isinstance(config, dict):
        return None
    attributes: dict[str, Any] = op.attributes | {
        "call_target_name": "ApproxTopK",
        "mhlo.backend_config": config | {"top_k": k},
    }
    return b.op(op.name, op.operands[:-1], [result.type for result in op.results], **attributes).results


def _dynamic_reduce_window(op: Operation, b: Builder) -> list[Value] | None:
    names = ("window_dimensions", "window_strides", "base_dilations", "window_dilations", "padding")
    _require_counts(op, 2 * len(op.results) + len(names), len(op.results))
    reducers = [op.lookup(name, "func.func") for name in op["called_computations"]]
    known = _all_known(op.operands[-len(names) :])
    if known is None or len(reducers) != 1 or reducers[0] is None:
        return None
    body, attributes = calling(b, reducers[0]), dict(zip(names, known, strict=True))
    return b.op("stablehlo.reduce_window", op.operands[: -len(names)], regions=[body], **attributes).results


def _dynamic_rng_bit_generator(op: Operation, b: Builder) -> list[Value] | None:
    _require_counts(op, 2, 2)
    type_, algorithm = _shaped_by(op, op.results[1], op.operands[1]), op.attributes.get("rng_algorithm")
    if type_ is None:
        return None
    word = next((word for word in ("THREE_FRY", "PHILOX") if word in str(algorithm)), "DEFAULT")
    return b.op(
        "stablehlo.rng_bit_generator", op.operands[:1], [op.operands[0].type, type_], rng_algorithm=word
    ).results


def _without_shape_operands(op: Operation, b: Builder) -> list[Value] | None:
    """For a custom call that has, among its operands, the shape of each result."""
    listed = op.attributes[_SHAPE_OPERANDS]
    positions = listed.array.reshape(-1).tolist() if isinstance(listed, Dense) else []
    is_valid = len(positions) == len(op.results) and all(i in range(len(op.operands)) for i in positions)
    require(op, "", is_valid, f"an operand for each result in {_SHAPE_OPERANDS}")
    types = [_shaped_by(op, result, op.operands[i]) for result, i in zip(op.results, positions, strict=True)]
    if None in types:
        return None
    kept = [i for i in range(len(op.operands)) if i not in positions]
    attributes = {name: value for name, value in op.attributes.items() if name != _SHAPE_OPERANDS}
    if op["operand_layouts"] is not None:
        attributes["operand_layouts"] = tuple(op["operand_layouts"][i] for i in kept)
    return b.op(op.name, [op.operands[i] for i in kept], [type_ for type_ in types if type_], **attributes).results


_OPS: dict[str, MakeStatic] = {
    "stablehlo.dynamic_broadcast_in_dim": _with_static_shape("stablehlo.broadcast_in_dim", "broadcast_dimensions"),
    "stablehlo.dynamic_conv": _dynamic_conv,
    "stablehlo.dynamic_gather": _dynamic_gather,
    "stablehlo.dynamic_iota": _with_static_shape("stablehlo.iota", "iota_dimension"),
    "stablehlo.dynamic_pad": _dynamic_pad,
    "stablehlo.dynamic_reshape": _with_static_shape("stablehlo.reshape"),
    "stablehlo.get_dimension_size": _get_dimension_size,
    "stablehlo.real_dynamic_slice": _real_dynamic_slice,
    "stablehlo.set_dimension_size": _set_dimension_size,
}
_CALLS: dict[str, MakeStatic] = {
    "shape_assertion": _shape_assertion,
    "stablehlo.dynamic_approx_top_k": _dynamic_approx_top_k,
    "stablehlo.dynamic_reduce_window": _dynamic_reduce_window,
    "stablehlo.dynamic_rng_bit_generator": _dynamic_rng_bit_generator,
    "stablehlo.dynamic_top_k": _dynamic_top_k,
}


def static_form(op: Operation) -> MakeStatic | None:
    """For an op that takes or gives sizes as values, the function that replaces it once they are known."""
    if op.name == "stablehlo.custom_call":
        return _without_shape_operands if _SHAPE_OPERANDS in op.attributes else _CALLS.get(op["call_target_name"])
    return _rng if op.name == "stablehlo.rng" and not op.result.type.is_static else _OPS.get(op.name)
