"""Constant folding gives the bits that the reference computes, and `preserves_values` is true of every value."""

import itertools

import numpy as np
import pytest

import stepwell.dialects  # noqa: F401
from stepwell import reference
from stepwell.dialects import func
from stepwell.dialects.stablehlo import constant
from stepwell.errors import VerifyError
from stepwell.ir import Block, Builder, Operation, Region, TensorType
from stepwell.ir.types import FLOATS, IntegerType, bf16, f16, f32, f64, i1, integer_range, tf32
from stepwell.passes.stablehlo.canonicalize import preserves_values
from stepwell.passes.stablehlo.folding import fold

INTEGERS = [IntegerType(width, prefix) for width in (4, 8, 32, 64) for prefix in ("i", "ui")]
ELEMENTS = [i1, *INTEGERS, f16, bf16, f32, f64]
BINARY = ["add", "subtract", "multiply", "divide", "remainder", "maximum", "minimum", "and", "or", "xor"]


def edges(element):
    if element.is_float:
        return [0.0, -0.0, 2.5, -3.75, 1 + 2**-8 + 2**-30, 3e9, 1e-40, np.inf, np.nan]
    least, greatest = integer_range(element)
    return sorted({n for n in (least, -7, -1, 0, 1, 3, 257, 2**24 + 2**16 + 1, greatest) if least <= n <= greatest})


def agrees(name, element, numbers, result=None, **attributes):
    """Whether the op folded. If so, it gave what the reference does."""
    module = Operation("builtin.module", regions=[Region(Block())])
    b = Builder(Block())
    operands = [constant(b, number, TensorType((), element)) for number in numbers]
    try:
        value = b.value(f"stablehlo.{name}", operands, result and TensorType((), result), **attributes)
    except VerifyError:
        return False
    if (folded := fold(value.owner)) is None:
        return False
    b.op("func.return", [value])
    func.new_function(Builder(module.body), "main", b.block, [value.type])
    (expected,) = reference.run(module, [])
    assert folded.data.tobytes() == expected.tobytes() or (folded.data != folded.data and expected != expected), (
        name,
        numbers,
    )
    return True


@pytest.mark.parametrize("element", ELEMENTS, ids=str)
def test_folds_agree_with_the_reference(element):
    pairs = list(itertools.product(edges(element), repeat=2))
    folded = sum(agrees(name, element, pair) for name in BINARY for pair in pairs)
    folded += sum(agrees("compare", element, pair, comparison_direction=d) for d in ("LT", "NE") for pair in pairs)
    folded += sum(
        agrees(name, element, [x]) for name in ("abs", "negate", "not", "sign", "sqrt") for x in edges(element)
    )
    folded += sum(agrees("convert", element, [x], result) for result in ELEMENTS for x in edges(element))
    assert folded or element.width == 4


@pytest.mark.parametrize(
    "source", [t for t in (*FLOATS.values(), *INTEGERS, IntegerType(16)) if t.width <= 16], ids=str
)
def test_a_preserving_convert_keeps_every_value(source):
    bits = np.arange(1 << source.width, dtype=f"u{source.item_bytes}")
    with np.errstate(all="ignore"):
        values = bits.view(source.dtype).astype(np.float64)
        targets = [t for t in (*FLOATS.values(), *INTEGERS) if t is not tf32 and preserves_values(source, t)]
        assert f64 in targets
        for target in targets:
            np.testing.assert_array_equal(values.astype(target.dtype).astype(np.float64), values, err_msg=str(target))
