import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from to_linalg.oracles import array, assert_matches_jax, assert_matches_reference, assert_same, integers, native

from stepwell import pipeline
from stepwell.ir import Context, parse

WILD_INDICES = [
    np.array([0, 4, 5, 6, -1, -7, 2**31 - 1, -(2**31), 2], "int32"),
    np.array([0, 4, 5, 200, 255, 128, 1], "uint8"),
    np.array([0, 4, 5, 2**31, 2**32 - 1, 3], "uint32"),
    np.array([0, 4, 2**32, 2**32 + 1, -(2**63), 2**63 - 1], "int64"),
    np.array([0, 4, 2**32 + 1, 2**62, 3], "uint64"),
]
UNCHECKED = lax.GatherScatterMode.PROMISE_IN_BOUNDS


@pytest.mark.parametrize("indices", WILD_INDICES, ids=lambda x: x.dtype.name)
def test_gather_and_dynamic_slices_clamp(indices):
    def function(x, indices):
        gathered = lax.gather(x, indices[:, None], lax.GatherDimensionNumbers((1, 2), (), (0,)), (2, 3), mode=UNCHECKED)
        slices = [lax.dynamic_slice(x, (i, i), (2, 2), allow_negative_indices=False) for i in indices]
        updates = [lax.dynamic_update_slice(x, -x[:2, :2], (i, i), allow_negative_indices=False) for i in indices]
        return gathered, slices, updates

    assert_matches_jax(function, array((5, 3)), indices)


@pytest.mark.parametrize("width", [3, 40])
@pytest.mark.parametrize("indices", WILD_INDICES, ids=lambda x: x.dtype.name)
def test_scatter_drops_what_is_out_of_range(indices, width):
    def function(x, indices, updates):
        return lax.scatter_add(x, indices[:, None], updates, lax.ScatterDimensionNumbers((1,), (0,), (0,)))

    assert_matches_jax(function, array((5, width), "int32"), indices, array((len(indices), width), "int32"))


@pytest.mark.parametrize("width", [2, 9])
def test_scatter_keeps_the_part_of_a_window_that_is_in_range(width):
    x, updates = f"tensor<5x{width}xi32>", f"tensor<6x3x{width}xi32>"
    text = f"""func.func @main(%x: {x}, %i: tensor<6x2xi64>, %u: {updates}) -> {x} {{
      %r = "stablehlo.scatter"(%x, %i, %u) ({{
      ^bb0(%a: tensor<i32>, %b: tensor<i32>):
        %s = stablehlo.add %a, %b : tensor<i32>
        stablehlo.return %s : tensor<i32>
      }}) {{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1, 2],
          scatter_dims_to_operand_dims = [0, 1], index_vector_dim = 1>}} : ({x}, tensor<6x2xi64>, {updates}) -> {x}
      return %r : {x}
    }}"""
    starts = np.array([[-1, 0], [3, 1], [1, 0], [4, -1], [-3, 0], [2**62, 0]])
    assert_matches_reference(text, array((5, width), "int32"), starts, array((6, 3, width), "int32"))


@pytest.mark.parametrize("rows", [2, 20])
@pytest.mark.parametrize("method", ["add", "max", "multiply"])
def test_scatter_along_an_inner_axis(method, rows):
    arguments = array((rows, 6, 2), "int32"), integers(-7, 8, (3, 3)), array((rows, 3, 3, 2), "int32")
    assert_matches_jax(lambda x, i, u: getattr(x.at[:, i], method)(u), *arguments)


@pytest.mark.parametrize("axes", [(0, 0, 0), (0, None, 0), (None, 0, 0), (1, 1, 1), (1, 0, None)])
def test_scatter_and_gather_under_vmap(axes):
    def function(x, i, u):
        return x.at[i].add(u), x.at[i].get(mode="clip"), lax.dynamic_update_slice(x, u[:2], (i[0], 0))

    shapes = [list(shape) for shape in ((6, 5), (4,), (4, 5))]
    for shape, axis in zip(shapes, axes, strict=True):
        if axis is not None:
            shape.insert(axis, 3)
    arguments = array(shapes[0], "int32"), integers(-7, 8, shapes[1]), array(shapes[2], "int32")
    assert_matches_jax(jax.vmap(function, axes), *arguments)


