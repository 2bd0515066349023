import ctypes

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from to_linalg.oracles import array, assert_matches_jax, assert_same, native

import stepwell

TOLERANCES = {"float32": 2e-4, "complex128": 1e-11}


@pytest.mark.parametrize("batch", [(), (2, 3)])
@pytest.mark.parametrize("dtype", TOLERANCES)
def test_square_matrices(dtype, batch):
    def function(x, y):
        positive = x @ x.conj().mT + jnp.eye(5, dtype=dtype)
        values, vectors = jnp.linalg.eigh(positive)
        return jnp.linalg.cholesky(positive), jnp.linalg.solve(x, y), jnp.linalg.det(x), values, abs(vectors)

    assert_matches_jax(
        function, array((*batch, 5, 5), dtype), array((*batch, 5, 2), dtype), tolerance=TOLERANCES[dtype]
    )


@pytest.mark.parametrize("shape", [(2, 6, 3), (3, 70)])
@pytest.mark.parametrize("dtype", TOLERANCES)
def test_oblong_matrices(dtype, shape):
    def function(x):
        u, s, vt = jnp.linalg.svd(x, full_matrices=False)
        square_u, _, square_vt = lax.linalg.svd(x, algorithm=lax.linalg.SvdAlgorithm.QR)
        svds = (
            (u * s[..., None, :]) @ vt,
            s,
            jnp.linalg.svdvals(x),
            square_u @ square_u.conj().mT,
            abs(square_vt[..., 0, :]),
        )
        return svds, lax.linalg.lu(x), jnp.linalg.qr(x, "complete"), lax.linalg.qr(x, pivoting=True)

    assert_matches_jax(function, array(shape, dtype), tolerance=TOLERANCES[dtype])


def test_solves():
    def function(a, y):
        right = lax.linalg.triangular_solve(a, y.T, lower=True, transpose_a=True)
        return right, lax.linalg.tridiagonal_solve(a[0], a[1] + 4, a[2], y)

    assert_matches_jax(function, array((4, 4)), array((4, 3)), tolerance=1e-5)


def test_failed_factorisations_give_nan():
    assert_matches_jax(lambda x: (jnp.linalg.cholesky(-x), jnp.linalg.svdvals(x * jnp.nan)), np.eye(3, dtype="float32"))


def native_and_reference(function, x):
    with jax.enable_x64(x.dtype == np.complex128):
        text = jax.jit(lambda x: (*jax.tree.leaves(function(x)), x)).lower(x).as_text()
    return native(text, x)[:-1], stepwell.interpret(text, x)[:-1]


def assert_both_match_jax(function, x):
    with jax.enable_x64(x.dtype == np.complex128):
        expected = jax.tree.leaves(jax.jit(function)(x))
    for found in native_and_reference(function, x):
        assert_same(found, expected, TOLERANCES[x.dtype.name])


@pytest.mark.parametrize("shape", [(1, 1), (2, 6, 6)])
@pytest.mark.parametrize("dtype", TOLERANCES)
def test_general_eigenproblems_and_reductions(dtype, shape):
    """Builds of LAPACK choose different phases for eigenvectors, and different orders for eigenvalues."""

    def in_order(values, *vectors):
        order = jnp.argsort(values.real + values.imag / np.pi)
        columns = [jnp.take_along_axis(v, order[..., None, :], -1) for v in vectors]
        return jnp.take_along_axis(values, order, -1), [v[..., :, None, :] * v[..., None, :, :].conj() for v in columns]

    def invariants(form):
        """A real form has a block of two by two for each conjugate pair, with their real part on its diagonal."""
        is_zero = jnp.tril(form, -1 if jnp.iscomplexobj(form) else -2) == 0
        return is_zero, in_order(jnp.linalg.diagonal(form)), jnp.linalg.matrix_norm(form)

    def function(x):
        eig = [in_order(*lax.linalg.eig(x, compute_left_eigenvectors=left)) for left in (True, False)]
        (form, basis), (form_alone,) = lax.linalg.schur(x), lax.linalg.schur(x, compute_schur_vectors=False)
        products = basis @ form @ basis.conj().mT, basis @ basis.conj().mT
        schur = products, invariants(form), invariants(form_alone)
        tridiagonal = [lax.linalg.tridiagonal(x + x.conj().mT, lower=lower) for lower in (False, True)]
        return eig, in_order(jnp.linalg.eigvals(x)), schur, lax.linalg.hessenberg(x), tridiagonal

    assert_both_match_jax(function, array(shape, dtype))


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_products_of_reflectors(dtype):
    def function(x):
        a, scales = jnp.linalg.qr(x, "raw")
        products = [
            lax.linalg.ormqr(a.mT, scales[:, :count], x if left else x.mT, left=left, transpose=transpose)
            for left, transpose, count in ((True, True, 3), (True, False, 2), (False, True, 3), (False, False, 0))
        ]
        return products, lax.linalg.householder_product(a.mT, scales)

    assert_both_match_jax(function, array((2, 5, 3), dtype))


