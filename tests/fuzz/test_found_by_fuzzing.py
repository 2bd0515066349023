"""Inputs of the kinds that the fuzzers found, and a short seeded run of their mutator."""

import random
from pathlib import Path

import fuzzing
import numpy as np
import pytest

import stepwell
from stepwell import pipeline
from stepwell.ir import Context, parse, verify


def compile_verifying_each_pass(text):
    pipeline.lower(parse(text), Context(), "vector", lambda _, module: verify(module))
    return stepwell.compile(text, cache=False)


def test_mutated_programs_are_read_back_or_refused():
    rng = random.Random(0)
    seeds = fuzzing.seeds([Path(__file__).parent.parent / "filecheck"])
    texts = [fuzzing.mutate(rng.choice(seeds), rng) for _ in range(400)]
    accepted = sum(map(fuzzing.read_back, texts))
    assert 0 < accepted < len(texts)


@pytest.mark.parametrize(
    "text",
    [
        '"func.func"() <{function_type = () -> (), sym_name = "f", sym_visibility = "@f"}> ({}) : () -> ()',
        'memref.global "secret" @g : memref<1xf32>',
    ],
)
def test_an_unknown_visibility_is_refused(text):
    with pytest.raises(stepwell.StepwellError, match="public, private, nested"):
        parse(text)


@pytest.mark.parametrize(("name", "element"), [("convert", "f64"), ("convert", "i64"), ("bitcast_convert", "f64")])
def test_conversions_to_and_from_index(name, element):
    text = f"""func.func @main(%x: tensor<3x{element}>) -> tensor<3x{element}> {{
      %i = stablehlo.{name} %x : (tensor<3x{element}>) -> tensor<3xindex>
      %j = stablehlo.maximum %i, %i : tensor<3xindex>
      %y = stablehlo.{name} %j : (tensor<3xindex>) -> tensor<3x{element}>
      return %y : tensor<3x{element}>
    }}"""
    x = np.array([-7, 0, 2**40], np.float64 if element == "f64" else np.int64)
    np.testing.assert_array_equal(compile_verifying_each_pass(text)(x), x)


def test_a_quantized_scalar_is_passed_as_its_storage():
    type_ = "!quant.uniform<i8:f32, 0.5>"
    text = f"func.func @main(%x: {type_}) -> {type_} {{ return %x : {type_} }}"
    assert compile_verifying_each_pass(text)(np.int8(-3)) == -3


@pytest.mark.parametrize(
    ("type_", "message"),
    [
        ("tensor<4x4x!quant.uniform<i8:f32:1, {0.5, 0.25}>>", "2 scales need an axis 1 of that size"),
        ("tensor<2x!quant.uniform<i8:f32:1, {0.5, 0.25}>>", "2 scales need an axis 1 of that size"),
        ("tensor<2x!quant.uniform<i8:f32, 0.5:300>>", "must be values of i8"),
        ("tensor<2x!quant.uniform<i8<5:-5>:f32, 0.5>>", "in order"),
        ("tensor<2x!quant.uniform<i8:f32, 0.0>>", "positive, finite scales"),
        ("vector<2147483648xf32>", "beyond the limit of 65,536 elements"),
    ],
)
def test_impossible_types_are_refused(type_, message):
    with pytest.raises(stepwell.StepwellError, match=message):
        stepwell.compile(f"func.func @main(%x: {type_}) -> {type_} {{ return %x : {type_} }}", cache=False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            'func.func @f(%x: i64) -> i32 { %y = "stepwell.optimization_barrier"(%x) : (i64) -> i32  return %y : i32 }',
            "expects the result type i64, found i32",
        ),
        (
            "func.func @f(%x: memref<2xcomplex<f32>>) {"
            '%y = "stepwell.complex_parts"(%x) : (memref<2xcomplex<f32>>) -> memref<99xf32>  return }',
            "expects the result type memref<4xf32>",
        ),
        ('func.func @f(%x: i8) -> i8 attributes {stepwell.kernel = "k"} { return %x : i8 }', "marked as a kernel"),
        (
            '"func.func"() <{function_type = () -> (), sym_name = "f"}> ({ ^a: "x.jump"()[^a] : () -> () }) : () -> ()',
            "entry block",
        ),
    ],
    ids=["barrier", "parts", "kernel", "entry"],
)
def test_what_the_passes_take_for_granted_is_verified(text, message):
    with pytest.raises(stepwell.StepwellError, match=message):
        verify(parse(text))