def test_indexing_by_several_arrays():
    def function(x, i, j):
        return x[i, :, j], x.at[i, :, j].min(0.0), jnp.take_along_axis(x, j[None, None], 2), x[i[0], j[0]]

    assert_matches_jax(function, array((4, 3, 5)), integers(0, 4, 7), integers(0, 5, 7))


@pytest.mark.parametrize(
    "padding",
    [
        [(1, 2, 0), (0, 0, 0)],
        [(-1, -2, 0), (2, -1, 0)],
        [(0, 0, 2), (1, 1, 1)],
        [(-2, -3, 2), (-1, 4, 3)],
        [(-7, 6, 0), (0, 0, 0)],
        [(3, -6, 0), (-1, -13, 4)],
        [(-5, 0, 0), (1, 1, 1)],
    ],
)
def test_negative_and_interior_padding(padding):
    assert_matches_jax(lambda x, value: lax.pad(x, value, padding), array((5, 4)), array(()))


def test_reverse_of_a_slice():
    def function(x):
        return x[1:6:2, 3:][::-1], x[::-1, ::-1][2:, 1::3], x[5:0:-2, ::-1].T, x[2:, ::-1].sum(0)

    assert_matches_jax(function, array((7, 21), "int32"))


def test_empty_tensors():
    def function(empty, x, none):
        moved = empty.T, empty + 1, jnp.concatenate([empty, x]), lax.pad(empty, 2.0, [(1, 1, 1), (0, 0, 0)])
        reduced = empty.sum(0), empty.max(0, initial=-1), empty.T @ empty, jnp.cumsum(empty, 1), jnp.sort(empty, 1)
        indexed = x[none], x.at[none].add(empty), lax.dynamic_update_slice(x, empty, (1, 0)), lax.top_k(x, 0)
        return moved, reduced, indexed

    assert_matches_jax(function, array((0, 3)), array((2, 3)), array(0, "int32"))


@pytest.mark.parametrize("width", [(), (3,), (16,), (70,)])
@pytest.mark.parametrize("reduce", [jax.ops.segment_sum, jax.ops.segment_max])
def test_sorted_segments_with_labels_beyond_both_ends(reduce, width):
    labels = np.sort(integers(-2, 42, 1027))
    assert_matches_jax(
        lambda x, labels: reduce(x, labels, 40, indices_are_sorted=True), array((1027, *width), "int32"), labels
    )


def test_labels_that_are_only_said_to_be_sorted_still_add_up():
    x, labels = array(1026, "int32"), integers(0, 5, 1026)
    text = (
        jax.jit(lambda x, labels: jax.ops.segment_sum(x, labels, 5, indices_are_sorted=True)).lower(x, labels).as_text()
    )
    assert_same(native(text, x, labels), [np.int32([x[labels == label].sum(dtype=np.int32) for label in range(5)])])


@pytest.mark.parametrize("dtype", ["float32", "uint32"])
def test_short_rows_from_a_constant_a_strided_view_and_at_an_offset(dtype):
    def function(x, rows, places):
        numbers = lax.ScatterDimensionNumbers((1,), (0,), (0, 1))
        shifted = lax.scatter_min(x, jnp.stack([places, places % 3], 1), rows[:, :3], numbers)
        return x.at[places].add(2), x.at[places].max(rows[:, ::2]), shifted

    assert_matches_jax(function, array((9, 5), dtype), array((6, 10), dtype), np.int32([3, 8, 9, -1, 0, -20]))


@pytest.mark.parametrize("is_sorted", [False, True])
def test_a_sparse_product_is_one_loop(is_sorted):
    def function(x, entries, rows, columns):
        product = jax.ops.segment_sum(entries[::-1] * x[columns], rows, 30, indices_are_sorted=is_sorted)
        return product, (x + 1).at[rows].add((x + 1)[columns])

    arguments = array(30, "int32"), array(1027, "int32"), np.sort(integers(-1, 32, 1027)), integers(-40, 40, 1027)
    assert_matches_jax(function, *arguments)
    module, context = parse(jax.jit(function).lower(*arguments).as_text()), Context()
    pipeline.lower(module, context, "linalg")
    assert not any(op.walk("memref.load") for op in module.walk("linalg.generic"))
