"""Programs with dynamic shapes become static, and keep their values."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export, lax

import stepwell
from stepwell import pipeline, reference
from stepwell.dialects import func
from stepwell.dialects.stablehlo import constant
from stepwell.errors import ArgumentError, CompileError
from stepwell.ir import DYNAMIC, Builder, Context, parse, symbols, to_text, verify
from stepwell.passes.general.refine_types import refine_types
from stepwell.passes.general.refiner import specialize_arguments

DYNAMIC_FILES = Path(__file__).parents[3] / "shared" / "conformance" / "dynamic"
PROGRAMS = Path(__file__).with_name("dynamic.mlir").read_text()

FUNCTIONS = {
    "mean": lambda x: x.reshape(-1, 2).mean(0) + jnp.arange(x.shape[0]).sum(),
    "pad_and_slice": lambda x: jnp.pad(x, ((1, x.shape[0]), (0, 0)))[1:, ::2],
    "dynamic_slice": lambda x: lax.dynamic_slice(x, (0, jnp.argmax(x[0])), (x.shape[0], x.shape[1] // 2)),
    "gather": lambda x: x[:, jnp.array([1, 0, 3])],
    "scan": lambda x: lax.scan(lambda total, row: (total + row * x.shape[0], total), x[0], x),
    "cond": lambda x: lax.cond(x[0, 0] > 0, lambda: jnp.ones_like(x), lambda: x),
    "top_k": lambda x: lax.top_k(x, x.shape[1] // 2),
    "approx_max_k": lambda x: lax.approx_max_k(x, x.shape[1] // 2),
    "cumsum": lambda x: jnp.cumsum(x, 1),
    "convolution": lambda x: lax.conv(x[:, None], jnp.ones((2, 1, 3)), (2,), "SAME"),
    "random": lambda x: jax.random.bits(jax.random.key(1, impl="rbg"), x.shape),
    "solve": lambda x: jnp.linalg.solve(x @ x.T + 9 * jnp.eye(x.shape[0]), x),
    "platform": lambda x: lax.platform_dependent(x, cpu=jnp.sin, default=jnp.cos),
}


def exported(function, platforms=("cpu",)):
    shape = jax.ShapeDtypeStruct(export.symbolic_shape("b, 2*c + 2"), np.float32)
    return export.export(jax.jit(function), platforms=platforms)(shape)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_symbolic_sizes_match_jax(name):
    module = stepwell.compile(exported(FUNCTIONS[name], ("cuda", "cpu") if name == "platform" else ("cpu",)))
    x = np.random.default_rng(0).standard_normal((3, 6), np.float32)
    for found, expected in zip(jax.tree.leaves(module(x)), jax.tree.leaves(jax.jit(FUNCTIONS[name])(x)), strict=True):
        np.testing.assert_allclose(found, expected, 1e-5, 1e-6)


def test_a_failed_shape_assertion_has_its_numbers():
    with pytest.raises(ArgumentError, match=r"Division had remainder 1 when computing the value of 'c'.*'b' = 3"):
        stepwell.compile(exported(jnp.sin))(np.zeros((3, 5), np.float32))


def compiled(arguments, body):
    return stepwell.compile(f"func.func @main({arguments}) -> tensor<?xf32> {{ {body} \n return %r : tensor<?xf32> }}")


def test_shapes_that_do_not_fit_are_refused():
    module = compiled("%x: tensor<?xf32>, %y: tensor<?xf32>", "%r = stablehlo.add %x, %y : tensor<?xf32>")
    with pytest.raises(ArgumentError, match=r"'stablehlo.add' expects operands of one shape.*2xf32.*3xf32"):
        module(np.zeros(2, np.float32), np.zeros(3, np.float32))


def test_a_size_from_data_is_refused():
    with pytest.raises(CompileError, match="not known until the program runs"):
        compiled("%n: tensor<1xi32>", "%r = stablehlo.dynamic_iota %n, dim = 0 : (tensor<1xi32>) -> tensor<?xf32>")


def test_a_growing_carry_is_refused():
    loop = """%r = stablehlo.while(%a = %x) : tensor<?xf32> cond { stablehlo.return %p : tensor<i1> } do {
      %b = stablehlo.concatenate %a, %a, dim = 0 : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
      stablehlo.return %b : tensor<?xf32> }"""
    with pytest.raises(CompileError, match="changes from one iteration to the next"):
        compiled("%x: tensor<?xf32>, %p: tensor<i1>", loop)(np.zeros(2, np.float32), np.array(False))


def test_a_bound_is_a_limit():
    bounded = "tensor<?xf32, #stablehlo.bounds<4>>"
    module = compiled(f"%x: {bounded}", f"%r = stablehlo.negate %x : ({bounded}) -> tensor<?xf32>")
    np.testing.assert_array_equal(module(np.ones(3, np.float32)), [-1, -1, -1])
    with pytest.raises(ArgumentError, match="bounds<4>"):
        module(np.ones(5, np.float32))


def refined(name, shapes):
    module = parse(PROGRAMS)
    specialize_arguments(symbols(module)[name], shapes)
    verify(module)
    refine_types(module, Context())
    verify(module)
    return module


@pytest.mark.parametrize(
    ("name", "shapes"),
    [("matmul", [(3, 4), (4, 5)]), ("reshapes", [(3, 4)]), ("loops", [(6,)]), ("buffers", [(3, 4), (3, 2)])],
)
def test_hand_written_programs_become_static(name, shapes):
    module = refined(name, shapes)
    assert "?x" not in to_text(symbols(module)[name])
    outcomes = []
    for run in (
        lambda *x: reference.run(parse(PROGRAMS), x, name),
        lambda *x: reference.run(module, x, name),
        stepwell.compile(PROGRAMS)[name],
    ):
        arrays = [np.arange(np.prod(shape), dtype=np.float32).reshape(shape) for shape in shapes]
        outcomes.append([*jax.tree.leaves(run(*arrays)), *arrays])
    np.testing.assert_equal(outcomes[1], outcomes[0])
    np.testing.assert_equal(outcomes[2], outcomes[0])


def test_a_size_that_a_loop_changes_stays_dynamic():
    assert symbols(refined("grows", [(2, 3)]))["grows"]["function_type"].results[0].shape == (DYNAMIC, 3)


@pytest.mark.parametrize(
    ("name", "shapes"), [("matmul", [(3, 4), (5, 5)]), ("reshapes", [(3, 3)]), ("buffers", [(3, 4), (2, 2)])]
)
def test_hand_written_programs_refuse_shapes_that_do_not_fit(name, shapes):
    with pytest.raises(ArgumentError, match="the shapes do not fit"):
        refined(name, shapes)


@pytest.mark.skipif(not DYNAMIC_FILES.exists(), reason="StableHLO's test files are absent")
def test_upstream_dynamic_files_become_static():
    """Their leading scalar arguments are the symbolic sizes."""
    for path in sorted(DYNAMIC_FILES.glob("*.mlir"))[::3]:
        module = parse(path.read_text(), path.name)
        main = symbols(module)["main"]
        attributes, b = func.argument_attributes(main), Builder(main.body, main.body.first)
        while attributes and not attributes[0] and main.body.arguments[0].type.text == "tensor<i64>":
            size, attributes = main.body.arguments.pop(0), attributes[1:]
            size.replace_uses(constant(b, 4, size.type))
        func.set_signature(main, arg_attrs=attributes)
        specialize_arguments(main, [[4 if n == DYNAMIC else n for n in x.shape] for x in main.body.arguments])
        pipeline.lower(module, Context(), "stablehlo")
        verify(module)
        assert "?" not in to_text(module), path
