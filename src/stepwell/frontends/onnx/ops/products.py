"""Matrix products."""

from __future__ import annotations

from stepwell.builders.arrays import Array, apply, dot, einsum, for_loop, where
from stepwell.dialects.stablehlo import DotDimensions
from stepwell.frontends.onnx import shapes
from stepwell.frontends.onnx.arrays import differs, greatest, positions, total, widened
from stepwell.frontends.onnx.ops import integers
from stepwell.frontends.onnx.ops.integers import Quantized
from stepwell.frontends.onnx.rules import Node, op, require
from stepwell.frontends.onnx.shapes import same
from stepwell.frontends.onnx.values import constant_data
from stepwell.ir.types import i32


def matmul(x: Array, y: Array) -> Array:
    """NumPy's `matmul`."""
    require(x.rank and y.rank, "it cannot multiply a scalar")
    inner = y.shape[max(y.rank - 2, 0)]
    require(same(x.shape[-1], inner), f"it cannot multiply {x.value.type} by {y.value.type}")
    require(x.element is y.element, f"it cannot multiply {x.element} by {y.element}")
    if y.rank <= 2 or x.rank == 1:
        return dot(x, y, DotDimensions((), (), (x.rank - 1,), (max(y.rank - 2, 0),)))
    batch = shapes.broadcast(x.shape[:-2], y.shape[:-2])
    axes = tuple(range(len(batch)))
    x, y = (each.broadcast([*batch, *each.shape[-2:]]) for each in (x, y))
    return dot(x, y, DotDimensions(axes, axes, (len(axes) + 1,), (len(axes),)))


def integer_matmul(x: Array, x_zero: Array, w: Array, w_zero: Array) -> Array:
    """`(x - x_zero) @ (w - w_zero)`, as a product of bytes and corrections that are sums along rows and columns."""
    require(integers.are_bytes(x, w), f"it cannot multiply {x.element} by {w.element}")
    if x.rank == 1 or w.rank == 1:
        return matmul(x.astype(i32) - x_zero.astype(i32), w.astype(i32) - w_zero.astype(i32))
    (x, zero), (w, offset) = integers.signed(x, x_zero), integers.centred(w, w_zero)
    y = matmul(x.astype(i32), w.astype(i32))
    if zero is not None:
        totals = integers.sum_of(w, w.rank - 2)
        is_fixed = constant_data(x_zero) is not None  # Otherwise the product's own kernel is to multiply the two.
        y -= zero * (totals if is_fixed else totals.broadcast(y.shape))
    if offset is not None:
        sums = integers.sum_of(x, x.rank - 1)
        y -= (sums if zero is None else sums - zero * x.shape[-1]) * offset
    return y


def quantized_matmul(x: Quantized, w: Quantized) -> Array:
    scale = widened(x.scale) * widened(w.scale)
    return (integer_matmul(x.values, x.zero, w.values, w.zero).astype(scale.element) * scale).astype(x.scale.element)


def transposed(x: Quantized) -> Quantized:
    """Of a matrix."""
    parts = x.values, x.zero, x.scale
    return Quantized(
        *(each if each.rank == 0 else each.reshape(*(1, *each.shape)[-2:]).transpose(1, 0) for each in parts)
    )


def _stays_in_integers(x: Quantized, w: Quantized) -> bool:
    if x.values.rank < 2 or w.values.rank < 2 or not integers.can_multiply(x, w, x.values.shape[-1]):
        return False
    return x.is_uniform_but_on(-2) and w.is_uniform_but_on(-1)


@op("MatMul")
def product(x: Array, y: Array, *, node: Node) -> Array:
    left, right = node.dequantized.get(x.value), node.dequantized.get(y.value)
    return quantized_matmul(left, right) if left and right and _stays_in_integers(left, right) else matmul(x, y)


def _times(x: Array, factor: float) -> Array:
    if factor == 1:
        return x
    require(x.element.is_float or factor == round(factor), f"it cannot scale integers by {factor}")
    return x * (factor if x.element.is_float else round(factor))


