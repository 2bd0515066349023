"""An exported program with dynamic sizes is built once, and may come from a file."""

import zipfile

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from pytorch.support import export
from torch import nn
from torch.export import Dim
from torch.nn import functional

import stepwell
from stepwell.cli import main


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places, self.project = nn.Embedding(20, 8), nn.Parameter(torch.randn(64, 8)), nn.Linear(8, 24)

    def forward(self, tokens, mask):
        x = functional.layer_norm(self.words(tokens) + self.places[: tokens.shape[1]], [8])
        q, k, v = self.project(x).unflatten(-1, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        y = functional.scaled_dot_product_attention(q, k, v, mask[:, None, None])
        return y.transpose(1, 2).flatten(2).mean(1)


def sentences(batch, length):
    return torch.randint(20, (batch, length)), torch.arange(length) <= torch.randint(length, (batch, 1))


@torch.no_grad()
def test_an_encoder_is_built_once_and_its_saved_module_takes_every_size_in_range(builds, tmp_path):
    model, sizes = Encoder(), {0: Dim("batch", max=32), 1: Dim("length", max=64)}
    module = stepwell.compile(torch.export.export(model, sentences(2, 5), dynamic_shapes=[sizes, sizes]))
    cases = [sentences(*shape) for shape in ((1, 1), (3, 17), (32, 64))]
    for inputs in cases:
        np.testing.assert_allclose(module(*inputs), model(*inputs), atol=1e-5)
    assert len(builds) == 1
    module.save(tmp_path / "encoder.swm")
    loaded = stepwell.load(tmp_path / "encoder.swm")
    for inputs in cases:
        np.testing.assert_allclose(loaded(*inputs), model(*inputs), atol=1e-5)
    for inputs in (sentences(33, 4), sentences(1, 65), (cases[0][0], cases[1][1])):
        with pytest.raises(stepwell.StepwellError, match="was saved for"):
            loaded(*inputs)


def slices(x, y):
    return x[1:] - x[:-1], x[-2:], x[::2], torch.cat([x, y])[x.shape[0] - 1 :], x.flip(0), x[-1], y[1::2] * x


def arithmetic(x, y):
    count = x.shape[0]
    return torch.arange(2, 3 * count, 2), x / count, functional.pad(x, (0, 0, 1, count)), y[1:].view(2, count, 3).sum(0)


def windows(x, y):
    image = functional.conv2d(y[None, None], torch.ones(2, 1, 3, 3), stride=2, padding=1)
    return functional.max_pool2d(image, 2), image.mean((2, 3)), x.cumsum(0), (x @ x.T).tril().softmax(-1)


@pytest.mark.parametrize("function", [slices, arithmetic, windows])
def test_arithmetic_on_sizes_needs_no_further_build(function, builds):
    n = Dim("n", min=4, max=100)
    module = stepwell.compile(export(function, torch.ones(6, 3), torch.ones(13, 3), sizes=[{0: n}, {0: 2 * n + 1}]))
    for count in (4, 9, 38):
        inputs = torch.randn(count, 3), torch.randn(2 * count + 1, 3)
        torch.testing.assert_close([*map(torch.from_numpy, module(*inputs))], function(*inputs), rtol=1e-4, atol=1e-4)
    assert len(builds) == 1


@torch.no_grad()
def test_a_pt2_file_is_a_source_in_python_and_in_the_commands(tmp_path):
    model, path, x = nn.Linear(2, 1), tmp_path / "model.pt2", torch.ones(3, 2)
    model.weight[:], model.bias[:] = torch.tensor([2, 3]), 1
    torch.export.save(torch.export.export(model, (x,), dynamic_shapes=[{0: Dim("batch")}]), path)
    assert stepwell.compile(path)(x).tolist() == [[6]] * 3
    run = CliRunner().invoke
    assert run(main, ["compile", str(path), "-o", str(tmp_path / "model.swm")]).exit_code == 0
    assert stepwell.load(tmp_path / "model.swm")(np.ones((5, 2), np.float32)).tolist() == [[6]] * 5
    assert "24" in run(main, ["run", "-", "--input", "1x2xf32=4,5"], input=path.read_bytes()).output


def test_a_file_that_holds_no_exported_program_is_refused(tmp_path):
    torch.save({"weight": torch.ones(2)}, tmp_path / "weights.pt2")
    with pytest.raises(stepwell.StepwellError, match="a PyTorch checkpoint"):
        stepwell.compile(tmp_path / "weights.pt2")
    with zipfile.ZipFile(tmp_path / "hollow.pt2", "w") as archive:
        archive.writestr("hollow/archive_format", "pt2")
    with pytest.raises(stepwell.StepwellError, match="PyTorch cannot load"):
        stepwell.compile(tmp_path / "hollow.pt2")
