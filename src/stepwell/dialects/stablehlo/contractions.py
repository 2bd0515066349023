"""Matrix products and convolutions."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from stepwell.dialects.constraints import shapes_agree, sizes_agree
from stepwell.dialects.declarations import with_attributes, with_syntax
from stepwell.dialects.stablehlo import attributes as a
from stepwell.dialects.stablehlo import expect
from stepwell.dialects.stablehlo.constraints import kind_of, require
from stepwell.dialects.stablehlo.declare import declare, infers
from stepwell.dialects.stablehlo.windows import require_window, window
from stepwell.ir import DYNAMIC, Operation, Type, kinds
from stepwell.ir.types import FLOATS, QuantizedType

_EINSUM = re.compile(r"[A-Za-z,]*(->[A-Za-z]*)?")


def free_dimensions(rank: int, batching: Sequence[int], contracting: Sequence[int]) -> tuple[int, ...]:
    """The axes of a dot_general's operand that pass to the result without being batched."""
    return tuple(axis for axis in range(rank) if axis not in batching and axis not in contracting)


def _require_precisions(op: Operation, label: str) -> None:
    given = op["precision_config"] or ()
    require(op, label, len(given) <= 2, "at most 2 items in precision_config", len(given))


def dot_shape(op: Operation, d: a.DotDimensions) -> list[int]:
    """Check a dot_general's dimension numbers, and return its result's shape."""
    lhs, rhs = op.operands[0].shape, op.operands[1].shape
    left, right = (
        (d.lhs_batching_dimensions, d.lhs_contracting_dimensions),
        (d.rhs_batching_dimensions, d.rhs_contracting_dimensions),
    )
    expect.unique(op, "C3", "the batching and contracting axes of lhs", left[0] + left[1])
    expect.unique(op, "C4", "the batching and contracting axes of rhs", right[0] + right[1])
    for i, role in enumerate(("batching", "contracting")):
        expect.length(op, f"C{1 + i}", f"rhs_{role}_dimensions", right[i], len(left[i]))
        expect.in_range(op, f"C{5 + i}", f"lhs_{role}_dimensions", left[i], len(lhs))
        expect.in_range(op, f"C{7 + i}", f"rhs_{role}_dimensions", right[i], len(rhs))
        wanted, found = [lhs[axis] for axis in left[i]], tuple(rhs[axis] for axis in right[i])
        require(op, f"C{9 + i}", shapes_agree(wanted, found), f"the {role} sizes {wanted} in rhs", found)
    _require_precisions(op, "C11")
    return [
        *(max(lhs[i], rhs[j]) for i, j in zip(left[0], right[0], strict=True)),
        *(lhs[axis] for axis in free_dimensions(len(lhs), *left)),
        *(rhs[axis] for axis in free_dimensions(len(rhs), *right)),
    ]


def _verify_dot_general(op: Operation) -> None:
    _require_quantized_together(op, "C14")
    if op["algorithm"] is not None:
        others = [each for each in op["precision_config"] or () if each != "DEFAULT"]
        require(op, "C21", not others, "the DEFAULT precision beside an algorithm", ", ".join(others))


class Algorithm(NamedTuple):
    """What a dot's `algorithm` asks for."""

    operands: tuple[Type, Type]
    """What each is rounded to. An algorithm that splits its operands into parts is met by not rounding them."""
    accumulation: Type


def algorithm_of(op: Operation) -> Algorithm | None:
    given = op.attributes.get("algorithm")
    if given is None or not all(x.type.is_float for x in (*op.operands, op.result)):
        return None
    fields = dict(re.findall(r"(\w+) ?= ?(\w+)", given.body))
    left, right = (
        FLOATS.get(fields.get(f"{side}_precision_type", ""), x.type.element)
        if fields.get(f"{side}_component_count") == "1"
        else x.type.element
        for side, x in zip(("lhs", "rhs"), op.operands, strict=True)
    )
    return Algorithm((left, right), FLOATS.get(fields.get("accumulation_type", ""), op.result.type.element))


