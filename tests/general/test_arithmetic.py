"""Folding a constant gives what the generated code would."""

from decimal import Decimal

import numpy as np
import pytest

import stepwell
from stepwell import ir
from stepwell.dialects.arith import FLOAT_PREDICATES, INTEGER_PREDICATES
from stepwell.ir.definition import DEFINITIONS
from stepwell.ir.types import FLOATS, IntegerType, i1, integer_range
from stepwell.passes.general import arithmetic

SOURCES = [*(IntegerType(width) for width in (1, 4, 8, 64)), *(FLOATS[name] for name in ("bf16", "f32", "f64"))]
RESULTS = [*SOURCES, FLOATS["f16"]]
PREDICATES = {"arith.cmpi": INTEGER_PREDICATES, "arith.cmpf": FLOAT_PREDICATES}
ROUNDED = {*arithmetic._ON_DOUBLES}
UNSPECIFIED_ZERO = ("arith.maxnumf", "arith.minnumf")


def samples(element):
    if element.is_float:
        sizes = [0, 1e-40, 0.49999997, 0.5, 1, 1 + 2**-8 + 2**-40, 2.5, 127.9, 128, 3e9, 2.0**63, 2.0**64, np.inf]
        return np.array([*sizes, *(-size for size in sizes), np.nan]).astype(element.dtype)
    least, greatest = integer_range(element)
    numbers = {least, least + 1, -5, -1, 0, 1, 2, 3, 7, greatest - 1, greatest}
    return np.array([n for n in sorted(numbers) if least <= n <= greatest]).astype(element.dtype)


def valid_ops(b, x, y):
    """Each op that `evaluate` knows, in each form that takes operands of this type."""
    for name in arithmetic.NAMES:
        definition = DEFINITIONS[name]
        operands = [x, y, x][: len(definition.operands.names)]
        for predicate in PREDICATES.get(name, "-").split():
            for result in [None] if definition.infer else map(x.type.with_element, RESULTS):
                op = b.op(
                    name, operands, result and [result], **({"predicate": predicate} if name in PREDICATES else {})
                )
                try:
                    definition.verify(op)
                    yield op
                except stepwell.StepwellError:
                    op.erase()


@pytest.mark.parametrize("element", SOURCES, ids=str)
def test_evaluate_agrees_with_native_code(element):
    x, y = (grid.reshape(-1) for grid in np.meshgrid(samples(element), samples(element)))
    type_ = ir.TensorType(x.shape, element)
    module = ir.parse(f"func.func @main(%x: {type_}, %y: {type_}) {{ return }}")
    function = module.body.first
    ops = list(valid_ops(ir.Builder.before(function.body.terminator), *function.body.arguments))
    function.body.terminator.set_operands([op.result for op in ops])
    stepwell.dialects.func.set_signature(function, [op.result.type for op in ops])
    compared = 0
    for op, native in zip(ops, stepwell.compile(ir.to_text(module))(x, y), strict=True):
        operands = [x, y, x][: len(op.operands)]
        folded = arithmetic.evaluate(op, operands)
        if folded is None:
            continue
        compared += 1
        assert folded.dtype == native.dtype
        scalars = np.array([arithmetic.evaluate(op, [each[i] for each in operands]) for i in range(0, len(x), 7)])
        wide = np.float64 if op.result.type.is_float else np.int64
        folded, native, scalars = (array.astype(wide) for array in (folded, native, scalars))
        label = f"{op.name} {op.attributes} to {op.result.type}"
        np.testing.assert_allclose(scalars, folded[::7], rtol=1e-15, err_msg=label)
        if op.name in ROUNDED:
            tolerance = 8 * 2.0**-element.mantissa_bits
            np.testing.assert_allclose(folded, native, rtol=tolerance, atol=1e-39, err_msg=label)
            continue
        defined = np.ones(len(x), bool)
        if op.name.startswith("arith.sh"):
            defined = (y.astype(np.int64) >= 0) & (y.astype(np.int64) < element.width)
        np.testing.assert_array_equal(folded[defined], native[defined], err_msg=label)
        if op.name not in UNSPECIFIED_ZERO and op.result.type.element is not i1:
            zeros = (native == 0) & defined
            np.testing.assert_array_equal(np.signbit(folded[zeros]), np.signbit(native[zeros]), err_msg=label)
    assert compared > 30


def test_exp2_and_log2_of_doubles_fold_to_the_nearest():
    def folded(name, x):
        type_ = ir.TensorType(x.shape, FLOATS["f64"])
        return arithmetic.evaluate(ir.Operation(name, [ir.Value(type_)], [type_]), [x]).tolist()

    x, whole = np.arange(1, 200) / 64, np.arange(-1074, 1024)
    assert folded("math.exp2", x) == [float(2 ** Decimal(each)) for each in x]
    assert folded("math.log2", x) == [float(Decimal(each).ln() / Decimal(2).ln()) for each in x]
    assert folded("math.exp2", whole.astype(np.float64)) == np.ldexp(1.0, whole).tolist()
    assert folded("math.log2", np.ldexp(1.0, whole)) == whole.tolist()
