"""Fourier transforms, linear algebra, batch normalisation and random numbers."""

from __future__ import annotations

from stepwell.dialects.constraints import shapes_agree, sizes_agree
from stepwell.dialects.declarations import with_attributes, with_syntax
from stepwell.dialects.stablehlo import expect
from stepwell.dialects.stablehlo.attributes import AXES, enumeration
from stepwell.dialects.stablehlo.constraints import real_part, require
from stepwell.dialects.stablehlo.declare import declare, infers, verifies
from stepwell.ir import Operation, TensorType, Type, Value, kinds
from stepwell.ir.types import ComplexType, f32, f64


def _require_square(op: Operation, matrices: Value) -> None:
    expect.of_kind(op, matrices, "fcq")
    require(op, "C2", matrices.type.rank >= 2, "matrices", matrices.type)
    require(op, "C3", sizes_agree(*matrices.shape[-2:]), "square matrices", matrices.type)


def _batch_norm(op: Operation) -> list[Type]:
    operand, *others = op.operands
    expect.of_kind(op, operand, "fq")
    features = operand.shape[expect.axis_of(op, "C1", "feature_index", operand.type.rank)]
    expect.same_elements(op, "C2", op.operands)
    is_gradient = op.name == "stablehlo.batch_norm_grad"
    if is_gradient:
        expect.common_shape(op, "C3", [operand, others.pop()], "an operand and a gradient")
    for number, vector in enumerate(others, 3):
        label = "C4, C5" if is_gradient else f"C{number}"
        require(op, label, shapes_agree(vector.shape, (features,)), f"vectors of {features} features", vector.type)
    return [operand.type, *[others[0].type] * (len(op.definition.results.names) - 1)]


@infers("fft", "operand", result="C2, C5")
@with_attributes(fft_type=enumeration("fft_type", "FFT IFFT RFFT IRFFT"), fft_length=AXES)
@with_syntax("$operand, type = $fft_type, length = $fft_length attr-dict : signature")
def _fft(op: Operation) -> list[Type]:
    type_, kind, lengths = op.operands[0].type, op["fft_type"], op["fft_length"]
    require(op, "C3", 1 <= len(lengths) <= 3 and min(lengths) >= 0, "1 to 3 lengths", lengths)
    require(op, "C1", len(lengths) <= type_.rank, f"an operand of rank {len(lengths)} or more", type_)
    part = real_part(type_.element)
    wanted = "f32 or f64" if kind == "RFFT" else "complex numbers"
    require(op, "C2", part in (f32, f64) and type_.is_complex == (kind != "RFFT"), f"{wanted} for {kind}", type_)
    if kind in ("FFT", "IFFT"):
        return [type_]
    batch, last = type_.shape[: -len(lengths)], type_.shape[-len(lengths) :]
    halved = (*lengths[:-1], lengths[-1] // 2 + 1 if lengths[-1] else 0)
    if kind == "RFFT":
        require(op, "C4", shapes_agree(last, lengths), f"an operand that ends in {list(lengths)}", type_)
        return [TensorType((*batch, *halved), ComplexType(part))]
    require(op, "C5", shapes_agree(last, halved), f"an operand that ends in {list(halved)}", type_)
    return [TensorType((*batch, *lengths), part)]


@infers("cholesky", "a", result="C1")
@with_attributes(lower=kinds.BOOL.optional(False))
@with_syntax("$a{?, lower = $lower?} attr-dict : &same_type()")
def _cholesky(op: Operation) -> list[Type]:
    _require_square(op, op.operands[0])
    return [op.operands[0].type]


@infers("triangular_solve", "a b", result="C4")
@with_attributes(
    left_side=kinds.BOOL,
    lower=kinds.BOOL,
    unit_diagonal=kinds.BOOL,
    transpose_a=enumeration("transpose", "TRANSPOSE_INVALID NO_TRANSPOSE TRANSPOSE ADJOINT"),
)
def _triangular_solve(op: Operation) -> list[Type]:
    a, b = op.operands
    expect.same_elements(op, "C1", op.operands)
    _require_square(op, a)
    expect.of_rank(op, b, a.type.rank, "b", "C2")
    fits = shapes_agree(a.shape[:-2], b.shape[:-2]) and sizes_agree(a.shape[-1], b.shape[-2 if op["left_side"] else -1])
    require(op, "C3", fits, f"b to suit {a.type}", b.type)
    require(op, "", op["transpose_a"] != "TRANSPOSE_INVALID", "a valid transpose_a")
    return [b.type]


for _name, _operands, _results, _label in (
    ("batch_norm_inference", "operand scale offset mean variance", "result", "C7"),
    ("batch_norm_training", "operand scale offset", "output batch_mean batch_var", "C5-C7"),
    ("batch_norm_grad", "operand scale mean variance grad_output", "grad_operand grad_scale grad_offset", "C2-C4"),
):
    declare(
        _name,
        _operands,
        _results,
        attributes={"epsilon": kinds.floating(f32), "feature_index": kinds.I64},
        infer=_batch_norm,
        result=_label,
        result_name=lambda op: op.definition.results.names if len(op.results) > 1 else None,
    )


@verifies("rng", "a b shape", traits="reads")
@with_attributes(rng_distribution=enumeration("rng_distribution", "UNIFORM NORMAL"))
@with_syntax("$operands, distribution = $rng_distribution attr-dict : signature")
def _verify_rng(op: Operation) -> None:
    low, high, _ = op.operands
    expect.of_kind(op, low, "f" if op["rng_distribution"] == "NORMAL" else "bsuf")
    expect.same_elements(op, "C1", [low, high, op.result], "bounds and a result")
    expect.of_rank(op, low, 0, "a", "I1")
    expect.of_rank(op, high, 0, "b", "I2")
    expect.sizes_operand(op, "C3", "shape", op.result.type.rank)


@verifies("rng_bit_generator", "initial_state", "output_state output")
@with_attributes(rng_algorithm=enumeration("rng_algorithm", "DEFAULT THREE_FRY PHILOX"))
@with_syntax(
    "$initial_state, algorithm = $rng_algorithm attr-dict : signature",
    result_name=lambda op: op.definition.results.names,
)
def _verify_rng_bit_generator(op: Operation) -> None:
    states = [op.operands[0], op.results[0]]
    expect.of_kind(op, states[0], "suf", "a state")
    expect.of_kind(op, op.results[1], "suf", "an output")
    expect.same_elements(op, "C1", states, "states")
    expect.common_shape(op, "C1", states, "states")
