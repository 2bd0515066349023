"""`verify=True` finds planted faults, and lets rounding pass."""

import platform
import shlex
from collections import OrderedDict

import numpy as np
import pytest
from click.testing import CliRunner

import stepwell
from stepwell import cache, cli, pipeline
from stepwell.backend import program
from stepwell.dialects import stablehlo
from stepwell.ir import Builder, Pass, parse, splat_of
from stepwell.ir.types import f32
from stepwell.verification.blame import BACK_END, MismatchError
from stepwell.verification.expectation import Call, Expectation

random = np.random.default_rng(0)

CHAIN = """func.func @main(%x: tensor<6x8xf32>, %w: tensor<8x8xf32>) -> (tensor<6x8xf32>, tensor<6x8xf32>) {
  %a = stablehlo.dot %x, %w : (tensor<6x8xf32>, tensor<8x8xf32>) -> tensor<6x8xf32>
  %b = stablehlo.tanh %a : tensor<6x8xf32>
  %c = stablehlo.subtract %b, %x : tensor<6x8xf32>
  %d = stablehlo.dot %c, %w : (tensor<6x8xf32>, tensor<8x8xf32>) -> tensor<6x8xf32>
  %e = stablehlo.negate %d : tensor<6x8xf32>
  return %b, %e : tensor<6x8xf32>, tensor<6x8xf32>
}"""
X, W = random.standard_normal((6, 8), np.float32), random.standard_normal((8, 8), np.float32)

RESCALE = """func.func @main(%x: tensor<4xf16>) -> tensor<4xf16> {
  %first = stablehlo.constant dense<256.0> : tensor<4xf16>
  %second = stablehlo.constant dense<512.0> : tensor<4xf16>
  %a = stablehlo.sine %x : tensor<4xf16>
  %b = stablehlo.multiply %a, %first : tensor<4xf16>
  %c = stablehlo.multiply %b, %second : tensor<4xf16>
  %d = stablehlo.negate %c : tensor<4xf16>
  return %d : tensor<4xf16>
}"""


@pytest.fixture(autouse=True)
def reproducers(tmp_path, monkeypatch):
    monkeypatch.setenv("STEPWELL_REPRODUCERS", str(tmp_path))
    monkeypatch.setattr(cache, "recent_objects", OrderedDict())  # No faulty kernel outlives its test.


@pytest.fixture
def plant(monkeypatch):
    def add(stage, position, function):
        passes = list(pipeline.PASSES[stage])
        passes.insert(position, Pass("planted", lambda module, context: function(module)))
        monkeypatch.setitem(pipeline.PASSES, stage, passes)

    return add


def swap_operands(module):
    for op in module.walk("stablehlo.subtract", "arith.subf"):
        op.set_operands(op.operands[::-1])


def merge_scales(module):
    """(x * a) * b -> x * (a * b), although a * b may not fit the type."""
    for outer in module.walk("stablehlo.multiply"):
        inner = outer.operands[0].made_by("stablehlo.multiply")
        if inner and None not in (scales := [splat_of(op.operands[1]) for op in (inner, outer)]):
            merged = stablehlo.constant(Builder.before(outer), scales[0] * scales[1], outer.result.type)
            outer.set_operands([inner.operands[0], merged])


def mismatch(text, *arguments, **options):
    with pytest.raises(MismatchError) as caught:
        stepwell.compile(text, verify=True, **options)(*arguments)
    return caught.value


def ops_of(path):
    return [op.name for op in parse(path.read_text()).body.first.body if not op.has("constant")][:-1]


def test_a_right_program_passes():
    found = stepwell.compile(CHAIN, verify=True)(X, W)
    np.testing.assert_allclose(found[0], np.tanh(X @ W), atol=1e-5)


@pytest.mark.parametrize(("stage", "position"), [("stablehlo", 3), ("linalg", 4), ("vector", 1)])
def test_a_planted_pass_is_named_with_the_line(plant, stage, position):
    plant(stage, position, swap_operands)
    error = mismatch(CHAIN, X, bind={1: W})
    assert (error.culprit, error.location.line) == ("planted", 4)
    assert "output 1 of @main" in str(error)
    assert ops_of(error.reproducer) == ["stablehlo.subtract"]


