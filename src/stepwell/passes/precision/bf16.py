"""Products of bf16 operands, summed in f32. A 32-bit word holds two neighbours along the sum."""

from __future__ import annotations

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
from stepwell.nests.nest import RESHAPES, scalar_of
from stepwell.nests.write import write
from stepwell.passes.precision.products import Product, replace_products
from stepwell.sizes import likely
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
    halves = [x if x.type is bf16 else b.value("arith.truncf", [x], bf16) for x in halves]
    low, high = (b.value("arith.extui", [b.value("arith.bitcast", [x], IntegerType(16))], i32) for x in halves)
    return draft.finish(b.value("arith.ori", [low, b.value("arith.shli", [high, b.constant(16, i32)])]), order)


def _rewrite(product: Product, rounder: _Rounder, target: Target) -> Value | Declined | None:
    nest, x, w = product.nest, product.x, product.w
    if product.precision != "medium" or x.source is None or w.source is None:
        return None
    loops = sorted(filter(w.depends_on, range(len(nest.sizes))), key=lambda loop: -likely(w.strides[loop]))
    rows, columns = (nest.work // access.footprint(nest.sizes) for access in (w, x))
    if any(x.strides[loop] and w.strides[loop] for loop in nest.parallel):
        return Declined("it is a batch of products, whose operands would be rounded for little use")
    if rows < _FEW_ROWS:
        is_worth = product.is_constant and w.source.type.element is f32 and w.source.type.nbytes > target.l1_bytes
        return _with_narrow_weights(product, loops) if is_worth else Declined("it has few rows")
    if not target.has_bf16_dot:
        return Declined("the CPU has no bf16 products")
    if columns < _LEAST_COLUMNS or not (product.is_constant or rows >= _LEAST_REUSE):
        return Declined("the operands are not reused enough to pay for rounding them")
    even = [each for each in nest.reductions if nest.sizes[each] % 2 == 0 and x.strides[each] and w.strides[each]]
    loop = min(even, key=lambda each: abs(likely(x.strides[each])), default=None)
    if loop is None or math.prod(nest.sizes[each] for each in nest.reductions) == 2:
        return Declined("no loop of the sum is a multiple of 2 long")
    sizes = [size // 2 if each == loop else size for each, size in enumerate(nest.sizes)]
    if product.is_constant:
        order = [*(each for each in loops if each != loop), loop]
        w = dense_access(product.weights(order, _to_words), sizes, order)
    else:
        w = _paired(nest.op, w, sizes, loop, loops)
    source = product.x.source
    assert source is not None
    if words := _in_words(x, loop):
        x = words.on(Builder.before(nest.op).value("stepwell.words", [rounder.rounded(source)]))
    elif math.prod(size for size, stride in zip(nest.sizes, x.strides, strict=True) if stride) == source.type.size:
        x = _paired(
            nest.op,
            x,
            sizes,
            loop,
            sorted(filter(x.depends_on, range(len(sizes))), key=lambda each: -likely(x.strides[each])),
        )
    else:
        return Declined("its windows do not lie along pairs of neighbours")
    draft = Draft(nest.op, sizes)
    return _finish(product, draft, draft.b.value("stepwell.dot_bf16", [draft.read(x), draft.read(w)]))


@register_pass("linalg-pack-bf16")
def linalg_pack_bf16(module: Operation, context: Context) -> None:
    """Round the operands of a product to bf16, if its precision allows and that is faster.

    y[m, n] += x[m, k] * w[k, n]    ->    y[m, n] += stepwell.dot_bf16(words(truncf x)[m, j], ww[n, j])
    """
    rounder = _Rounder()
    replace_products(module, context, "pack_bf16", lambda product: _rewrite(product, rounder, context.target))
