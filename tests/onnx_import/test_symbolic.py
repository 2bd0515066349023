"""Named dimensions. Each model is saved before any call, so a size that it takes was compiled symbolically."""

import itertools

import numpy as np
import pytest
from onnx_graphs import assert_agrees, integers, normal, parsed

import stepwell

END = 2**63 - 1


@pytest.fixture
def shipped(tmp_path):
    def load(model):
        stepwell.compile(model, cache=False).save(tmp_path / "model.swm")
        return stepwell.load(tmp_path / "model.swm")

    return load


ENCODER = """g (int64[batch, length] ids, int64[batch, length] mask) => (y, shape) {
    shape = Shape(ids)
    length = Slice(shape, one, two)
    places = Slice(table, zero, length)
    words = Gather(table, ids)
    x = Add(words, places)
    split = Concat<axis = 0>(shape, two, rest)
    heads = Reshape(x, split)
    q = Transpose<perm = [0, 2, 1, 3]>(heads)
    k = Transpose<perm = [0, 2, 3, 1]>(heads)
    scores = MatMul(q, k)
    wanted = Concat<axis = 0>(rest, shape)
    is_rest = Equal(wanted, rest)
    whole = Where(is_rest, one, wanted)
    wide = Expand(mask, whole)
    turned = Transpose<perm = [1, 0, 2]>(wide)
    keys = Unsqueeze(turned, one)
    bias = Cast<to = 1>(keys)
    biased = Add(scores, bias)
    weights = Softmax(biased)
    mixed = MatMul(weights, q)
    y = ReduceMean(mixed, two)
}"""
NUMBERS = {"zero": [0], "one": [1], "two": [2], "rest": [-1], "end": [END]}


def test_a_table_of_positions_bounds_the_length(shipped):
    model = parsed(ENCODER, table=normal(40, 8), **NUMBERS)
    module = shipped(model)
    for shape in [(1, 1), (3, 17), (2, 40)]:
        ids = integers(np.int64, *shape, low=-40, high=39)
        assert_agrees(model, {"ids": ids, "mask": ids % 2}, module)
    with pytest.raises(stepwell.StepwellError, match="<= 40"):
        module(*[np.zeros((1, 41), np.int64)] * 2)


def test_a_cache_grows_from_nothing_and_a_mask_covers_it(shipped):
    text = """g (float[past, 4] cache, float[new, 4] x, float[total, 1] mask) => (present, window, places) {
        joined = Concat<axis = 0>(cache, x)
        present = Mul(joined, mask)
        window = Slice(present, back, end)
        first = Size(cache)
        last = Size(joined)
        places = Range(first, last, three)
    }"""
    model = parsed(text, back=[-5], three=np.int64(3), **NUMBERS)
    module = stepwell.compile(model)
    for each, (past, new) in itertools.product([module, shipped(model)], [(0, 3), (0, 8), (1, 1), (3, 1), (20, 7)]):
        assert_agrees(model, {"cache": normal(past, 4), "x": normal(new, 4), "mask": normal(past + new, 1)}, each)
    assert module._builds["main"].apart == []


def test_one_name_for_two_sizes_is_compiled_apart():
    model = parsed("g (float[n] x, float[n] y) => (z) { z = Add(x, y) }")
    module = stepwell.compile(model)
    for sizes in [(3, 3), (1, 3)]:
        assert_agrees(model, {"x": normal(sizes[0]), "y": normal(sizes[1], seed=1)}, module)


BODIES = {
    "only sizes": "y = Shape(x)",
    "sizes through ops that are not folded": """s = Shape(x) a, b = Split<num_outputs = 2>(s)
        t = Concat<axis = 0>(b, a) y = Reshape(x, t)""",
    "a size as a float": "s = Size(x) f = Cast<to = 1>(s) r = Sqrt(f) y = Div(x, r)",
    "a branch on a size": """s = Size(x) c = Greater(s, hundred)
        y = If(c) <then_branch = a () => (p) { p = Neg(x) }, else_branch = b () => (q) { q = Abs(x) }>""",
    "a loop for each row": """s = Shape<start = 2, end = 3>(x) n = Squeeze(s)
        z, y = Loop(n, "", x) <body = b (int64 i, bool c, v) => (d, u, r) { d = Identity(c) u = Neg(v) r = Abs(v) }>""",
    "backward slices": "y = Slice(x, rest, start, three, back)",
    "windows": """c = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, w)
        y = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(c)""",
    "windows that overhang": """y = MaxPool<kernel_shape = [2, 2],
        strides = [3, 2], pads = [1, 1, 1, 0], ceil_mode = 1>(x)""",
    "blocks": "y = SpaceToDepth<blocksize = 2>(x)",
    "nearest resize": 'y = Resize(x, "", scales)',
    "cubic resize": 'y = Resize<mode = "cubic">(x, "", scales)',
    "resize to a size": 'y = Resize<mode = "linear", axes = [2, 3]>(x, "", "", sides)',
    "integers": """q, s, z = DynamicQuantizeLinear(x) y = ConvInteger<pads = [1, 1, 1, 1]>(q, bytes, z)""",
}


@pytest.mark.parametrize("name", BODIES)
def test_an_image_of_any_size(name):
    weights = {"w": normal(4, 3, 3, 3), "bytes": integers(np.int8, 16, 3, 3, 3, low=-60, high=60)}
    numbers = {"hundred": np.int64(100), "start": [-END], "three": [3], "back": [-2], "sides": [5, 7], **NUMBERS}
    text = f"g (float[batch, 3, height, width] x) => (y) {{ {BODIES[name]} }}"
    model = parsed(text, scales=np.float32([1, 1, 2, 1.5]), **weights, **numbers)
    module = stepwell.compile(model, cache=False)
    for shape in [(1, 3, 2, 2), (2, 3, 6, 20), (3, 3, 14, 4)]:
        assert_agrees(model, {"x": normal(*shape)}, module)
    assert module._builds["main"].apart == []


def test_a_branch_that_changes_the_rank_is_chosen_for_each_size():
    model = parsed(
        """g (float[n, 2] x) => (y) {
        size = Shape<end = 1>(x)
        c = Equal(size, one)
        y = If(c) <then_branch = a () => (p) { p = Squeeze(x, zero) }, else_branch = b () => (q) { q = Neg(x) }>
    }""",
        **NUMBERS,
    )
    module = stepwell.compile(model)
    for n in (1, 2, 9):
        assert_agrees(model, {"x": normal(n, 2)}, module)
    assert module._builds["main"].apart == [((1, 2),)]


def test_a_recurrent_net_takes_any_length(shipped):
    text = 'g (float[time, batch, 3] x) => (y, h) { y, h = LSTM<hidden_size = 4, direction = "reverse">(x, w, r) }'
    model = parsed(text, w=normal(1, 16, 3), r=normal(1, 16, 4))
    module = shipped(model)
    for shape in [(1, 1, 3), (9, 5, 3)]:
        assert_agrees(model, {"x": normal(*shape)}, module)