def test_an_f16_rescale_that_overflows(plant):
    plant("stablehlo", 0, merge_scales)
    error = mismatch(RESCALE, np.float16([0.001, 0.01, -0.1, 0.25]))
    assert (error.culprit, error.location.line) == ("planted", 6)
    assert "it is -inf" in str(error)
    assert ops_of(error.reproducer) == ["stablehlo.multiply"] * 2


def test_the_reproducer_reproduces_from_the_command_line(plant, monkeypatch):
    plant("linalg", 4, swap_operands)
    path = mismatch(CHAIN, X, W).reproducer
    monkeypatch.chdir(path.parent)
    command = shlex.split(path.read_text().splitlines()[0])[2:]
    result = CliRunner().invoke(cli.main, command)
    assert result.exit_code == 1
    assert "first differ after the pass 'planted'" in result.output
    assert "stablehlo.subtract" in result.output


def test_a_fault_after_the_last_pass(monkeypatch):
    translate = program.translate_kernel

    def faulty(kernel, *arguments):
        swap_operands(kernel)
        return translate(kernel, *arguments)

    monkeypatch.setattr(program, "translate_kernel", faulty)
    assert mismatch(CHAIN, X, W).culprit == BACK_END


def test_memrefs_that_are_changed_in_place(plant):
    text = """func.func @main(%x: memref<6x8xf32>, %y: memref<6x8xf32>) {
      linalg.sub ins(%x, %y : memref<6x8xf32>, memref<6x8xf32>) outs(%y : memref<6x8xf32>)
      return
    }"""
    y = np.ones_like(X)
    stepwell.compile(text, verify=True)(X, y)
    np.testing.assert_array_equal(y, X - 1)
    plant("linalg", 0, swap_operands)
    assert mismatch(text, X, y).culprit == "planted"


def test_donation_state_and_dynamic_shapes():
    counter = stepwell.compile(
        """ml_program.global private mutable @sum(dense<1> : tensor<2xi32>) : tensor<2xi32>
        func.func @main(%x: tensor<2xi32> {tf.aliasing_output = 0 : i32}) -> tensor<2xi32> {
          %old = ml_program.global_load @sum : tensor<2xi32>
          %new = stablehlo.add %old, %x : tensor<2xi32>
          ml_program.global_store @sum = %new : tensor<2xi32>
          return %new : tensor<2xi32>
        }""",
        verify=True,
    )
    assert [counter(np.int32([1, 2])).tolist() for _ in range(2)] == [[2, 3], [3, 5]]
    negate = stepwell.compile(
        "func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {"
        "%y = stablehlo.negate %x : tensor<?xf32>  return %y : tensor<?xf32> }",
        verify=True,
    )
    assert [negate(X[0, :n]).tolist() for n in (2, 5)] == [(-X[0, :n]).tolist() for n in (2, 5)]


def expectation(body, *arguments, result=f32, **options):
    text = f"func.func @main(%x: tensor<1000xf32>) -> tensor<{result}> {{ {body}  return %y : tensor<{result}> }}"
    return Expectation(Call(parse(text), "main", arguments), **options)


DOT = """%ones = stablehlo.constant dense<1.0> : tensor<1000xf32>
         %y = stablehlo.dot %x, %ones : (tensor<1000xf32>, tensor<1000xf32>) -> tensor<f32>"""


def test_a_sum_that_cancels_may_be_reordered_but_not_be_wrong():
    half = random.standard_normal(500, np.float32) * 100
    x = random.permutation(np.concatenate([half, -half]))
    expected = expectation(DOT, x)
    assert np.cumsum(x)[-1] != 0
    assert expected.difference([np.cumsum(x)[-1]]) is None
    assert expected.difference([np.float32(0.5)]) is not None


def test_a_lossy_option_widens_the_tolerance():
    x = random.standard_normal(1000, np.float32)
    rounded = np.float32((np.rint(x * 32) / 32).sum())
    assert expectation(DOT, x).difference([rounded]) is not None
    assert expectation(DOT, x, quantize_activations="i8").difference([rounded]) is None
    assert expectation(DOT, x, quantize_activations="i16").difference([rounded]) is not None


