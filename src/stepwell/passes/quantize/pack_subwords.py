"""The pass `linalg-pack-subwords`."""

from __future__ import annotations

from stepwell.dialects import tensor
from stepwell.dialects.func import functions
from stepwell.ir import Builder, Context, Operation, erase_dead, reason_of, register_pass
from stepwell.nests.access import Access, dense_access
from stepwell.nests.draft import Draft
from stepwell.nests.nest import Nest, read
from stepwell.nests.write import rewrite_as, write
from stepwell.passes.quantize.subword_packing import WordPacker, inline_into_reduction


def _replace_product(nest: Nest, correction: Access | None) -> None:
    op = nest.op
    if not nest.reductions and (reader := inline_into_reduction(nest)) is not None:
        rewrite_as(reader)
        return
    b = Builder.before(op)
    result = write(b, nest).result
    if correction is not None:
        draft, loops = Draft(op, result.shape), range(result.type.rank)
        terms = [draft.read(dense_access(result, result.shape, loops)), draft.read(correction)]
        result = draft.finish(draft.b.value("arith.addi", terms), loops).source or result
    op.replace([tensor.reshape(b, result, op.result.shape)])


@register_pass("linalg-pack-subwords")
def linalg_pack_subwords(module: Operation, context: Context) -> None:
    """Pack the narrow integers of a product into 32-bit words, and multiply whole words where both sides are integers.

    y[m, n] += x[m, k] * w[k, n] on i8    ->    y[m, n] += stepwell.dot(xw[m, j], ww[n, j]), with four k to each j
    """
    packer = WordPacker(context.target)
    for function in functions(module):
        for op in function.walk("linalg.generic"):
            if not (op.parent and op.results and len(op.operands) > 2 and "reduction" in op["iterator_types"]):
                continue
            nest = read(op) if any(operand.type.is_integer for operand in op.operands) else None
            if nest is None or not nest.reductions or nest.has_jumps:
                continue
            if (dots := packer.dots(nest)) is not None:
                context.remark("pack_dot_words", op, reason_of(dots))
            if isinstance(dots, tuple):
                _replace_product(*dots)
            elif (nibbles := packer.nibbles(nest)) is not None:
                context.remark("pack_nibbles", op, reason_of(nibbles))
                if isinstance(nibbles, Nest):
                    rewrite_as(nibbles)
        erase_dead(function)
