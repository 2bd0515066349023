"""What the two passes leave for the back end."""

import pytest

import stepwell.dialects  # noqa: F401
from stepwell.ir import Context, parse, to_text, verify
from stepwell.passes.math.complex import expand_complex
from stepwell.passes.math.expand import expand_math
from stepwell.target import resolve


def expanded(pass_, type_, body, cpu="avx2"):
    module = parse(f"func.func @main(%x: {type_}) -> {type_} {{\n{body}\nreturn %y : {type_} }}")
    pass_(module, Context(resolve("x86_64-linux-gnu", cpu)))
    verify(module)
    return module


def names(module):
    return [op.name for op in module.body.first.body if op.name not in ("arith.constant", "func.return")]


@pytest.mark.parametrize(("name", "limit"), [("exp", 16), ("tanh", 17), ("erf", 16), ("erfc", 32)])
def test_hot_functions_stay_short(name, limit):
    """Bitcasts are free, a comparison goes with its select, and a negation with its multiply-add."""
    ops = names(expanded(expand_math, "vector<8xf32>", f"%y = math.{name} %x : vector<8xf32>"))
    assert f"math.{name}" not in ops
    assert sum(op not in ("arith.bitcast", "arith.cmpf", "arith.negf") for op in ops) <= limit


def test_no_fused_multiply_add_without_the_instruction():
    assert "math.fma" not in names(expanded(expand_math, "f32", "%y = math.exp %x : f32", "baseline"))


def test_a_second_run_changes_nothing():
    module = expanded(expand_math, "vector<8xf16>", "%y = math.sin %x : vector<8xf16>")
    text = to_text(module)
    expand_math(module, Context(resolve("x86_64-linux-gnu", "avx2")))
    assert to_text(module) == text


def test_complex_numbers_are_taken_apart_once():
    body = "%c = complex.conj %x : complex<f32>\n%y = complex.exp %c : complex<f32>"
    ops = names(expanded(expand_complex, "complex<f32>", body))
    assert [op for op in ops if op.startswith("complex.")] == ["complex.re", "complex.im", "complex.create"]
