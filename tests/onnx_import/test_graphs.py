"""Graphs of several nodes: shape arithmetic, control flow, functions and quantized pairs."""

import re

import numpy as np
import pytest
from onnx_graphs import assert_agrees, integers, normal, parsed

import stepwell

HEADS = """g (float[batch, length, 6] x) => (float[] y, int64[] places) {
    shape = Shape(x)
    zero = Constant<value_int = 0>()
    one = Constant<value_int = 1>()
    length = Gather(shape, one)
    first = Constant<value_ints = [0]>()
    tokens = ReduceProd(shape)
    six = Constant<value_int = 6>()
    count = Div(tokens, six)
    rest = Constant<value_ints = [2, -1]>()
    wanted = Concat<axis = 0>(count, rest)
    heads = Reshape(x, wanted)
    real = Cast<to = 1>(count)
    half = Constant<value_float = 0.5>()
    share = Mul(real, half)
    rounded = Ceil(share)
    end = Cast<to = 7>(rounded)
    y = Slice(heads, first, end)
    places = Range(zero, length, one)
}"""


def test_shape_arithmetic_is_done_for_each_shape():
    model = parsed(HEADS.replace("float[] y, int64[] places", "y, places"))
    module = stepwell.compile(model)
    for shape in [(1, 3, 6), (4, 7, 6), (1, 1, 6)]:
        assert_agrees(model, {"x": normal(*shape)}, module)
    assert "stablehlo.divide" not in module.ir("stablehlo")


@pytest.mark.parametrize(("op", "attribute"), [("Div", ""), ("Mod", ""), ("Mod", "<fmod = 1>"), ("Mul", "")])
def test_folded_integers_round_and_wrap_as_at_run_time(op, attribute):
    x, y = np.array([7, -7, 7, -7, 2**30], np.int32), np.array([2, 2, -2, -2, 12], np.int32)
    assert_agrees(parsed(f"g () => (int32[5] z) {{ z = {op}{attribute}(x, y) }}", x=x, y=y), {})


def test_a_gather_from_a_slice_starts_where_the_slice_does():
    model = parsed(
        "g (float[6] x, int64[2] i) => (y) { part = Slice(x, start, end) y = Gather(part, i) }", start=[2], end=[5]
    )
    assert stepwell.compile(model)([0, 1, 2, 3, 4, 5], [2, 0]).tolist() == [4, 2]


def test_if_chooses_at_run_time_and_reads_the_outer_graph():
    model = parsed("""g (bool c, float[3] x) => (float[3] y) {
        y = If(c) <then_branch = a () => (float[3] p) { p = Mul(x, w) },
                   else_branch = b () => (float[3] q) { q = Sub(w, x) }>
    }""", w=normal(3))  # fmt: skip
    module = stepwell.compile(model)
    for flag in (True, False):
        assert_agrees(model, {"c": np.array(flag), "x": normal(3, seed=1)}, module)


def test_if_on_a_size_builds_only_its_branch():
    model = parsed("""g (float[n] x) => (y) {
        size = Size(x)
        c = Equal(size, one)
        y = If(c) <then_branch = a () => (p) { p = NonZero(x) }, else_branch = b () => (q) { q = Neg(x) }>
    }""", one=np.int64(1))  # fmt: skip
    module = stepwell.compile(model)
    assert module([1.0, 2.0]).tolist() == [-1, -2]
    with pytest.raises(stepwell.StepwellError, match=r"x: tensor<1xf32>(.|\n)*NonZero 'p' in If 'y'"):
        module([1.0])


DOUBLING = """g (int64 most, bool go, float[2] x) => (float[2] y {stacked}) {{
    y {name} = Loop({count}, go, x) <body = b (int64 i, bool c, float[2] v) => (bool d, float[2] w {row}) {{
        step = Cast<to = 1>(i)
        twice = Add(v, v)
        w = Add(twice, step)
        top = ReduceMax<keepdims = 0>(w)
        d = {goes_on}
        r = Neg(w)
    }}>
}}"""
STACKING = {"stacked": ", float[n, 2] ys", "name": ", ys", "row": ", float[2] r"}


@pytest.mark.parametrize("count", ["most", '""'])
def test_loop_ends_by_its_count_or_its_condition(count):
    text = DOUBLING.format(count=count, goes_on="Less(top, limit)", **dict.fromkeys(STACKING, ""))
    model = parsed(text, limit=np.float32(100))
    module = stepwell.compile(model)
    for most, go in [(3, True), (50, True), (0, True), (4, False)]:
        assert_agrees(model, {"most": np.array(most), "go": np.array(go), "x": np.float32([1, 2])}, module)


def test_loop_stacks_its_results_if_their_number_is_known():
    model = parsed(DOUBLING.format(count="four", goes_on="Identity(c)", **STACKING), four=np.int64(4), go=True)
    assert_agrees(model, {"most": np.array(0), "x": normal(2)})
    model = parsed(DOUBLING.format(count="four", goes_on="Less(top, top)", **STACKING), four=np.int64(4), go=True)
    with pytest.raises(stepwell.StepwellError, match="its body can end it"):
        stepwell.compile(model)


