"""Products of bf16 operands, summed in f32. A 32-bit word holds two neighbours along the sum."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwell.dialects import linalg, tensor
from stepwell.dialects.stepwell import PRECISION
from stepwell.ir import AffineMap, Builder, Context, Declined, Operation, Value, register_pass
from stepwell.ir.types import IntegerType, bf16, f32, i32
from stepwell.nests.access import Access, dense_access
from stepwell.nests.draft import Draft
from stepwell.nests.nest import RESHAPES, Nest, is_array, scalar_of
from stepwell.nests.write import write
from stepwell.passes.precision.products import Product, replace_products
from stepwell.sizes import likely, symbols_in
from stepwell.target import Target

_FEW_ROWS = 12
"""With fewer, a product waits for its weights, and gains more from their being narrow than from the instruction."""
_LEAST_COLUMNS = 16
_LEAST_REUSE = 64
"""How often a weight must be used to repay rounding and pairing it on each call."""


def _to_bf16(b: Builder, x: Value) -> Value:
    """The products take subnormals as zero, so this may too, as the instruction that rounds in one step does."""
    rounding = b.op("arith.truncf", [x], [bf16])
    rounding.attributes[PRECISION] = "medium"
    return rounding.result


class _Rounder:
    """Makes bf16 copies of tensors where their elements are computed, so that the kernel that does so stores them."""

    def __init__(self) -> None:
        self._rounded: dict[Value, Value] = {}

    def rounded(self, x: Value) -> Value:
        if x.type.element is not bf16 and x not in self._rounded:
            self._rounded[x] = self._round(
                Builder.after(x.owner) if x.owner else Builder(x.home, x.home.first, x.location), x
            )
        return self._rounded.get(x, x)

    def _round(self, b: Builder, x: Value) -> Value:
        if op := x.made_by(*RESHAPES):
            return tensor.reshape(b, self.rounded(op.operands[0]), x.shape)
        empty = tensor.empty(b, x.shape, bf16)
        if (op := x.made_by("tensor.insert_slice")) and (border := scalar_of(op.operands[1])):
            padded = linalg.fill(b, b.value("arith.truncf", [border], bf16), empty).result
            operands = [self.rounded(op.operands[0]), padded, *op.operands[2:]]
            return b.insert(
                Operation(op.name, operands, [padded.type], dict(op.attributes), location=op.location)
            ).result
        maps, iterators = [AffineMap.identity(x.type.rank)] * 2, ["parallel"] * x.type.rank
        return linalg.generic(b, [x], [empty], maps, iterators, lambda inner, each, _: [_to_bf16(inner, each)]).result


def _finish(product: Product, draft: Draft, term: Value) -> Value:
    nest = product.nest
    return write(
        Builder.before(nest.op), draft.nest(term, nest.stored_order, "arith.addf", nest.outputs[0].start)
    ).result


def _with_narrow_weights(product: Product, loops: list[int]) -> Value:
    draft, narrow = Draft(product.nest.op, product.nest.sizes), product.weights(loops, lambda w: w.astype(bf16.dtype))
    x, w = (draft.read(access) for access in (product.x, dense_access(narrow, draft.sizes, loops)))
    factors = [each if each.type is f32 else draft.b.value("arith.extf", [each], f32) for each in (x, w)]
    return _finish(product, draft, draft.b.value("arith.mulf", factors))


def _in_words(access: Access, loop: int) -> Access | None:
    """The same walk through the words of its source, with `loop` counted in words, if each pair is one word."""
    others = [stride for each, stride in enumerate(access.strides) if each != loop]
    if (
        access.source is None
        or access.strides[loop] != 1
        or any(x % 2 for x in (access.offset, access.source.type.size, *others))
    ):
        return None
    strides = tuple(1 if each == loop else stride // 2 for each, stride in enumerate(access.strides))
    return Access(access.source, access.offset // 2, strides)


def _to_words(array: NDArray[Any]) -> NDArray[Any]:
    return np.ascontiguousarray(array, bf16.dtype).view(np.int32)


def _paired(op: Operation, access: Access, sizes: list[int], loop: int, order: list[int]) -> Access:
    """A copy in words, with an axis for each loop of `order`. `sizes` counts `loop` in words."""
    draft, step = Draft(op, sizes), access.strides[loop]
    b, strides = draft.b, tuple(2 * step if each == loop else stride for each, stride in enumerate(access.strides))
    halves = [draft.read(Access(access.source, access.offset + half * step, strides)) for half in (0, 1)]
    halves = [x if x.type is bf16 else _to_bf16(b, x) for x in halves]
    low, high = (b.value("arith.extui", [b.value("arith.bitcast", [x], IntegerType(16))], i32) for x in halves)
    return draft.finish(b.value("arith.ori", [low, b.value("arith.shli", [high, b.constant(16, i32)])]), order)


def _is_batch(product: Product) -> bool:
    return any(product.x.strides[loop] and product.w.strides[loop] for loop in product.nest.parallel)


def _in_storage_order(access: Access) -> list[int]:
    return sorted(filter(access.depends_on, range(len(access.strides))), key=lambda loop: -likely(access.strides[loop]))


def _ending_with(loops: list[int], loop: int) -> list[int]:
    return [*(each for each in loops if each != loop), loop]


def _pair_loop(nest: Nest, x: Access, w: Access) -> int | None:
    even = [each for each in nest.reductions if nest.sizes[each] % 2 == 0 and x.strides[each] and w.strides[each]]
    is_one_word = math.prod(nest.sizes[each] for each in nest.reductions) == 2
    return None if is_one_word else min(even, key=lambda each: abs(likely(x.strides[each])), default=None)


def _is_whole(nest: Nest, access: Access) -> bool:
    """Whether it reads each element of its source, in one place."""
    count = math.prod(size for size, stride in zip(nest.sizes, access.strides, strict=True) if stride)
    return access.source is not None and count == access.source.type.size


def _rewrite(product: Product, rounder: _Rounder, target: Target) -> Value | Declined | None:
    nest, x, w = product.nest, product.x, product.w
    if product.precision != "medium" or x.source is None or w.source is None:
        return None
    if _is_batch(product):
        return (
            None
            if target.has_matrices
            else Declined("it is a batch of products, whose operands would be rounded for little use")
        )
    loops, (rows, columns) = _in_storage_order(w), (nest.work // access.footprint(nest.sizes) for access in (w, x))
    if rows < _FEW_ROWS:
        is_worth = product.is_constant and w.source.type.element is f32 and w.source.type.nbytes > target.l1_bytes
        return _with_narrow_weights(product, loops) if is_worth else Declined("it has few rows")
    if not target.has_bf16_dot:
        return Declined("the CPU has no bf16 products")
    if columns < _LEAST_COLUMNS or not (product.is_constant or rows >= _LEAST_REUSE):
        return Declined("the operands are not reused enough to pay for rounding them")
    if (loop := _pair_loop(nest, x, w)) is None:
        return Declined("no loop of the sum is a multiple of 2 long")
    sizes = [size // 2 if each == loop else size for each, size in enumerate(nest.sizes)]
    if words := _in_words(x, loop):
        words = words.on(Builder.before(nest.op).value("stepwell.words", [rounder.rounded(x.source)]))
    elif _is_whole(nest, x):
        order = _in_storage_order(x)
        words = _paired(nest.op, x, sizes, loop, _ending_with(order, loop) if target.has_matrices else order)
    else:
        return Declined("its windows do not lie along pairs of neighbours")
    if product.is_constant:
        order = _ending_with(loops, loop)
        w = dense_access(product.weights(order, _to_words), sizes, order)
    else:
        w = _paired(nest.op, w, sizes, loop, loops)
    draft = Draft(nest.op, sizes)
    return _finish(product, draft, draft.b.value("stepwell.dot_bf16", [draft.read(words), draft.read(w)]))


def _rewrite_batch(product: Product) -> Value | Declined | None:
    """Only matrix registers are fast enough to repay rounding both operands of a small product, as attention has.

    The larger operand gives the rows. It is paired by a copy, as a kernel cannot read as words what it wrote as bf16,
    and attention's probabilities must not leave their kernel. Its scores stay exact: their sum is short, so they would
    gain little, and the exponential magnifies their error.
    """
    nest, (output,) = product.nest, product.nest.outputs
    if product.precision != "medium" or not _is_batch(product):
        return None
    x, w = sorted((product.x, product.w), key=lambda access: -access.footprint(nest.sizes))
    rows, columns, length = (nest.work // access.footprint(nest.sizes) for access in (w, x, output.access))
    if symbols_in(size for loop, size in enumerate(nest.sizes) if loop in nest.reductions or not x.strides[loop]):
        return Declined("it is a batch of products, whose columns or sums have no fixed length")
    if rows < _LEAST_REUSE or not _LEAST_COLUMNS <= columns <= length:
        return Declined("it is a batch of products, with few rows or columns or a short sum")
    loop = _pair_loop(nest, x, w)
    if loop is None or output.start is None or is_array(output.start) or not _is_whole(nest, x):
        return Declined("it is not a plain product of pairs")
    sizes = [size // 2 if each == loop else size for each, size in enumerate(nest.sizes)]
    order = sorted(nest.stored_order, key=lambda each: (not x.strides[each], not w.strides[each]))
    by_columns = sorted(_in_storage_order(w), key=lambda each: (not x.strides[each], each in nest.reductions))
    left = _paired(nest.op, x, sizes, loop, _ending_with(_in_storage_order(x), loop))
    right, draft = _paired(nest.op, w, sizes, loop, by_columns), Draft(nest.op, sizes)
    term = draft.b.value("stepwell.dot_bf16", [draft.read(left), draft.read(right)])
    by_rows = write(Builder.before(nest.op), draft.nest(term, order, "arith.addf", output.start)).result
    copy = Draft(nest.op, [nest.sizes[each] for each in nest.stored_order])
    element = copy.read(dense_access(by_rows, sizes, order).over(nest.stored_order))
    return copy.finish(element, range(len(order))).source


@register_pass("linalg-pack-bf16")
def linalg_pack_bf16(module: Operation, context: Context) -> None:
    """Round the operands of a product to bf16, if its precision allows and that is faster.

    y[m, n] += x[m, k] * w[k, n]    ->    y[m, n] += stepwell.dot_bf16(words(truncf x)[m, j], ww[n, j])
    """
    if context.target.has_matrices:  # These go first, as they change how their results are stored.
        replace_products(module, context, "pack_bf16", _rewrite_batch)
    rewrite = functools.partial(_rewrite, rounder=_Rounder(), target=context.target)
    replace_products(module, context, "pack_bf16", rewrite)
