"""Ops on values and types that torch-mlir alone gets wrong, against eager PyTorch."""

import math

import pytest
import torch
from pytorch.support import STRICT, compare, compare_gradients
from torch.nn import functional

import stepwell


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int64])
def test_integers_keep_their_sign_and_all_their_bits(dtype):
    def function(x):
        quotients = x / 255, x // 3, x // -3, x % 7, x % x.flip(0), x.fmod(7), x.div(3, rounding_mode="trunc")
        others = -x, x.abs(), x + 0.5, x > 100.5, x * 77, x**2, x.clamp(0.5, 100.5), x[None] @ x[:, None]
        return *quotients, *others, x.sum(), x.prod(), x.max(), x.argmin(), *x.sort()

    compare(function, torch.tensor([1, 200, 255, 128, 2**60 + 3, -(2**60) - 5]).to(dtype))


def test_tensors_of_rank_0_and_empty_indices():
    def function(x, y, none):
        along = x.softmax(0), x.cumprod(0, dtype=torch.float64), x.cumsum(-1), x.amax(0)
        return *along, y.index_put((none,), y[:0]), y.put(none, y[:0])

    compare(function, torch.tensor(2.5), torch.randn(3), torch.zeros(0, dtype=torch.int64))


def test_booleans_add_and_convert_as_0_and_1():
    def function(flags, places):
        sums = flags.scatter_add(0, places, flags), flags.index_put((places,), flags, accumulate=True)
        return *sums, flags.cfloat(), flags * 2.5, flags.where(flags, 7), flags.masked_fill(~flags, True)

    compare(function, torch.tensor([True, True, False, True]), torch.tensor([0, 2, 3, 2]))


def test_floats_become_unsigned_bytes_above_127():
    def function(x):
        image = (x.sigmoid() * 255).to(torch.uint8)
        moved = torch.cat([image, x]), functional.pad(image, (1, 1), value=200)
        return *moved, image.clone().copy_(x.abs() * 40), image[:0] + 1, image.clamp(3, 200), image.where(x > 0, 250)

    compare(function, torch.linspace(-6, 6, 40))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_narrow_floats_are_summed_and_scaled_in_f32(dtype):
    def function(x, classes):
        sums = x.sum(), x.mean(), (x * 30).norm(), x.flatten().cumsum(0), functional.avg_pool2d(x[None], 80)
        scaled = x * 1024 / 1e5, x / 1024 * 7e4, torch.arange(3000, dtype=x.dtype)
        return *sums, *scaled, functional.cross_entropy(x.reshape(-1, 4), classes)

    compare(function, (torch.rand(80, 80) + 1).to(dtype), torch.randint(4, (1600,)), rtol=0.02, atol=0)


def test_nan_and_infinities_survive():
    def function(x):
        bounded = x.clamp(0, 1), x.clamp(x[1], x[1] + 1), functional.relu6(x), x.maximum(x[1]), x.minimum(x[1])
        places = x.argmax(1), x.argmin(), x.argmax(keepdim=True), *x.max(0), *x.min(-1, keepdim=True)
        return *bounded, *places, x.isfinite(), x == x, x >= x, x <= x, x - x, x * 0, x.reciprocal()

    compare(function, torch.tensor([[1, math.nan, -3, math.nan], [0, 2, 2, -1], [-math.inf, math.inf, 0.5, 7]]))


