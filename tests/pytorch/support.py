"""Comparisons of compiled functions with eager PyTorch."""

import torch


def compare(function, *inputs, **tolerances):
    found = torch.compile(function, backend="stepwell")(*inputs)
    torch.testing.assert_close(found, function(*inputs), equal_nan=True, **tolerances)


def compare_gradients(function, *inputs):
    inputs = [x.requires_grad_() for x in inputs]
    found, expected = torch.compile(function, backend="stepwell")(*inputs), function(*inputs)
    weights = torch.randn_like(expected)
    torch.testing.assert_close(*([y, *torch.autograd.grad(y, inputs, weights)] for y in (found, expected)))