def _require_quantized_together(op: Operation, label: str) -> None:
    """Nothing is quantized, or everything, or the weights alone."""
    lhs, rhs, result = (kind_of(value.type) == "q" for value in (*op.operands[:2], op.result))
    require(op, label, lhs <= rhs and result == lhs, "a quantized lhs to go with a quantized rhs and result")


def einsum_labels(op: Operation) -> tuple[list[str], str]:
    """The letters of each operand's axes, and of the result's."""
    config = op["einsum_config"].replace(" ", "")
    require(op, "", _EINSUM.fullmatch(config), "a configuration such as 'ab,bc->ac'", repr(config))
    inputs, arrow, output = config.partition("->")
    if not arrow:
        output = "".join(sorted(letter for letter in inputs if letter != "," and inputs.count(letter) == 1))
    return inputs.split(","), output


def _einsum(op: Operation) -> list[Type]:
    inputs, output = einsum_labels(op)
    expect.length(op, "", "the configuration's inputs", inputs, len(op.operands))
    sizes: dict[str, int] = {}
    for letters, operand in zip(inputs, op.operands, strict=True):
        require(op, "", len(letters) == operand.type.rank, f"a letter for each axis of {operand.type}", repr(letters))
        for letter, size in zip(letters, operand.shape, strict=True):
            known = sizes.get(letter, DYNAMIC)
            require(op, "", sizes_agree(known, size), f"the size {known} for '{letter}'", size)
            sizes[letter] = max(known, size)
    is_valid = len(set(output)) == len(output) and set(output) <= set(sizes)
    require(op, "", is_valid, "distinct letters of the inputs for the result", repr(output))
    return [op.operands[0].type.with_shape(sizes[letter] for letter in output)]


def _require_layouts(op: Operation, d: a.ConvDimensions, rank: int) -> None:
    orders = {"input": (12, d.input_order), "kernel": (17, d.kernel_order), "output": (19, d.output_order)}
    for name, (number, order) in orders.items():
        expect.length(op, f"C{number}", f"the {name}'s layout", order, rank)
        expect.unique(op, f"C{number + 1}", f"the {name}'s layout", order)
        expect.in_range(op, f"C{number + 1}", f"the {name}'s layout", order, rank)


def _require_groups(op: Operation, batch: int, features: int, inputs: int, outputs: int) -> None:
    feature_groups, batch_groups = op["feature_group_count"], op["batch_group_count"]
    require(op, "C21", feature_groups > 0, "a positive feature_group_count", feature_groups)
    require(op, "C22", batch_groups > 0, "a positive batch_group_count", batch_groups)
    require(op, "C23", 1 in (feature_groups, batch_groups), "feature groups or batch groups, not both")
    for label, what, size, groups in (
        ("C10", "the batch", batch, batch_groups),
        ("C11", "the input's features", features, feature_groups),
        ("C15", "the kernel's output features", outputs, batch_groups),
        ("C16", "the kernel's output features", outputs, feature_groups),
    ):
        require(op, label, size == DYNAMIC or size % groups == 0, f"{what} to divide into {groups} groups", size)
    each = DYNAMIC if features == DYNAMIC else features // feature_groups
    require(op, "C14", sizes_agree(each, inputs), f"a kernel of {each} input features", inputs)


def _verify_convolution(op: Operation) -> None:
    _require_quantized_together(op, "C28")
    lhs, rhs = (operand.type.element for operand in op.operands[:2])
    if not isinstance(rhs, QuantizedType):
        if not (lhs.is_float and rhs.is_float and lhs.width == rhs.width == 8):  # The f8 types may be mixed.
            expect.same_elements(op, "C27", op.operands[:2])
        return
    axis = op["dimension_numbers"].kernel_output_feature_dimension
    require(op, "C29", rhs.axis in (None, axis), f"a kernel quantized along its axis {axis}", rhs.axis)
    if not isinstance(lhs, QuantizedType):
        require(op, "C34", lhs is rhs.expressed, f"an input of {rhs.expressed}", lhs)


