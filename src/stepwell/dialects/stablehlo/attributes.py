"""StableHLO's enumerations and dimension numbers, and how each is spelled."""

from __future__ import annotations

import dataclasses
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from stepwell.ir import Dense, DialectAttribute, TensorType, kinds
from stepwell.ir.definition import AttributeKind
from stepwell.ir.parser import Parser
from stepwell.ir.types import i64

Axes = tuple[int, ...]

MAX_TABLE_SIZE = 1 << 20
_COMMENT = re.compile(r"//[^\n]*")
_FIELD = re.compile(r"(\w+)\s*=\s*(?:\[([^\]]*)\]|(-?\d{1,18}))")
_ACCURACY = re.compile(
    r"(?:atol=([^,]+),)?(?:rtol=([^,]+),)?(?:ulps=(\d{1,18}),)?"
    r"mode=(?:#stablehlo\.result_accuracy_mode)?<(DEFAULT|HIGHEST|TOLERANCE)>"
)
_LAYOUTS = re.compile(r"\[([^\]]*)\]\s*x\s*\[([^\]]*)\]\s*->\s*\[([^\]]*)\]")


@dataclass(frozen=True)
class DotDimensions:
    lhs_batching_dimensions: Axes = ()
    rhs_batching_dimensions: Axes = ()
    lhs_contracting_dimensions: Axes = ()
    rhs_contracting_dimensions: Axes = ()


@dataclass(frozen=True)
class GatherDimensions:
    offset_dims: Axes = ()
    collapsed_slice_dims: Axes = ()
    operand_batching_dims: Axes = ()
    start_indices_batching_dims: Axes = ()
    start_index_map: Axes = ()
    index_vector_dim: int = 0


@dataclass(frozen=True)
class ScatterDimensions:
    update_window_dims: Axes = ()
    inserted_window_dims: Axes = ()
    input_batching_dims: Axes = ()
    scatter_indices_batching_dims: Axes = ()
    scatter_dims_to_operand_dims: Axes = ()
    index_vector_dim: int = 0


@dataclass(frozen=True)
class ConvDimensions:
    input_batch_dimension: int = 0
    input_feature_dimension: int = 0
    input_spatial_dimensions: Axes = ()
    kernel_input_feature_dimension: int = 0
    kernel_output_feature_dimension: int = 0
    kernel_spatial_dimensions: Axes = ()
    output_batch_dimension: int = 0
    output_feature_dimension: int = 0
    output_spatial_dimensions: Axes = ()

    @property
    def input_order(self) -> Axes:
        """The input's axes as batch, spatial, feature."""
        return self.input_batch_dimension, *self.input_spatial_dimensions, self.input_feature_dimension

    @property
    def kernel_order(self) -> Axes:
        """The kernel's axes as spatial, input, output."""
        return (
            *self.kernel_spatial_dimensions,
            self.kernel_input_feature_dimension,
            self.kernel_output_feature_dimension,
        )

    @property
    def output_order(self) -> Axes:
        """The output's axes as batch, spatial, feature."""
        return self.output_batch_dimension, *self.output_spatial_dimensions, self.output_feature_dimension


@dataclass(frozen=True)
class ChannelHandle:
    handle: int = 0
    type: int = 0


@dataclass(frozen=True)
class OperandAlias:
    """A result of a custom call that starts as a copy of an operand. Several results count as one tuple."""

    output_tuple_indices: Axes = ()
    operand_index: int = 0
    operand_tuple_indices: Axes = ()


@dataclass(frozen=True)
class ResultAccuracy:
    """With the mode TOLERANCE: `|error| <= max(atol, |exact| * max(rtol, ulps * epsilon))`."""

    atol: float = 0.0
    rtol: float = 0.0
    ulps: int = 0
    mode: str = "DEFAULT"


def enumeration(name: str, cases: str, dialect: str = "stablehlo") -> AttributeKind:
    return kinds.enumeration(cases, lambda case: DialectAttribute(dialect, f"{name} {case}"))