def test_a_matrix_large_enough_for_blocked_algorithms_has_its_eigenvectors_and_schur_form():
    x = array((200, 200))
    values, vectors, form, basis = stepwell.jit(lambda x: (*jnp.linalg.eig(x), *lax.linalg.schur(x)))(x)
    assert_same([x @ vectors, basis @ form @ basis.T], [vectors * values, x], TOLERANCES["float32"])
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=0), 1, rtol=1e-5)


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_the_eigenvalues_of_a_matrix_that_is_not_finite_are_nan(dtype, deadline):
    x = np.ones((3, 3, 3), dtype) + np.diag([1, 2, 3]).astype(dtype)
    x[0, 0, 0], x[1, 1, 2] = np.inf, np.nan
    for values, vectors, form in native_and_reference(lambda x: (jnp.linalg.eig(x), lax.linalg.schur(x)[0]), x):
        assert np.isnan(values[:2]).all() and np.isnan(vectors[:2]).all()
        assert [np.isfinite(matrix).all() for matrix in form] == [False, False, True]
        assert_same([x[2] @ vectors[2]], [vectors[2] * values[2]], TOLERANCES[dtype])


@pytest.mark.parametrize("algorithm", [None, lax.linalg.SvdAlgorithm.QR])
@pytest.mark.parametrize("dtype", TOLERANCES)
def test_the_svd_of_a_matrix_that_is_not_finite_is_nan(dtype, algorithm, deadline):
    x = np.ones((4, 3, 3), dtype) + np.eye(3, dtype=dtype)
    x[0, 0, 0], x[1, 1, 2], x[2, 2, 1] = np.inf, np.nan, complex(1, np.inf) if x.dtype.kind == "c" else -np.inf
    for u, s, vt in native_and_reference(lambda x: lax.linalg.svd(x, algorithm=algorithm), x):
        assert all(np.isnan(factor[:3]).all() for factor in (u, s, vt))
        assert_same([u[3] * s[3] @ vt[3]], [x[3]], TOLERANCES[dtype])


@pytest.mark.parametrize("size", [3, 40])
@pytest.mark.parametrize("dtype", TOLERANCES)
def test_other_routines_return_for_a_matrix_that_is_not_finite(dtype, size, deadline):
    x = np.ones((2, size, size), dtype) + np.eye(size, dtype=dtype)
    x[:, 1, 2] = np.inf, np.nan

    def function(x):
        return jnp.linalg.eigh(x)[0], jnp.linalg.qr(x)[1], lax.linalg.qr(x, pivoting=True)[1], lax.linalg.lu(x)[0]

    for results in native_and_reference(function, x):
        assert not any(np.isfinite(matrix).all() for result in results for matrix in result)


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_a_pivot_that_is_nan_spreads(dtype):
    x = np.array([[[np.nan, 1, 1], [1, 5, 1], [1, 1, 6]], [[4, 1, 1], [1, 5, np.nan], [1, 1, 6]]], dtype)
    for factor, factors in native_and_reference(lambda x: (jnp.linalg.cholesky(x), lax.linalg.lu(x[0])[0]), x):
        assert (np.isnan(factor) == np.tri(3, dtype=bool)).all()
        assert np.isnan(factors).tolist() == [[True, False, False], [True] * 3, [True] * 3]


