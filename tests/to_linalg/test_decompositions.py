import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from to_linalg.oracles import array, assert_matches_jax, assert_matches_reference, assert_same, native

import stepwell
from stepwell import ir


def program(op, operands, results, attributes=""):
    """A function of one op, in the generic form. Types are given without `tensor<>`."""
    inputs, outputs = ([f"tensor<{each}>" for each in types.split()] for types in (operands, results))
    names, returned = [f"%x{i}" for i in range(len(inputs))], ", ".join(f"%r#{i}" for i in range(len(outputs)))
    return f"""func.func @main({", ".join(map("{}: {}".format, names, inputs))}) -> ({", ".join(outputs)}) {{
      %r:{len(outputs)} = "{op}"({", ".join(names)}) {{{attributes}}} : ({", ".join(inputs)}) -> ({", ".join(outputs)})
      return {returned} : {", ".join(outputs)}
    }}"""


@pytest.mark.parametrize("length", [1, 2, 7, 128, 131, 255, 262, 1000, 4096])
def test_fft_of_any_length(length):
    def function(z):
        return jnp.fft.fft(z), jnp.fft.ifft(z), jnp.fft.rfft(z.real), jnp.fft.irfft(z[:, : length // 2 + 1], length)

    assert_matches_jax(function, array((3, length), "complex64"), tolerance=2e-6)


@pytest.mark.parametrize("shape", [(2, 3, 4, 5), (130, 2, 6)])
def test_fft_over_three_axes_in_f64(shape):
    def function(z):
        return [f(z, axes=(-3, -2, -1)) for f in (jnp.fft.fftn, jnp.fft.irfftn)], jnp.fft.rfft2(z.real)

    assert_matches_jax(function, array(shape, "complex128"), tolerance=1e-14)


@pytest.mark.parametrize("algorithm", ["RNG_THREE_FRY", "RNG_PHILOX", "RNG_DEFAULT"])
@pytest.mark.parametrize(
    ("shape", "dtype"), [((), "uint32"), ((3, 4), "uint32"), ((3, 7, 5), "uint8"), ((5,), "uint64"), ((0,), "uint16")]
)
def test_random_bits_are_those_of_xla(algorithm, shape, dtype):
    state = np.array([0x0123456789ABCDEF, 2**64 - 2], "uint64")
    assert_matches_jax(lambda s: lax.rng_bit_generator(s, shape, dtype, lax.RandomAlgorithm[algorithm]), state)


@pytest.mark.parametrize(("distribution", "mean", "deviation"), [("UNIFORM", 2, 1 / 3**0.5), ("NORMAL", 1, 3)])
def test_rng_has_its_distribution_and_never_repeats(distribution, mean, deviation):
    draw = f"stablehlo.rng %a, %b, %s, distribution = {distribution} : (tensor<f32>, tensor<f32>, tensor<1xi64>)"
    text = f"""func.func @main(%a: tensor<f32>, %b: tensor<f32>) -> (tensor<40000xf32>, tensor<40000xf32>) {{
      %s = stablehlo.constant dense<40000> : tensor<1xi64>
      %x = {draw} -> tensor<40000xf32>
      %y = {draw} -> tensor<40000xf32>
      return %x, %y : tensor<40000xf32>, tensor<40000xf32>
    }}"""
    x, y = native(text, np.array(1, "float32"), np.array(3, "float32"))
    assert (x.mean(), x.std(), np.corrcoef(x, y)[0, 1]) == pytest.approx((mean, deviation, 0), abs=0.05)


@pytest.mark.parametrize("lower", [True, False])
@pytest.mark.parametrize(("element", "dtype"), [("f32", "float32"), ("complex<f64>", "complex128")])
def test_cholesky_reads_one_triangle(element, dtype, lower):
    x = array((2, 6, 6), dtype)
    x = x @ x.conj().swapaxes(1, 2) + np.eye(6, dtype=dtype)
    spoiled = np.where(np.tri(6, dtype=bool) if lower else np.tri(6, dtype=bool).T, x, np.nan)
    text = program("stablehlo.cholesky", f"2x6x6x{element}", f"2x6x6x{element}", f"lower = {str(lower).lower()}")
    assert_same(native(text, spoiled), [np.linalg.cholesky(x, upper=not lower)], 1e-5)


@pytest.mark.parametrize("transpose", ["NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"])
@pytest.mark.parametrize("flags", ["true true false", "true false true", "false true true", "false false false"])
def test_triangular_solve(flags, transpose):
    attributes = "left_side = {}, lower = {}, unit_diagonal = {}".format(*flags.split())
    shape = (2, 4, 3) if flags.startswith("true") else (2, 3, 4)
    sides = "{}x{}x{}xcomplex<f32>".format(*shape)
    attributes += f", transpose_a = #stablehlo<transpose {transpose}>"
    text = program("stablehlo.triangular_solve", f"2x4x4xcomplex<f32> {sides}", sides, attributes)
    assert_matches_reference(text, array((2, 4, 4), "complex64"), array(shape, "complex64"), tolerance=1e-5)


@pytest.mark.parametrize(
    ("op", "operands", "results"),
    [
        ("inference", "2x3x4xf32 3xf32 3xf32 3xf32 3xf32", "2x3x4xf32"),
        ("training", "2x3x4xf32 3xf32 3xf32", "2x3x4xf32 3xf32 3xf32"),
        ("grad", "2x3x4xf32 3xf32 3xf32 3xf32 2x3x4xf32", "2x3x4xf32 3xf32 3xf32"),
    ],
)
def test_batch_norm(op, operands, results):
    text = program(f"stablehlo.batch_norm_{op}", operands, results, "epsilon = 0.01 : f32, feature_index = 1")
    arguments = [abs(array([int(size) for size in each.split("x")[:-1]])) for each in operands.split()]
    assert_matches_reference(text, *arguments, tolerance=1e-5)


@pytest.mark.parametrize("formula", ["ab,bc->ca", "abc,dca->da", "aab,bc->ac", "ab,cd->bd", "aba->b", "abc->ca"])
def test_einsum(formula):
    inputs, output = formula.split("->")
    sizes = {"a": 2, "b": 3, "c": 4, "d": 5}
    types = ["".join(f"{sizes[letter]}x" for letter in each) + "i32" for each in (*inputs.split(","), output)]
    op = "stablehlo.einsum" if "," in inputs else "stablehlo.unary_einsum"
    arguments = [array([sizes[letter] for letter in each], "int32") for each in inputs.split(",")]
    text = program(op, " ".join(types[:-1]), types[-1], f'einsum_config = "{formula}"')
    assert_same(native(text, *arguments), [np.einsum(formula, *arguments)])


def test_torch_index_select():
    text = program("stablehlo.torch_index_select", "2x3x4x5xf32 2x6xi32", "2x3x6x5xf32", "dim = 2, batch_dims = 1")
    x, index = array((2, 3, 4, 5)), array((2, 6), "int32") % 4
    assert_same(native(text, x, index), [np.stack([x[n][:, index[n]] for n in range(2)])])


def test_implicit_broadcast():
    text = program("chlo.broadcast_subtract", "3xf32 3x2xf32", "3x2xf32", "broadcast_dimensions = array<i64: 0>")
    x, y = array(3), array((3, 2))
    assert_same(native(text, x, y), [x[:, None] - y])


def test_ragged_dot():
    numbers = "ragged_dot_dimension_numbers = #chlo.ragged_dot<lhs_contracting_dimensions = [1], {}>"
    by_rows = "rhs_contracting_dimensions = [1], lhs_ragged_dimensions = [0], rhs_group_dimensions = [0]"
    by_terms = "rhs_contracting_dimensions = [0], lhs_ragged_dimensions = [1]"
    x, y, sizes = array((6, 6), "int32"), array((3, 6, 4), "int32"), np.int32([2, 0, 3])
    text = program("chlo.ragged_dot", "6x6xi32 3x6x4xi32 3xi32", "6x4xi32", numbers.format(by_rows))
    assert_same(native(text, x, y, sizes), [np.concatenate([x[:2] @ y[0], x[2:5] @ y[2], 0 * y[0, :1]])])
    text = program("chlo.ragged_dot", "6x6xi32 6x4xi32 3xi32", "3x6x4xi32", numbers.format(by_terms))
    assert_same(native(text, x, y[0], sizes), [np.stack([x[:, :2] @ y[0, :2], 0 * y[0], x[:, 2:5] @ y[0, 2:5]])])


def test_composite():
    inner = lax.composite(lambda x: jax.nn.relu(x) + 1, name="test.inner")
    assert_matches_jax(lax.composite(lambda x: inner(x) * 2, name="test.outer"), array(5))


def test_cholesky_of_an_indefinite_matrix_is_nan():
    x = np.stack([np.diag([4, -1, 9]), np.diag([4, 1, 9])]).astype("float32")
    text = program("stablehlo.cholesky", "2x3x3xf32", "2x3x3xf32", "lower = true")
    assert_same(native(text, x), [np.stack([np.tril(np.full((3, 3), np.nan)), np.diag([2, 1, 3])]).astype("float32")])


def constant_like(value):
    type_ = "tensor<2xcomplex<f32>>"
    return f"""func.func @main(%x: {type_}) -> {type_} {{
      %r = "chlo.constant_like"(%x) {{value = {value}}} : ({type_}) -> {type_}
      return %r : {type_}
    }}"""


def test_a_complex_constant_like_is_read_as_upstream_prints_it():
    text, x = constant_like("#complex.number<:f32 0x7F800000, 1.5> : complex<f32>"), np.zeros(2, np.complex64)
    for each in (text, ir.to_text(ir.parse(text))):
        assert stepwell.compile(each)(x).tolist() == stepwell.interpret(each, x).tolist() == [complex(np.inf, 1.5)] * 2
    with pytest.raises(stepwell.StepwellError, match="must be a number"):
        stepwell.compile(constant_like('"one"'))


def test_a_scan_without_operands():
    module = stepwell.compile("""func.func @main() -> tensor<3xi32> {
      %r = "chlo.scan"() <{dimension = 0 : i64, operandSegmentSizes = array<i32: 0, 0>}> ({
        %one = stablehlo.constant dense<1> : tensor<i32>
        stablehlo.return %one : tensor<i32>
      }) : () -> tensor<3xi32>
      return %r : tensor<3xi32>
    }""")
    assert module().tolist() == [1, 1, 1]


def test_batch_norm_with_a_huge_scale_does_not_overflow():
    text = program("stablehlo.batch_norm_inference", "1xf32 " * 5, "1xf32", "epsilon = 0.25 : f32, feature_index = 0")
    x, scale, zero = np.float32([[0.25], [3e38], [0]])
    assert native(text, x, scale, zero, zero, zero)[0] == scale / 2