def body_of(value: Any, name: str) -> str:
    if not isinstance(value, DialectAttribute) or value.name != name or value.body is None:
        raise TypeError(value)
    return _COMMENT.sub("", value.body).strip()


def _from_fields(class_: type, text: str) -> Any:
    if _FIELD.sub("", text).replace(",", "").strip():
        raise ValueError(text)
    fields: dict[str, Any] = {
        name: int(number) if number else tuple(int(item) for item in items.split(",") if item.strip())
        for name, items, number in _FIELD.findall(text)
    }
    made = class_(**fields)
    if any(type(getattr(made, field.name)) is not type(field.default) for field in dataclasses.fields(class_)):
        raise TypeError(text)
    return made


def structure(name: str, class_: type, keep_defaults: bool = False) -> AttributeKind:
    """A dataclass of integers and lists of them, spelled `#name<field = 1, other = [2, 3]>`."""

    def encode(value: Any) -> DialectAttribute:
        fields = ((field.name, getattr(value, field.name)) for field in dataclasses.fields(value))
        texts = (f"{key} = {list(v) if isinstance(v, tuple) else v}" for key, v in fields if v or keep_defaults)
        return DialectAttribute(name, ", ".join(texts))

    return AttributeKind(f"a #{name}<...>", lambda value: _from_fields(class_, body_of(value, name)), encode)


def _from_layouts(text: str) -> ConvDimensions:
    """`[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]`"""
    if text.startswith("raw"):
        raw: ConvDimensions = _from_fields(ConvDimensions, text.removeprefix("raw"))
        return raw
    found = _LAYOUTS.fullmatch(text)
    if found is None:
        raise ValueError(text)
    fields: list[Any] = []
    for layout, letters in zip(found.groups(), ("bf", "io", "bf"), strict=True):
        labels = [label.strip() for label in layout.split(",")]
        fields += [*map(labels.index, letters), tuple(labels.index(str(i)) for i in range(len(labels) - 2))]
    return ConvDimensions(*fields)


def _layouts_text(dimensions: ConvDimensions) -> str:
    def layout(order: Axes, labels: list[Any]) -> str:
        return f"[{', '.join(str(labels[i]) for i in sorted(range(len(order)), key=order.__getitem__))}]"

    input_, kernel, output = dimensions.input_order, dimensions.kernel_order, dimensions.output_order
    return (
        f"{layout(input_, ['b', *range(len(input_) - 2), 'f'])}x{layout(kernel, [*range(len(kernel) - 2), 'i', 'o'])}"
        f"->{layout(output, ['b', *range(len(output) - 2), 'f'])}"
    )


def _parse_layouts(parser: Parser) -> ConvDimensions:
    start = parser.position
    try:
        return _from_layouts(parser.require(_LAYOUTS, "layouts such as [b, 0, f]x[0, i, o]->[b, 0, f]")[0])
    except ValueError:
        raise parser.error("each layout names its two letters, and numbers its other axes from 0", start) from None


def _table(description: str, columns: int | None) -> AttributeKind:
    """A matrix of integers, held as a tuple of rows."""

    def decode(value: Any) -> tuple[Axes, ...]:
        type_ = kinds.instance_of(Dense)(value).type
        if type_.size == 0:
            return ()
        if not type_.is_integer or type_.rank != 2 or type_.size > MAX_TABLE_SIZE:
            raise ValueError(value)
        if columns not in (None, type_.shape[1]):
            raise ValueError(value)
        return tuple(tuple(map(int, row)) for row in value.array.tolist())

    def encode(rows: tuple[Axes, ...]) -> Dense:
        shape = len(rows), columns or (len(rows[0]) if rows else 0)
        return Dense(TensorType(shape, i64), np.array(rows, np.int64).reshape(shape))

    def parse(parser: Parser) -> tuple[Axes, ...]:
        start = parser.position
        rows = tuple(parser.list_of(lambda: tuple(parser.list_of(parser.integer))))
        if any(len(row) != columns for row in rows):
            raise parser.error(f"expected {description}", start)
        return rows

    return AttributeKind(description, decode, encode, parse, lambda rows: str([list(row) for row in rows]))