def call_of_copy(attributes):
    @ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.POINTER(ctypes.POINTER(ctypes.c_float)))
    def copy(buffers):
        buffers[1][0] = buffers[0][0]
        return 0

    stepwell.register_custom_call("copy_one", copy)
    return f"""func.func @main(%x: tensor<f32>) -> tensor<f32> {{
      %y = stablehlo.custom_call @copy_one(%x) {{{attributes}}} : (tensor<f32>) -> tensor<f32>
      return %y : tensor<f32>
    }}"""


@pytest.mark.parametrize("attributes", ["", "api_version = 0 : i32", "api_version = 1 : i32", 'backend_config = "a"'])
def test_a_bound_function_is_called(attributes):
    assert stepwell.compile(call_of_copy(attributes))(3.0) == 3
    assert stepwell.jit(lambda x: jax.ffi.ffi_call("copy_one", x)(x))(np.float32(3)) == 3


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        *((f"api_version = {version} : i32", f"asks for api_version = {version}") for version in (2, 3, 4)),
        ("api_version = 5 : i32", "an api_version from 0 to 4"),
        ("mhlo.backend_config = {gain = 2.0 : f32}", r"attributes for XLA's typed FFI \(gain\)"),
    ],
)
def test_a_convention_of_xla_is_refused(attributes, message):
    for run in (native, stepwell.interpret):
        with pytest.raises(stepwell.StepwellError, match=message):
            run(call_of_copy(attributes), np.float32(3))


def test_lapack_call_with_the_wrong_shapes_is_refused():
    text = """func.func @main(%a: tensor<3x2xf32>) -> tensor<3x2xf32> {
      %r:2 = stablehlo.custom_call @lapack_spotrf_ffi(%a) {mhlo.backend_config = {uplo = 76 : ui8}}
        : (tensor<3x2xf32>) -> (tensor<3x2xf32>, tensor<i32>)
      return %r#0 : tensor<3x2xf32>
    }"""
    with pytest.raises(stepwell.StepwellError, match="expects batches of f32 in the shapes 'nn'"):
        native(text, array((3, 2)))


def test_bound_function_sees_the_layouts_and_aliases():
    @ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.POINTER(ctypes.POINTER(ctypes.c_int32)))
    def add_position(buffers):
        for i in range(6):
            buffers[1][i] += i
        return 0

    stepwell.register_custom_call("add_position", add_position)
    text = """func.func @main(%x: tensor<2x3xi32>) -> tensor<2x3xi32> {
      %r = stablehlo.custom_call @add_position(%x) {
        operand_layouts = [dense<[0, 1]> : tensor<2xindex>], result_layouts = [dense<[0, 1]> : tensor<2xindex>],
        output_operand_aliases = [#stablehlo.output_operand_alias<output_tuple_indices = [], operand_index = 0,
                                                                  operand_tuple_indices = []>]
      } : (tensor<2x3xi32>) -> tensor<2x3xi32>
      return %r : tensor<2x3xi32>
    }"""
    x = array((2, 3), "int32")
    assert_same(native(text, x), [x + np.arange(6, dtype="int32").reshape(3, 2).T])


@pytest.mark.parametrize(
    ("operands", "types", "operand", "member"),
    [
        ("%token, %x, %y", "!stablehlo.token, tensor<2xi32>, tensor<2xi32>", 1, ""),
        ("%pair", "tuple<tensor<2xi32>, tensor<2xi32>>", 0, "1"),
        ("%pair, %x", "tuple<tensor<2xi32>, tensor<2xi32>>, tensor<2xi32>", 1, ""),
    ],
)
def test_aliases_count_tokens_and_tuples(operands, types, operand, member):
    stepwell.register_custom_call("do_nothing", ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)(lambda _: 0))
    text = f"""func.func @main(%x: tensor<2xi32>, %y: tensor<2xi32>) -> tensor<2xi32> {{
      %token = stablehlo.create_token : !stablehlo.token
      %pair = stablehlo.tuple %y, %x : tuple<tensor<2xi32>, tensor<2xi32>>
      %r = stablehlo.custom_call @do_nothing({operands}) {{output_operand_aliases = [#stablehlo.output_operand_alias<
        output_tuple_indices = [], operand_index = {operand}, operand_tuple_indices = [{member}]>]
      }} : ({types}) -> tensor<2xi32>
      return %r : tensor<2xi32>
    }}"""
    assert stepwell.compile(text)(np.int32([1, 2]), np.int32([3, 4])).tolist() == [1, 2]
