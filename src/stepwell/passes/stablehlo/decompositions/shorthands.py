"""Ops that are another spelling of more general ones: StableHLO's legacy ops, and CHLO's conveniences."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.builders.arrays import Array, apply, constant, einsum, for_loop, iota, where, zeros
from stepwell.dialects import chlo
from stepwell.dialects.stablehlo import GatherDimensions, calling, einsum_labels
from stepwell.errors import CompileError
from stepwell.ir import Builder, Dense, Operation
from stepwell.ir.definition import DEFINITIONS
from stepwell.passes.rules import rewrites_in
from stepwell.passes.stablehlo.decompositions import decomposition


@decomposition("stablehlo.broadcast")
def broadcast(op: Operation, x: Array) -> Array:
    return x.broadcast(op.result.shape)


@decomposition("stablehlo.dot")
def dot(op: Operation, x: Array, y: Array) -> Array:
    rows, columns = "m" * (x.rank - 1), "n" * (y.rank - 1)
    return einsum(f"{rows}k,k{columns}->{rows}{columns}", x, y, op.result.type.element, op["precision_config"])


def _only(x: Array, letters: str, wanted: str) -> tuple[Array, str]:
    """The diagonal wherever a letter repeats, summed over the letters that are not wanted."""
    summed = []
    for axis, letter in enumerate(letters):
        if (first := letters.index(letter)) != axis:
            x = where(iota(x.b, x.shape, first).equals(iota(x.b, x.shape, axis)), x, 0)
        if first != axis or letter not in wanted:
            summed.append(axis)
    return x.sum(*summed), "".join(letter for axis, letter in enumerate(letters) if axis not in summed)


@decomposition("stablehlo.einsum", "stablehlo.unary_einsum")
def einsum_op(op: Operation, *operands: Array) -> Array:
    (inputs, output), element = einsum_labels(op), op.result.type.element
    if len(operands) == 1:
        x, letters = _only(operands[0].astype(element), inputs[0], output)
        return x.transpose(*map(letters.index, output))
    x, left = _only(operands[0].astype(element), inputs[0], inputs[1] + output)
    y, right = _only(operands[1].astype(element), inputs[1], left + output)
    return einsum(f"{left},{right}->{output}", x, y)


@decomposition("stablehlo.torch_index_select")
def torch_index_select(op: Operation, x: Array, index: Array) -> Array:
    axis, batch = op["dim"] % x.rank, op["batch_dims"] + index.rank * (op["batch_dims"] < 0)
    numbers = GatherDimensions(
        offset_dims=(*range(batch, axis), *range(axis + index.rank - batch, op.result.type.rank)),
        collapsed_slice_dims=(axis,),
        operand_batching_dims=tuple(range(batch)),
        start_indices_batching_dims=tuple(range(batch)),
        start_index_map=(axis,),
        index_vector_dim=index.rank,
    )
    sizes = tuple(min(size, 1) if a < batch or a == axis else size for a, size in enumerate(x.shape))
    return apply("gather", x, index, dimension_numbers=numbers, slice_sizes=sizes)


@decomposition("stablehlo.get_dimension_size")
def get_dimension_size(op: Operation, x: Array) -> Array:
    return constant(x.b, x.shape[op["dimension"]], op.result.type.element)


@decomposition(*(name for name in DEFINITIONS if name.startswith("chlo.broadcast_")))
def implicit_broadcast(op: Operation, *operands: Array) -> Array:
    b, plain = operands[0].b, op.name.removeprefix("chlo.broadcast_")
    name = f"stablehlo.{plain}" if f"stablehlo.{plain}" in DEFINITIONS else f"chlo.{plain}"
    spread = [x.broadcast(op.result.shape, chlo.broadcast_axes(op, x.value)).value for x in operands]
    return Array(b, b.value(name, spread, **{key: op[key] for key in DEFINITIONS[name].attributes}))


@decomposition("chlo.constant_like")
def constant_like(op: Operation, x: Array) -> Array:
    value = op["value"]
    if isinstance(value, Dense):
        value = value.data
    elif isinstance(value, tuple):
        value = complex(*value)
    return constant(x.b, value, op.result.type.element).broadcast(op.result.shape)


@decomposition("chlo.scan")
def scan(op: Operation, *operands: Array) -> list[Array]:
    b, axis, count = operands[0].b if operands else Builder.before(op), op["dimension"], len(op.group("inputs"))
    inputs, inits = operands[:count], operands[count:]
    outputs = [zeros(b, x.shape, x.type.element) for x in op.results[: len(op.results) - len(inits)]]
    length = [*inputs, *outputs][0].shape[axis] if inputs or outputs else op["scan_dim_size"]

    def step(i: Array, *carried: Array) -> Sequence[Array]:
        at = length - 1 - i if op["is_reverse"] else i
        slices = [x.take(axis, at).reshape(*x.shape[:axis], *x.shape[axis + 1 :]) for x in inputs]
        found = [Array(b, y) for y in b.inline(op.body, [x.value for x in (*slices, *carried[len(outputs) :])])]
        for n, whole in enumerate(carried[: len(outputs)]):
            found[n] = whole.put(axis, at, found[n].reshape(*whole.shape[:axis], 1, *whole.shape[axis + 1 :]))
        return found

    return for_loop(b, length, [*outputs, *inits], step) if length else [*outputs, *inits]


@decomposition("stablehlo.custom_call")
def approximate_top_k(op: Operation, *operands: Array) -> list[Array] | None:
    """JAX's approx_max_k and approx_min_k are exact here, as they are on XLA's CPU."""
    if op["call_target_name"] != "ApproxTopK":
        return None
    axis, names = op.attributes.get("mhlo.backend_config", {}).get("reduction_dim"), op["called_computations"]
    comparator = op.lookup(names[0], "func.func") if len(names) == 1 else None
    if axis is None or not operands or comparator is None:
        raise op.error("expects operands, a reduction_dim and one comparator for ApproxTopK", CompileError)
    b, inputs = operands[0].b, [x.value for x in operands[: len(op.results)]]
    ordered = b.op("stablehlo.sort", inputs, regions=[calling(b, comparator)], dimension=int(axis), is_stable=True)
    return [Array(b, x).along(axis, slice(op.result.shape[axis])) for x in ordered.results]


@decomposition("stablehlo.custom_call")
def special_function_call(op: Operation, *operands: Array) -> Array | None:
    """JAX 0.12 makes custom calls of two special functions."""
    name = {"cpu_lgamma_ffi": "chlo.lgamma", "cpu_digamma_ffi": "chlo.digamma"}.get(op["call_target_name"])
    if name is None or len(operands) != 1 or [result.type for result in op.results] != [op.operands[0].type]:
        return None
    return Array(operands[0].b, operands[0].b.value(name, op.operands))


REWRITES = rewrites_in(globals())
