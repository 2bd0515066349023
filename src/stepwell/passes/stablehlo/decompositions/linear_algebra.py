"""cholesky and triangular_solve, a row at a time, and ragged_dot, a group at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence

from stepwell.builders.arrays import Array, apply, dot, einsum, for_loop, iota, where, zeros
from stepwell.dialects.stablehlo import DotDimensions
from stepwell.ir import Operation
from stepwell.ir.types import f32, i32
from stepwell.passes.stablehlo.decompositions import decomposition

_EXACT = ("HIGHEST", "HIGHEST")


def _matrices(x: Array) -> Array:
    """With one batch axis, and at least the precision of f32."""
    return x.reshape(-1, *x.shape[-2:]).astype(f32 if x.element.width < 32 else x.element)


@decomposition("stablehlo.cholesky")
def cholesky(op: Operation, operand: Array) -> Array:
    """A = Uᴴ U, from the upper triangle. The lower factor is the transpose of the upper factor of the transpose."""
    a = _matrices(operand).swap_axes(1, 2) if op["lower"] else _matrices(operand)

    def next_row(j: Array, u: Array) -> list[Array]:
        row = a.take(1, j) - einsum("bki,bkn->bin", u.take(2, j).conjugate(), u, precision=_EXACT)
        pivot = apply("sqrt", row.take(2, j).real).astype(a.element)
        column = iota(a.b, row.shape, 2)
        return [u.put(1, j, where(column > j, row / pivot, where(column.equals(j), pivot, 0)))]

    (u,) = for_loop(a.b, a.shape[1], [zeros(a.b, a.shape, a.element)], next_row)
    last = u[:, -1:, -1:].real  # NaN from any pivot reaches the last.
    u = where(last.equals(last) | (iota(a.b, a.shape, 1) > iota(a.b, a.shape, 2)), u, math.nan)
    return (u.swap_axes(1, 2) if op["lower"] else u).reshape(*operand.shape).astype(operand.element)


@decomposition("stablehlo.triangular_solve")
def triangular_solve(op: Operation, triangle: Array, sides: Array) -> Array:
    """Substitution. X A = B is solved as Aᵀ Xᵀ = Bᵀ."""
    a, y, lower = _matrices(triangle), _matrices(sides), op["lower"]
    if op["transpose_a"] == "ADJOINT":
        a = a.conjugate()
    if (op["transpose_a"] != "NO_TRANSPOSE") == op["left_side"]:
        a, lower = a.swap_axes(1, 2), not lower
    if not op["left_side"]:
        y = y.swap_axes(1, 2)

    def next_row(step: Array, x: Array) -> list[Array]:
        i = step if lower else a.shape[1] - 1 - step
        row = a.take(1, i)
        column = iota(a.b, row.shape, 2)
        rest = y.take(1, i) - einsum(
            "bik,bkn->bin", where(column < i if lower else column > i, row, 0), x, precision=_EXACT
        )
        return [x.put(1, i, rest if op["unit_diagonal"] else rest / row.take(2, i))]

    (x,) = for_loop(a.b, a.shape[1], [zeros(a.b, y.shape, y.element)], next_row)
    return (x if op["left_side"] else x.swap_axes(1, 2)).reshape(*sides.shape).astype(sides.element)


@decomposition("chlo.ragged_dot")
def ragged_dot(op: Operation, x: Array, y: Array, group_sizes: Array) -> Array:
    """Each group takes a whole product, masked to its own stretch of the ragged axis."""
    given, element, shape = op["ragged_dot_dimension_numbers"], op.result.type.element, op.result.shape
    (ragged,) = given.lhs_ragged_dimensions
    batch, summed = given.lhs_batching_dimensions, given.lhs_contracting_dimensions

    def without_group(axes: Sequence[int]) -> tuple[int, ...]:
        return tuple(axis - sum(axis > group for group in given.rhs_group_dimensions) for axis in axes)

    numbers = DotDimensions(
        lhs_batching_dimensions=batch,
        rhs_batching_dimensions=without_group(given.rhs_batching_dimensions),
        lhs_contracting_dimensions=summed,
        rhs_contracting_dimensions=without_group(given.rhs_contracting_dimensions),
    )
    if ragged in batch:
        return dot(x, y, numbers, element, op["precision_config"])
    if not group_sizes.size:
        return zeros(x.b, shape, element)
    sizes = group_sizes.astype(i32)
    free = [axis for axis in range(x.rank) if axis not in (*batch, *summed)]
    place = len(batch) + (summed if ragged in summed else free).index(ragged)

    def masked(z: Array, axes: Sequence[int], start: Array, end: Array, otherwise: Array | int) -> Array:
        """`axes` lists the batch axes of `z`, and then those of the same kind as the ragged one."""
        position = iota(z.b, z.shape, axes[place])
        start, end = (bound.broadcast(z.shape, axes[: bound.rank]) for bound in (start, end))
        return where((position >= start) & (position < end), z, otherwise)

    def one_group(group: Array, start: Array, result: Array) -> list[Array]:
        end = start + sizes.take(sizes.rank - 1, group).reshape(*start.shape)
        if ragged in summed:
            left = masked(x, (*batch, *summed), start, end, 0)
            right = masked(y, (*numbers.rhs_batching_dimensions, *numbers.rhs_contracting_dimensions), start, end, 0)
            return [
                end,
                result.put(0, group, dot(left, right, numbers, element, op["precision_config"]).reshape(1, *shape[1:])),
            ]
        (axis,) = given.rhs_group_dimensions
        right = y.take(axis, group).reshape(*y.shape[:axis], *y.shape[axis + 1 :])
        return [
            end,
            masked(dot(x, right, numbers, element, op["precision_config"]), range(len(shape)), start, end, result),
        ]

    return for_loop(x.b, sizes.shape[-1], [zeros(x.b, sizes.shape[:-1], i32), zeros(x.b, shape, element)], one_group)[1]


REWRITES = [cholesky, triangular_solve, ragged_dot]