def precisions(dialect: str = "stablehlo") -> AttributeKind:
    each = enumeration("precision", "DEFAULT HIGH HIGHEST", dialect)
    listed = kinds.tuple_of(each).optional()
    return listed._replace(
        parse=lambda p: tuple(p.list_of(lambda: p.one_of(("DEFAULT", "HIGH", "HIGHEST")))),
        show=lambda words: f"[{', '.join(words)}]",
    )


def _algorithm(text: str) -> DialectAttribute:
    return DialectAttribute("stablehlo.dot_algorithm", " ".join(text.split()))


def _decode_accuracy(value: Any) -> ResultAccuracy:
    found = _ACCURACY.fullmatch("".join(body_of(value, "stablehlo.result_accuracy").split()))
    if found is None:
        raise ValueError(value)
    atol, rtol = (_double(text or "0") for text in found.group(1, 2))
    accuracy = ResultAccuracy(atol, rtol, int(found[3] or 0), found[4])
    if not (0 <= atol < np.inf and 0 <= rtol < np.inf) or (
        accuracy.mode != "TOLERANCE" and (atol or rtol or accuracy.ulps)
    ):
        raise ValueError(value)
    return accuracy


def _double(text: str) -> float:
    """MLIR prints the bits of a float that has no short decimal form."""
    return float(np.frombuffer(bytes.fromhex(text[2:].zfill(16)), ">f8")[0] if text.startswith("0x") else text)


def _show_double(x: float) -> str:
    return f"{x:e}" if float(f"{x:e}") == x else f"{x:.16e}"


def _encode_accuracy(accuracy: ResultAccuracy) -> DialectAttribute:
    fields = [f"{name} = {_show_double(x)}" for name in ("atol", "rtol") if (x := getattr(accuracy, name))]
    fields += [f"ulps = {accuracy.ulps}"] if accuracy.ulps else []
    mode = f"mode = #stablehlo.result_accuracy_mode<{accuracy.mode}>"
    return DialectAttribute("stablehlo.result_accuracy", ", ".join([*fields, mode]))


def comparison(dialect: str) -> dict[str, AttributeKind]:
    return {
        "comparison_direction": enumeration("comparison_direction", "EQ NE GE GT LE LT", dialect),
        "compare_type": enumeration("comparison_type", "NOTYPE FLOAT TOTALORDER SIGNED UNSIGNED", dialect).optional(),
    }


AXES = kinds.I64_ARRAY
PAIRS = _table("a list of pairs of integers", 2)
GROUPS = _table("a matrix of integers", None)
PRECISIONS = precisions()
CHANNEL = structure("stablehlo.channel_handle", ChannelHandle, keep_defaults=True)
OPERAND_ALIAS = structure("stablehlo.output_operand_alias", OperandAlias, keep_defaults=True)
DOT = structure("stablehlo.dot", DotDimensions)
GATHER = structure("stablehlo.gather", GatherDimensions)
SCATTER = structure("stablehlo.scatter", ScatterDimensions)
CONVOLUTION = AttributeKind(
    "a #stablehlo.conv<...>",
    lambda value: _from_layouts(body_of(value, "stablehlo.conv")),
    lambda value: DialectAttribute("stablehlo.conv", _layouts_text(value)),
    _parse_layouts,
    _layouts_text,
)
ACCURACY = AttributeKind(
    "a #stablehlo.result_accuracy<...> with a mode, and with tolerances of 0 or more only if that is TOLERANCE",
    _decode_accuracy,
    _encode_accuracy,
    default=None,
)
REVERSAL = kinds.BOOL_ARRAY._replace(parse=lambda p: tuple(p.list_of(p.boolean)), show=kinds.show_list)
ALGORITHM = AttributeKind(
    "a #stablehlo.dot_algorithm<...>",
    lambda value: _algorithm(body_of(value, "stablehlo.dot_algorithm")),
    parse=lambda p: _algorithm(p.bracketed_text()),
    show=lambda value: f"<{value.body}>",
    default=None,
)