@pytest.mark.parametrize("value", [0.1, 0.3, 0.7, 0.9])
def test_equal_terms_round_alike_and_raise_no_alarm(value):
    x, w = np.full((8, 3000), value, np.float32), np.ones((3000, 32), np.float32)
    text = """func.func @main(%x: tensor<8x3000xf32>, %w: tensor<3000x32xf32>) -> tensor<8x32xf32> {
      %y = stablehlo.dot %x, %w : (tensor<8x3000xf32>, tensor<3000x32xf32>) -> tensor<8x32xf32>
      return %y : tensor<8x32xf32>
    }"""
    expected = Expectation(Call(parse(text), "main", [x, w]))
    in_order = np.full((8, 32), np.cumsum(x[0])[-1])
    assert expected.difference([in_order]) is None
    assert expected.difference([in_order * np.float32(1.005)]) is not None


def test_rounded_activations_may_cross_a_threshold_a_few_deviations_away():
    body = DOT.replace("%y", "%sum") + "%y = stablehlo.floor %sum : tensor<f32>"
    x = np.float32(np.r_[1, 0.2, np.tile([0.01, -0.01], 499)])  # The sum is 1.2, and a deviation of it about 0.07.
    expected = expectation(body, x, quantize_activations="i8")
    assert expected.outputs[0] == 1
    assert expected.difference([np.float32(0)]) is None
    assert expected.difference([np.float32(4)]) is not None


def test_an_outlier_coarsens_the_rounding_of_small_activations():
    weights = np.r_[0, random.integers(-8, 8, 999)]
    body = DOT.replace("dense<1.0>", f"dense<{weights.astype(float).tolist()}>")
    x = np.float32(np.r_[32767, random.standard_normal(999)])  # So a step of 16 bits is 1.
    expected = expectation(body, x, quantize_activations="i16")
    assert expected.difference([np.float32(np.rint(x) @ weights)]) is None
    assert expected.difference([np.float32(x @ weights + 1000)]) is not None


def test_a_sum_that_is_all_rounding_error_may_be_zero():
    x = np.float32(np.r_[1e-9, 1, -1, np.zeros(997)])
    expected = expectation(DOT.replace("%y", "%sum") + "%y = stablehlo.sign %sum : tensor<f32>", x)
    assert expected.outputs[0] == 1
    assert expected.difference([np.float32(0)]) is None


def test_integers_must_be_equal_and_nan_must_be_nan():
    x = np.full(1000, 2.5, np.float32)
    whole = expectation("%y = stablehlo.convert %x : (tensor<1000xf32>) -> tensor<1000xi32>", x, result="1000xi32")
    assert "1 of 1000" in whole.difference([np.int32([2] * 999 + [3])]).description
    roots = expectation("%y = stablehlo.sqrt %x : tensor<1000xf32>", -x, result="1000xf32")
    assert roots.difference([x * np.nan]) is None
    assert roots.difference([x * 0]) is not None


def rerun(error, monkeypatch):
    """What the command at the head of the reproducer prints."""
    monkeypatch.chdir(error.reproducer.parent)
    result = CliRunner().invoke(cli.main, shlex.split(error.reproducer.read_text().splitlines()[0])[2:])
    assert result.exit_code == 1
    return result.output


def test_a_fault_inside_loops_and_branches_is_placed_at_its_line_of_python(plant, monkeypatch):
    jax = pytest.importorskip("jax")

    def late(state):
        difference = jax.numpy.cos(state) - X
        return 2 * difference

    def model(x):
        return jax.lax.fori_loop(0, 11, lambda i, state: jax.lax.cond(i == 10, late, jax.numpy.sin, state), x).sum(0)

    plant("linalg", 4, swap_operands)
    with pytest.raises(MismatchError) as caught:
        stepwell.jit(model, verify=True)(X)
    assert str(caught.value).endswith("difference = jax.numpy.cos(state) - X")
    assert ops_of(caught.value.reproducer) == ["stablehlo.subtract"]
    assert "the pass 'planted'" in rerun(caught.value, monkeypatch)