_CONVOLUTION = {
    "dimension_numbers": a.CONVOLUTION,
    "window_strides": a.AXES.optional(),
    "lhs_dilation": a.AXES.optional(),
    "rhs_dilation": a.AXES.optional(),
    "window_reversal": a.REVERSAL.optional(),
    "feature_group_count": kinds.I64,
    "batch_group_count": kinds.I64,
    "precision_config": a.PRECISIONS,
}


@infers("dot_general", "lhs rhs", result="C12", any_element=True, verify=_verify_dot_general)
@with_attributes(dot_dimension_numbers=a.DOT, precision_config=a.PRECISIONS, algorithm=a.ALGORITHM)
@with_syntax(
    "$lhs, $rhs, &dot_dimensions(dot_dimension_numbers){?, precision = $precision_config?}"
    "{?, algorithm = $algorithm?} attr-dict : signature"
)
def _dot_general(op: Operation) -> list[Type]:
    return [op.operands[0].type.with_shape(dot_shape(op, op["dot_dimension_numbers"]))]


@infers("dot", "lhs rhs", any_element=True)
@with_attributes(precision_config=a.PRECISIONS)
@with_syntax("$lhs, $rhs{?, precision = $precision_config?} attr-dict : signature")
def _dot(op: Operation) -> list[Type]:
    for operand in op.operands:
        require(op, "", operand.type.rank in (1, 2), "vectors or matrices", operand.type)
    lhs, rhs = op.operands
    require(op, "", sizes_agree(lhs.shape[-1], rhs.shape[0]), f"{lhs.shape[-1]} rows in rhs", rhs.type)
    _require_precisions(op, "")
    return [lhs.type.with_shape((*lhs.shape[:-1], *rhs.shape[1:]))]


for _name, _operands in (("einsum", "lhs rhs"), ("unary_einsum", "operand")):
    declare(
        _name,
        _operands,
        attributes={"einsum_config": kinds.STRING},
        infer=_einsum,
        any_element=True,
        syntax="$operands, config = $einsum_config attr-dict : signature",
    )


@infers("convolution", "lhs rhs", result="C25, C26", any_element=True, verify=_verify_convolution)
@with_attributes(**_CONVOLUTION, padding=a.PAIRS.optional())
@with_syntax(
    "~($operands) dim_numbers = $dimension_numbers, window = "
    "&window(window_strides, padding, lhs_dilation, rhs_dilation, window_reversal) attr-dict : signature"
)
@infers("dynamic_conv", "lhs rhs padding", result="C25, C26", any_element=True, verify=_verify_convolution)
@with_attributes(**_CONVOLUTION)
def _convolution(op: Operation) -> list[Type]:
    lhs, rhs = op.operands[:2]
    d: a.ConvDimensions = op["dimension_numbers"]
    rank = lhs.type.rank
    require(op, "C1", rhs.type.rank == rank, f"a kernel of rank {rank}", rhs.type)
    _require_layouts(op, d, rank)
    is_dynamic = op.name == "stablehlo.dynamic_conv"
    strides = op["window_strides"]
    # Older versions of JAX give a dynamic_conv spare strides, which upstream accepts.
    sliding = len(strides) if is_dynamic and strides and len(strides) > rank - 2 else rank - 2
    require_window(op, sliding, window_strides=2)
    require_window(op, rank - 2, padding=4, lhs_dilation=5, rhs_dilation=7, window_reversal=9)
    batch, *spatial, features = (lhs.shape[axis] for axis in d.input_order)
    inputs, outputs = (rhs.shape[axis] for axis in d.kernel_order[-2:])
    _require_groups(op, batch, features, inputs, outputs)
    _require_precisions(op, "C24")
    if is_dynamic:
        padding = op.operands[2].type
        require(op, "C4", padding.shape == (rank - 2, 2) and padding.is_integer, f"{rank - 2}x2 paddings", padding)
        spatial = [DYNAMIC] * len(spatial)
    sizes = batch if batch == DYNAMIC else batch // op["batch_group_count"], *window(op).positions(spatial), outputs
    return [lhs.type.with_shape(size for _, size in sorted(zip(d.output_order, sizes, strict=True)))]
