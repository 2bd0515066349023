"""Pooling and resizing, and their gradients, against eager PyTorch."""

import math

import pytest
import torch
from pytorch.support import STRICT, compare, compare_gradients
from torch.nn import functional

import stepwell


def unusual(*shape):
    """Has ties, NaNs, infinities, and windows of nothing but -inf."""
    x = torch.randn(math.prod(shape)).round()
    x[::13], x[3::17], x[-len(x) // 4 :] = math.nan, math.inf, -math.inf
    return x.reshape(shape)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64, torch.uint8])
def test_max_pooling_gives_the_values_and_places_of_eager(dtype):
    def function(x):
        return (
            functional.max_pool3d(x, 2),
            functional.max_pool3d(x[0], (2, 3, 2), 2, 1, ceil_mode=True, return_indices=True),
            functional.max_pool2d(x[0], 3, 2, 1, return_indices=True),
            functional.max_pool2d(x[0, 0], 2, (1, 3), 1, 2, ceil_mode=True, return_indices=True),
        )

    shape = 2, 2, 4, 7, 6
    compare(function, unusual(*shape) if dtype.is_floating_point else torch.randint(-99, 99, shape).to(dtype))


def test_adaptive_max_pooling_keeps_nan():
    def function(x):
        cubes = [functional.adaptive_max_pool3d(x, size, return_indices=True) for size in (3, (2, 1, 3))]
        squares = [functional.adaptive_max_pool2d(x, size, return_indices=True) for size in ((4, 9), (7, 2))]
        return *cubes, *squares, functional.adaptive_max_pool1d(x[0], 1)

    compare(function, unusual(2, 4, 7, 6))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: functional.avg_pool2d(x, 2),
        lambda x: functional.avg_pool2d(x[0], 3, 2, 1, ceil_mode=True),
        lambda x: functional.avg_pool2d(x, (3, 2), (1, 3), 1, count_include_pad=False),
        lambda x: functional.avg_pool2d(x, 3, 2, divisor_override=5),
        lambda x: functional.avg_pool3d(x[None], 2, 1, 1),
        lambda x: functional.max_pool2d(x, 3, 2, 1),
        lambda x: functional.max_pool2d(x, (7, 2)) + functional.max_pool2d(x, (4, 2)),
        lambda x: functional.adaptive_max_pool2d(x, 3),
        lambda x: functional.adaptive_max_pool3d(functional.max_pool3d(x, 2, 1), 2),
        lambda x: functional.interpolate(x, scale_factor=1.7, mode="bilinear"),
    ],
)
def test_gradients(function):
    compare_gradients(function, torch.randn(2, 3, 7, 8))


@pytest.mark.parametrize(("mode", "rank"), [("linear", 1), ("bilinear", 2), ("trilinear", 3)])
def test_interpolation_keeps_infinities(mode, rank):
    def function(x):
        options = {"size": 5}, {"size": 9, "align_corners": True}, {"scale_factor": 1.5}, {"scale_factor": 1.1}
        return [functional.interpolate(x, mode=mode, **each) for each in options]

    x = torch.randn(2, 3, *[5] * rank)
    x.view(-1)[[7, 20, -3]] = torch.tensor([math.nan, math.inf, -math.inf])
    compare(function, x)


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_the_older_names_of_interpolation():
    x = torch.randn(1, 1, 4, 4)
    x[..., 1, 2] = math.inf
    compare(lambda x: (functional.upsample_bilinear(x, 9), functional.upsample(x, 9, mode="bilinear")), x)


@pytest.mark.parametrize("aligns", [False, True])
def test_bytes_are_resized_exactly(aligns):
    def function(x):
        sizes = (11, 13), (40, 57), (17, 46), (5, 23), (2, 2)
        return [functional.interpolate(x, size, mode="bilinear", align_corners=aligns) for size in sizes]

    compare(function, torch.randint(256, (1, 3, 17, 23), dtype=torch.uint8))


def test_grid_sample_of_bf16_computes_in_f32():
    x, grid = torch.randn(1, 2, 5, 20).bfloat16(), (torch.rand(1, 6, 6, 2) * 2 - 1).bfloat16()
    found = torch.compile(
        lambda x, grid: functional.grid_sample(x, grid, align_corners=False), backend="stepwell", options=STRICT
    )
    expected = functional.grid_sample(x.float(), grid.float(), align_corners=False).bfloat16()
    torch.testing.assert_close(found(x, grid), expected)


@pytest.mark.parametrize("axis", [0, 2])
def test_an_exported_program_with_a_dynamic_size(axis):
    class Model(torch.nn.Module):
        def forward(self, x):
            resized = functional.interpolate(x, scale_factor=2, mode="bilinear")
            return resized, functional.max_pool2d(x, 3, 2, 1), functional.adaptive_max_pool2d(x, (1, 3))

    shapes = [{axis: torch.export.Dim.DYNAMIC}]
    module = stepwell.compile(torch.export.export(Model(), (unusual(6, 2, 6, 7),), dynamic_shapes=shapes))
    x = unusual(*[9 if each == axis else size for each, size in enumerate((6, 2, 6, 7))])
    torch.testing.assert_close(tuple(map(torch.from_numpy, module(x))), Model()(x), equal_nan=True)