@pytest.mark.parametrize("scratch", ["%x", "%t"])
def test_a_function_on_memrefs_is_reduced_and_its_name_stays_text(plant, monkeypatch, scratch):
    m = "memref<6x8xf32>"
    text = rf"""func.func @"a b; \22c\0A"(%x: {m}, %y: {m}) {{ {f"%t = memref.alloc() : {m}" * (scratch == "%t")}
      linalg.exp ins(%x : {m}) outs({scratch} : {m})
      linalg.sub ins({scratch}, %y : {m}, {m}) outs(%y : {m})
      linalg.abs ins(%x : {m}) outs(%x : {m})
      return
    }}
    func.func @main() {{ return }}"""
    plant("linalg", 0, swap_operands)
    with pytest.raises(MismatchError) as caught:
        stepwell.compile(text, verify=True, cpu="native", threads=3)['a b; "c\n'](X.copy(), 2 * X)
    error = caught.value
    assert error.location.line == 3
    assert ops_of(error.reproducer) == ["memref.alloc", "linalg.exp"] * (scratch == "%t") + ["linalg.sub"]
    assert "--threads=3" in error.reproducer.read_text()
    assert "the pass 'planted'" in rerun(error, monkeypatch)


def test_the_reproducer_is_for_the_same_cpu(plant):
    plant("linalg", 4, swap_operands)
    cpu = {"x86_64": "x86-64", "aarch64": "generic"}[platform.machine()]
    assert f"--cpu={cpu} " in mismatch(CHAIN, X, W, cpu=cpu).reproducer.read_text()


GLOBAL = """ml_program.global private mutable @g({first}) : {type}
func.func @main(%x: {type}) -> {type} {{
  %old = ml_program.global_load @g : {type}
  %new = arith.subf %old, %x : {type}
  ml_program.global_store @g = {stored} : {type}
  return {returned} : {type}
}}"""


@pytest.mark.parametrize(("type_", "first"), [("tensor<f32>", "dense<5.0> : tensor<f32>"), ("f32", "5.0 : f32")])
def test_a_fault_that_needs_the_globals_of_earlier_calls(plant, monkeypatch, type_, first):
    plant("stablehlo", 0, swap_operands)
    module = stepwell.compile(GLOBAL.format(type=type_, first=first, stored="%new", returned="%new"), verify=True)
    assert module(5.0) == 0
    with pytest.raises(MismatchError) as caught:
        module(5.0)
    assert (caught.value.culprit, caught.value.location.line) == ("planted", 4)
    assert "it is 5.0, and should be -5.0" in rerun(caught.value, monkeypatch)


def test_a_fault_that_does_not_recur_is_blamed_on_no_pass(plant):
    plant("stablehlo", 0, swap_operands)
    module = stepwell.compile(GLOBAL.format(type="f32", first="5.0 : f32", stored="%new", returned="%old"), verify=True)
    assert module(1.0) == 5
    with pytest.raises(MismatchError, match="an earlier call's globals"):
        module(1.0)


def test_a_mismatch_is_told_even_if_its_reproducer_cannot_be_written(plant, monkeypatch):
    monkeypatch.setenv("STEPWELL_REPRODUCERS", "/dev/null/folder")
    plant("linalg", 4, swap_operands)
    error = mismatch(CHAIN, X, W)
    assert (error.culprit, error.reproducer) == ("planted", None)
    assert "cannot write /dev/null/folder" in str(error)


def test_only_what_depends_on_rng_goes_unchecked(plant):
    t = "tensor<2000xf32>"
    text = f"""func.func @main(%a: tensor<f32>, %b: tensor<f32>, %x: {t}) -> (tensor<2000xi1>, tensor<f32>) {{
      %shape = stablehlo.constant dense<2000> : tensor<1xi64>
      %u = stablehlo.rng %a, %b, %shape, distribution = UNIFORM : (tensor<f32>, tensor<f32>, tensor<1xi64>) -> {t}
      %dropped = stablehlo.compare LT, %u, %x : ({t}, {t}) -> tensor<2000xi1>
      %width = stablehlo.subtract %b, %a : tensor<f32>
      return %dropped, %width : tensor<2000xi1>, tensor<f32>
    }}"""
    arguments = 0.0, 1.0, np.full(2000, 0.05, np.float32)
    assert 50 < stepwell.compile(text, verify=True)(*arguments)[0].sum() < 150
    plant("linalg", 4, swap_operands)
    error = mismatch(text, *arguments)
    assert (error.culprit, error.location.line) == ("planted", 5)