def test_quotients_of_floats_are_exact():
    x = torch.tensor([1e10, -1e10, 1, -3, 7.5, -1e-3, 0])
    compare(lambda x: (x.fmod(3), x.fmod(-0.7), x[2:] // 0.1, x[2:] // x[2:].flip(0), x // math.inf), x)


def test_a_running_logsumexp_does_not_overflow():
    x = torch.tensor([[-math.inf, -math.inf, -300, 0, 1, 300, 299]]).expand(2, 7)
    compare(lambda x: (x.logcumsumexp(1), x.logcumsumexp(0)), x)


def test_movements():
    def function(x):
        rolled = x.roll(-7, 1), x.roll((9, 0), (0, 1)), x.roll(23)
        masked = x.index_put((x > 0,), torch.tensor(1.0)), x.index_put((x[:, 0] > 0,), x[0], accumulate=True)
        return *rolled, *masked, functional.pad(x, (-1, 2, 1, -2), value=3), functional.max_pool2d(x[None], 2)

    compare(function, torch.randn(4, 5))


def test_scatters_along_a_negative_dimension():
    def function(x):
        order = x.argsort(-1)
        sums = x.scatter_add(-1, order // 2, x), x.scatter_reduce(-2, order // 2, x, "amax")
        return *sums, x.scatter(-1, order, x), x.scatter(-1, order[:, :2], 1.0)

    compare(function, torch.randn(4, 5))


def test_tensors_without_elements_or_dimensions():
    def function(x, empty, place):
        reshaped = torch.cat([empty, x], 1), empty.reshape(0, 4), torch.stack([empty, empty]), empty.sum(1)
        one = x[0, 0, 0]
        return *reshaped, x.scatter_add(1, empty.long(), x), one.scatter_add(0, place, one), *one.max(0)

    compare(function, torch.randn(2, 3, 4), torch.randn(2, 0, 4), torch.tensor(0))


def test_an_exported_program_with_a_dynamic_size():
    class Model(torch.nn.Module):
        def forward(self, image):
            x = (image / 255).clamp(0.1, 0.9)
            return x.argmax(0), x.max(1).indices, x.roll(-7, 1), x.roll(1, 0), x.bfloat16().sum(0).float()

    def draw(rows):
        return torch.randint(256, (rows, 5), dtype=torch.uint8)

    module = stepwell.compile(torch.export.export(Model(), (draw(4),), dynamic_shapes=[{0: torch.export.Dim.AUTO}]))
    for image in (draw(3), draw(700)):
        torch.testing.assert_close(tuple(map(torch.from_numpy, module(image))), Model()(image), rtol=0.01, atol=0)


def test_a_variance_without_degrees_of_freedom():
    def function(x, empty):
        none = empty.var(), empty.std(0), empty.var(1), *torch.var_mean(empty), *torch.std_mean(empty, 0, keepdim=True)
        return *none, x.var(1, correction=5), x.std(0, correction=2), x[0, 0].var(), *torch.var_mean(x, 1)

    with pytest.warns(UserWarning, match="degrees of freedom"):
        compare(function, torch.tensor([[1.0, 2, 4], [3, 3, 3]]), torch.ones(0, 5))


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
def test_a_variance_along_a_dynamic_size():
    class Model(torch.nn.Module):
        def forward(self, x):
            return x.var(0)

    shapes = [{0: torch.export.Dim("rows", min=0)}]
    module = stepwell.compile(torch.export.export(Model(), (torch.ones(4, 2),), dynamic_shapes=shapes))
    for x in (torch.randn(rows, 2) for rows in (0, 1, 9)):
        torch.testing.assert_close(torch.from_numpy(module(x)), x.var(0), equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.int64, torch.int16])
def test_linspace_of_integers(dtype):
    def function(x):
        ranges = (-3.7, 40.2, 50), (0, 1000, 31), (50, -2, 27), (4.3, -3, 50), (0, 10, 4), (2.5, 9, 1), (x, 7.5, 8)
        return [x.to(dtype) + torch.linspace(*each, dtype=dtype) for each in ranges]

    compare(function, torch.tensor(-20.5))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_constant_floats_meet_negative_integers(dtype):
    def function(x):
        c = torch.full_like(x, -1)
        sums = c + -2, c - -2, -3 - c, c.add(c, alpha=-2), c.sub(3, alpha=-2), c * -2, c / -2, c // -2, c % -3, c**-1
        tests = c < 0, c <= -1, c > -2, c >= -2, c == -1, c != -1, c < 0.0
        return x + 1, *sums, *tests, c.clamp(min=0), c.where(c > 0, -2), c.masked_fill(c < 0, -4)

    compare(function, torch.ones(2, dtype=dtype))


@pytest.mark.parametrize("dtype", [torch.int8, torch.int64])
def test_constant_integers_divide_with_their_signs(dtype):
    def function(x):
        c = torch.full_like(x, -7)
        return x + 1, c // 2, c // -2, c // (c + 9), c.div(2, rounding_mode="trunc"), c % 3, c % -3, c.fmod(3)

    compare(function, torch.ones(2, dtype=dtype))


def test_constant_unsigned_bytes():
    def function(x):
        filled = torch.zeros(3, dtype=x.dtype), torch.zeros_like(x), torch.ones_like(x), x.new_full((2,), 200)
        return *filled, x.new_zeros(()), torch.full((2,), 130).to(x.dtype), x + x.new_ones(3), x.clone().fill_(255)

    compare(function, torch.tensor([1, 200, 255], dtype=torch.uint8))


def test_kthvalue():
    x = torch.randn(3, 5)
    x[1, 2] = math.nan
    compare(lambda x: (*x.kthvalue(2), *x.kthvalue(3, 0, keepdim=True), *x[0, 0].kthvalue(1)), x)


@pytest.mark.parametrize(
    ("heads", "options"),
    [
        (4, {}),
        (2, {"is_causal": True, "enable_gqa": True, "scale": 0.7}),
        (4, {"attn_mask": torch.ones(5, 6, dtype=torch.bool).tril(-1)}),
    ],
)
def test_gradients_of_attention(heads, options):
    inputs = torch.randn(2, 4, 5, 8), torch.randn(2, heads, 6, 8), torch.randn(2, heads, 6, 8)
    compare_gradients(lambda *inputs: functional.scaled_dot_product_attention(*inputs, **options), *inputs)


def test_complex32_is_refused():
    with pytest.raises(stepwell.StepwellError, match="complex32"):
        torch.compile(lambda x: x.chalf(), backend="stepwell", options=STRICT)(torch.ones(2))