def test_scan_follows_its_axes_and_directions():
    model = parsed("""g (float[2] start, float[2, 5] x, float[5, 2] z) => (float[2] last, float[2, 5] sums) {
        last, sums = Scan(start, x, z) <num_scan_inputs = 2, scan_input_axes = [-1, 0], scan_input_directions = [1, 0],
            scan_output_axes = [1], scan_output_directions = [1],
            body = b (float[2] s, float[2] u, float[2] v) => (float[2] t, float[2] r) {
                p = Mul(s, u)
                t = Add(p, v)
                r = Neg(t)
            }>
    }""")  # fmt: skip
    assert_agrees(model, {"start": normal(2), "x": normal(2, 5), "z": normal(5, 2)})


def test_a_models_functions_take_attributes_and_defaults():
    model = parsed("""g (float[4] x) => (float[4] z) { y = own.Leak<slope = 0.5>(x) z = own.Leak(y) }
        <domain: "own", opset_import: ["": 18]>
        Leak <slope: float = 0.25> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }""")
    assert stepwell.compile(model)([-8, -16, 0, 3]).tolist() == [-1, -2, 0, 3]


def pair(product: str, shape, w: np.ndarray, axis: int):
    """`product` of a dequantized argument and dequantized weights, which have a scale for each item along the axis."""
    text = f"""g (uint8{list(shape)} q) => (y) {{
        x = DequantizeLinear(q, scale, zero)
        w = DequantizeLinear<axis = {axis}>(values, scales, zeros)
        y = {product}(x, w)
    }}"""
    count = w.shape[axis]
    weights = {"values": w, "scales": normal(count), "zeros": integers(w.dtype.type, count, low=0, high=9)}
    return parsed(text, scale=np.float32(0.1), zero=np.uint8(77), **weights), {"q": integers(np.uint8, *shape)}


@pytest.mark.parametrize(
    ("product", "shape", "weights", "axis", "element"),
    [
        ("MatMul", (2, 3, 32), (32, 8), 1, "i32"),
        ("Gemm<transB = 1>", (3, 32), (8, 32), 0, "i32"),
        ("Conv<pads = [1, 1, 1, 1]>", (1, 8, 5, 5), (4, 8, 3, 3), 0, "i32"),
        ("MatMul", (3, 32), (32, 32), 0, "f32"),
        ("Conv", (1, 4, 5, 5), (4, 4, 3, 3), 1, "f32"),
    ],
)
def test_products_of_dequantized_tensors_stay_in_integers_if_the_scales_factor_out(
    product, shape, weights, axis, element
):
    model, feeds = pair(product, shape, integers(np.int8, *weights), axis)
    module = stepwell.compile(model)
    assert_agrees(model, feeds, module)
    assert re.findall(r"(?:dot_general|convolution).*x(\w+)>", module.ir("stablehlo")) == [element]


@pytest.mark.parametrize(
    ("scales", "zeros", "is_in_bytes"),
    [((0.1, 0.1), (7, 7), True), ((0.1, 0.13), (7, 7), False), ((0.1, 0.1), (7, 9), False), ((-2, -2), (7, 7), False)],
)
def test_a_quantized_max_pool_stays_in_bytes(scales, zeros, is_in_bytes):
    text = """g (uint8[1, 2, 7, 7] q) => (y) {
        x = DequantizeLinear(q, s, z)
        p = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x)
        y = QuantizeLinear(p, t, u)
    }"""
    model = parsed(text, **dict(zip("stzu", [*np.float32(scales), *np.uint8(zeros)], strict=True)))
    module = stepwell.compile(model)
    assert_agrees(model, {"q": integers(np.uint8, 1, 2, 7, 7)}, module)
    assert ("f32" not in module.ir("stablehlo")) == is_in_bytes


@pytest.mark.parametrize("divisor", [2**0.5, 1.4])
def test_gelu_that_is_written_out(divisor):
    text = "g (float[50] x) => (y) { d = Div(x, root) y = Erf(d) }"
    assert_agrees(parsed(text, root=np.float32(divisor)), {"x": normal(50)})


@pytest.mark.parametrize("body", ["y = ReduceLogSumExp(x, axes)", "e = Exp(x) s = ReduceSum(e, axes) y = Log(s)"])
def test_the_log_of_a_sum_of_exponentials_keeps_tiny_terms(body):
    x = np.float32([[0, -20, -21], [0, 0, -1], [-30, -31, -np.inf], [3, 0, 1], [-np.inf] * 3, [0, np.nan, 1]])
    module = stepwell.compile(parsed(f"g (float[6, 3] x) => (y) {{ {body} }}", axes=[1]))
    with np.errstate(invalid="ignore"):
        expected = np.logaddexp.reduce(x.astype(float), 1, keepdims=True)
    np.testing.assert_allclose(module(x), expected, 1e-6)
