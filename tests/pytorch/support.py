"""Comparisons of compiled functions with eager PyTorch."""

import torch

STRICT = {"strict": True}


def compare(function, *inputs, **tolerances):
    found = torch.compile(function, backend="stepwell", options=STRICT)(*inputs)
    torch.testing.assert_close(found, function(*inputs), equal_nan=True, **tolerances)


def compare_gradients(function, *inputs):
    inputs = [x.requires_grad_() for x in inputs]
    found, expected = torch.compile(function, backend="stepwell", options=STRICT)(*inputs), function(*inputs)
    weights = torch.randn_like(expected)
    torch.testing.assert_close(*([y, *torch.autograd.grad(y, inputs, weights)] for y in (found, expected)))


class Function(torch.nn.Module):
    """A function as a module, which is what `torch.export` takes."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def export(function, *inputs, sizes=None, **options):
    """`sizes` has the dynamic sizes of each input."""
    return torch.export.export(Function(function), inputs, dynamic_shapes=sizes and (tuple(sizes),), **options)
