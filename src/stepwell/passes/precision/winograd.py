"""Winograd's convolution, F(m x n, 3 x 3), as in Lavin and Gray's "Fast Algorithms for Convolutional Neural Networks".

Along one axis, m outputs of a 3-tap filter g over m + 2 inputs d are `A @ ((G @ g) * (B @ d))`, which takes m + 2
products in place of 3 m. Summed over channels, those are m + 2 matrix products. Each transform is written as a small
contraction, so the usual emitter makes all of the code.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwell.dialects import linalg, tensor
from stepwell.ir import Builder, Context, Declined, Dense, Operation, TensorType, Value, register_pass, splat_of
from stepwell.ir.types import f32, row_major
from stepwell.nests.access import Access, dense_access
from stepwell.nests.draft import Draft
from stepwell.nests.nest import scalar_of
from stepwell.passes.precision.products import Product, replace_products
from stepwell.sizes import ceil_div, likely
from stepwell.target import Target

_TAPS = 3
_POINTS = (0, 1, -1, 2, -1 / 2)
"""Where the polynomials are evaluated, besides infinity. With these, F(4, 3) has less error than with 2 and -2."""
_TILES = (2, 3, 4)
_WEIGHT_BYTES_PER_CYCLE, _TILE_BYTES_PER_CYCLE = 4, 8
"""How fast a core gets weights from beyond its caches, and moves transformed tiles through its outer ones."""
_LEAST_GAIN = 1.2


@functools.cache
def transforms(outputs: int) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """A, G and B. A convolution is the transpose of multiplying polynomials by evaluating and interpolating them."""

    def evaluation(terms: int) -> NDArray[Any]:
        return np.vstack([np.vander(_POINTS[: outputs + 1], terms, increasing=True), np.eye(terms)[-1]])

    return evaluation(outputs).T, evaluation(_TAPS), np.linalg.inv(evaluation(outputs + 2)).T


@dataclass(frozen=True)
class _Convolution:
    """`y[n, h, w, k] += x[n, h + r, w + s, c] * g[r, s, c, k]`"""

    product: Product
    image_loops: list[int]
    result_loops: list[int]
    weight_loops: list[int]
    batch: int
    height: int
    width: int
    channels: int
    features: int


def _match(product: Product) -> _Convolution | Declined | None:
    nest, x, w = product.nest, product.x, product.w
    taps = [loop for loop in nest.reductions if nest.sizes[loop] == _TAPS]
    pairs = [(row, tap) for row in nest.stored_order for tap in taps if x.strides[row] == x.strides[tap] != 0]
    if len(pairs) != 2 or len({*pairs[0], *pairs[1]}) != 4 or len(nest.reductions) != 3:
        return None
    (h, r), (v, s) = sorted(pairs, key=lambda pair: -abs(likely(x.strides[pair[0]])))
    c = next(loop for loop in nest.reductions if loop not in (r, s))
    batch = [loop for loop in nest.stored_order if x.strides[loop] and loop not in (h, v)]
    features = [loop for loop in nest.stored_order if not x.strides[loop]]
    if [loop for loop, stride in enumerate(w.strides) if stride] != sorted([r, s, c, *features]) or not x.strides[c]:
        return Declined("it has groups")
    if splat_of(nest.outputs[0].start or Value(f32)) != 0:
        return Declined("it adds to another array")
    if not product.is_constant or any(each.source and each.source.type.element is not f32 for each in (x, w)):
        return Declined("its weights are not constants, or an operand is not f32")
    sizes = [math.prod(nest.sizes[loop] for loop in loops) for loops in (batch, [h], [v], [c], features)]
    return _Convolution(product, [*batch, h, v, c], [*batch, h, v, *features], [r, s, c, *features], *sizes)


def _cycles(conv: _Convolution, tile: tuple[int, int] | None, target: Target) -> float:
    """Fewer products, against larger weights and passes over the tiles. With None, those of the plain convolution."""
    m, n = tile or (1, 1)
    points, count = (m + 2) * (n + 2), likely(conv.batch * ceil_div(conv.height, m) * ceil_div(conv.width, n))
    weights, multiplies_per_cycle = points * conv.channels * conv.features, 2 * target.vector_bytes // 4
    costs = weights * count / multiplies_per_cycle, 4 * weights / _WEIGHT_BYTES_PER_CYCLE
    passes = 2 * 4 * points * count * (conv.channels + conv.features) / _TILE_BYTES_PER_CYCLE
    return max(costs) + min(costs) / 4 + (passes if tile else 0)


def _copied(op: Operation, sizes: Sequence[int], access: Access, order: Sequence[int]) -> Value:
    """What an access reads, with an axis for each loop of `order`. It is the source itself if that is so already."""
    kept = [loop for loop in order if sizes[loop] != 1]
    shape, source = [sizes[loop] for loop in kept], access.source
    if source is None or source.type.size != math.prod(shape) or access.over(kept).strides != row_major(shape):
        draft = Draft(op, shape)
        source = draft.finish(draft.read(access.over(kept)), range(len(kept))).source
    assert source is not None
    return source


def _enlarged(b: Builder, x: Value, shape: list[int], wanted: list[int]) -> Value:
    """With zeros after it up to whole tiles. An image that was just padded is padded further instead."""
    x = tensor.reshape(b, x, shape)
    if shape == wanted:
        return x
    insert = x.made_by("tensor.insert_slice")
    border = scalar_of(insert.operands[1]) if insert and len(insert.operands) == 2 else None
    larger = linalg.fill(b, border or b.constant(0, f32), tensor.empty(b, wanted, f32)).result
    if insert is None or border is None:
        return tensor.insert_slice(b, x, larger, [0] * len(shape), shape)
    place = (insert[f"static_{name}"] for name in ("offsets", "sizes", "strides"))
    return tensor.insert_slice(b, insert.operands[0], larger, *place)


def _rewrite(conv: _Convolution, m: int, n: int) -> Value:
    nest, op = conv.product.nest, conv.product.nest.op
    with_halo = [size + 2 * (loop in conv.image_loops[-3:-1]) for loop, size in enumerate(nest.sizes)]
    source = _copied(op, with_halo, conv.product.x, conv.image_loops)
    b, rows, columns = Builder.before(op), ceil_div(conv.height, m), ceil_div(conv.width, n)
    (a_h, g_h, b_h), (a_w, g_w, b_w) = transforms(m), transforms(n)
    # N is the batch, H and W number tiles, p and q are within an output tile, i and j within an input tile, a and b
    # within a transformed one, and x is a column of the input.
    letters, padded = "NHWpqijabxck", [conv.batch, m * rows + 2, n * columns + 2, conv.channels]
    sizes = [conv.batch, rows, columns, m, n, m + 2, n + 2, m + 2, n + 2, padded[2], conv.channels, conv.features]

    def walk(array: Value | None, axes: str) -> Access:
        return dense_access(array, sizes, [letters.index(letter) for letter in axes])

    def matrix(values: NDArray[Any], axes: str) -> Access:
        return walk(b.constant(Dense(TensorType(values.shape, f32), values), TensorType(values.shape, f32)), axes)

    def contract(left: Access, right: Access, axes: str) -> Access:
        draft = Draft(op, sizes)
        term = draft.b.value("arith.mulf", [draft.read(left), draft.read(right)])
        return draft.finish(term, [letters.index(letter) for letter in axes], "arith.addf")

    def stepping(access: Access, **strides: int) -> Access:
        pairs = zip(letters, access.strides, strict=True)
        return access._replace(strides=tuple(strides.get(letter, stride) for letter, stride in pairs))

    def transform_weights(g: NDArray[Any]) -> NDArray[Any]:
        both = np.kron(g_h, g_w).astype(np.float32)
        return np.asarray(both @ g.reshape(_TAPS * _TAPS, -1)).reshape(m + 2, n + 2, conv.channels, conv.features)

    image, row, pixel, _ = row_major(padded)
    x = _enlarged(b, source, [conv.batch, conv.height + 2, conv.width + 2, conv.channels], padded)
    halfway = contract(matrix(b_h, "ai"), stepping(walk(x, "xc"), N=image, H=m * row, i=row), "NHaxc")
    tiles = contract(matrix(b_w, "bj"), stepping(halfway, x=0, W=n * pixel, j=pixel), "abNHWc")
    products = contract(tiles, walk(conv.product.weights(conv.weight_loops, transform_weights), "abck"), "abNHWk")
    y = contract(matrix(a_w, "qb"), contract(matrix(a_h, "pa"), products, "NHpWbk"), "NHpWqk").source
    assert y is not None
    y, wanted = (
        tensor.reshape(b, y, [conv.batch, m * rows, n * columns, conv.features]),
        [conv.batch, conv.height, conv.width, conv.features],
    )
    y = y if list(y.shape) == wanted else tensor.extract_slice(b, y, [0] * len(wanted), wanted)
    return _copied(op, nest.sizes, dense_access(y, nest.sizes, conv.result_loops), nest.stored_order)


@register_pass("linalg-winograd")
def linalg_winograd(module: Operation, context: Context) -> None:
    """Compute a 3x3 convolution with fewer multiplications, if its precision allows and that is faster.

    y = conv(x, g)    ->    tiles = B x B';  products[a, b] = tiles[a, b] @ (G g G')[a, b];  y = A products A'
    """

    def rewrite(product: Product) -> Value | Declined | None:
        if not isinstance(conv := _match(product), _Convolution):
            return conv
        tile = min(itertools.product(_TILES, _TILES), key=lambda tile: _cycles(conv, tile, context.target))
        if _LEAST_GAIN * _cycles(conv, tile, context.target) > _cycles(conv, None, context.target):
            return Declined("it has too few channels or pixels to repay the transforms")
        return _rewrite(conv, *tile)

    replace_products(module, context, "winograd", rewrite)
