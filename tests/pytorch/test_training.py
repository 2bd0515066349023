"""Random numbers, running statistics and other state, against eager PyTorch."""

import copy

import pytest
import torch
from pytorch.support import STRICT
from torch import nn
from torch.nn import functional

import stepwell


def train(model, forward, x):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    torch.manual_seed(5)
    for _ in range(2):
        optimizer.zero_grad()
        forward(x).sin().mean().backward()
        optimizer.step()
    return model.state_dict(), torch.get_rng_state()


def small_cnn():
    layers = nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout2d(0.2)
    return nn.Sequential(*layers, nn.Flatten(), nn.Dropout(0.3), nn.Linear(36, 3)), torch.randn(4, 2, 6, 6)


def small_transformer():
    return nn.TransformerEncoderLayer(8, 2, 16, dropout=0.2, batch_first=True), torch.randn(2, 5, 8)


@pytest.mark.parametrize("make", [small_cnn, small_transformer])
def test_steps_with_dropout_are_those_of_eager_mode(make, compiles):
    eager, x = make()
    twin = copy.deepcopy(eager)
    found = train(twin, torch.compile(twin, backend="stepwell", options=STRICT), x)
    torch.testing.assert_close(found, train(eager, eager, x))
    assert len(compiles) == 2


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_seed_gives_the_numbers_of_eager_mode(dynamic):
    def function(x):
        y = (x + 1).T
        drawn = torch.rand_like(y), torch.randn(x.shape), torch.randint(9, (4,)), torch.empty_like(y).exponential_()
        return functional.dropout(y, 0.4), functional.dropout(x, 1.0), *(each * 2 for each in drawn)

    x, results = torch.randn(5, 7), []
    for each in (torch.compile(function, backend="stepwell", options=STRICT, dynamic=dynamic), function):
        torch.manual_seed(3)
        results.append([each(x), each(x)])
    torch.testing.assert_close(*results)


def test_a_draw_that_reads_a_tensor_keeps_its_place_among_the_others():
    def function(x):
        return torch.multinomial(x.softmax(0), 3), torch.rand(4) + 1

    torch.manual_seed(1)
    expected = function(torch.arange(9.0) / 9)
    torch.manual_seed(1)
    with pytest.warns(RuntimeWarning, match="multinomial"):
        torch.testing.assert_close(torch.compile(function, backend="stepwell")(torch.arange(9.0) / 9), expected)


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(3)
        self.register_buffer("last", torch.zeros(3), persistent=False)

    def forward(self, x):
        y = self.norm(x) + self.last + self.norm.running_var * self.norm.num_batches_tracked
        self.last.copy_(x[0])
        return y


@torch.no_grad()
def test_an_exported_program_keeps_its_buffers_between_calls():
    model = Counting()
    model(torch.randn(4, 3))
    module = stepwell.compile(
        torch.export.export(model, (torch.randn(4, 3),), dynamic_shapes=[{0: torch.export.Dim.AUTO}])
    )
    for rows in (4, 6, 4):
        x = torch.randn(rows, 3)
        torch.testing.assert_close(torch.from_numpy(module(x)), model(x))


def test_what_an_exported_program_cannot_do():
    with pytest.raises(stepwell.StepwellError, match="random numbers"):
        stepwell.compile(torch.export.export(nn.Dropout(0.5), (torch.ones(4),)))
    with pytest.raises(stepwell.StepwellError, match="changes its input"):
        stepwell.compile(torch.export.export(nn.ReLU(inplace=True), (torch.ones(4),)))