@op("Gemm")
def gemm(
    x: Array,
    y: Array,
    c: Array | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    node: Node,
) -> Array:
    require(x.rank >= 1 and y.rank == 2, f"it cannot multiply {x.value.type} by {y.value.type}")
    left, right = node.dequantized.get(x.value) if x.rank == 2 else None, node.dequantized.get(y.value)
    left = transposed(left) if left and transA else left
    right = transposed(right) if right and transB else right
    if left and right and _stays_in_integers(left, right):
        result = quantized_matmul(left, right)
    else:
        result = dot(
            x, y, DotDimensions((), (), (max(x.rank - 2, 0) if transA else x.rank - 1,), (1 if transB else 0,))
        )
    result = _times(result, alpha)
    return result if c is None or beta == 0 else result + _times(c, beta).broadcast(result.shape)


Labelled = tuple[Array, str]


def _labels(term: str, rank: int) -> str:
    """A letter for each axis. Those of an ellipsis are Greek, and counted from its end."""
    count = rank - len(term.replace("...", ""))
    require(count == 0 or (count > 0 and "..." in term), f"{term!r} does not fit a tensor of rank {rank}")
    return term.replace("...", "".join(chr(ord("α") + i) for i in reversed(range(count))))


def _diagonals(x: Array, labels: str) -> Labelled:
    for letter in set(labels):
        while labels.count(letter) > 1:
            first, last = labels.index(letter), labels.rindex(letter)
            require(same(x.shape[first], x.shape[last]), f"the sizes of {letter!r} differ")
            x = where(positions(x, first).equals(positions(x, last)), x, 0).sum(last)
            labels = labels[:last] + labels[last + 1 :]
    return x, labels


def _sum_out(x: Array, labels: str, wanted: str) -> Labelled:
    summed = [axis for axis, letter in enumerate(labels) if letter not in wanted]
    return x.sum(*summed), "".join(letter for letter in labels if letter in wanted)


@op("Einsum")
def contraction(*xs: Array, equation: str) -> Array:
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    terms = [_diagonals(x, _labels(term, x.rank)) for x, term in zip(xs, inputs.split(","), strict=True)]
    sizes: dict[str, int] = {}
    for x, labels in terms:
        sizes |= {c: shapes.broadcast([sizes.get(c, 1)], [n])[0] for c, n in zip(labels, x.shape, strict=True)}
    if not arrow:
        output = "..." + "".join(sorted(c for c in sizes if inputs.count(c) == 1))
    output = output.replace("...", "".join(sorted((c for c in sizes if not c.isascii()), reverse=True)))
    require(len(set(output)) == len(output) and set(output) <= sizes.keys(), f"{equation!r} has a wrong result")
    (x, labels), *rest = [(each.broadcast([sizes[c] for c in letters]), letters) for each, letters in terms]
    while rest:
        (y, others), *rest = rest
        later = output + "".join(letters for _, letters in rest)
        x, labels = _sum_out(x, labels, later + others)
        y, others = _sum_out(y, others, later + labels)
        result = "".join(c for c in dict.fromkeys(labels + others) if c in later)
        x, labels = einsum(f"{labels},{others}->{result}", x, y), result
    x, labels = _sum_out(x, labels, output)
    return x.transpose(*map(labels.index, output))


@op("Det")
def determinant(x: Array) -> Array:
    """Gaussian elimination with partial pivoting."""
    require(x.rank >= 2 and same(*x.shape[-2:]), f"expected square matrices, found {x.value.type}")
    down, across = x.rank - 2, x.rank - 1

    def eliminate(k: Array, matrix: Array, result: Array) -> list[Array]:
        column = matrix.take(across, k)
        rows = positions(column, down, i32)
        size = where(rows >= k, apply("abs", column), -1)
        best = greatest(where(size.equals(greatest(size, [down])), rows, k), [down])
        chosen = total(where(rows.equals(best), matrix, 0), [down])
        matrix = where(rows.equals(best), matrix.take(down, k), matrix)
        pivot = chosen.take(across, k)
        factors = where((rows > k) & differs(pivot, 0), matrix.take(across, k) / pivot, 0)
        return [matrix - factors * chosen, result * where(best.equals(k), pivot, -pivot)]

    wide = widened(x)
    _, result = for_loop(x.b, x.shape[-1], [wide, wide.like(1).broadcast([*x.shape[:-2], 1, 1])], eliminate)
    return result.reshape(*x.shape[:-2]).astype(x.element)
