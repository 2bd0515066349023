"""`torch.compile` binds a model's weights, and follows every change to them."""

import numpy as np
import pytest
import torch
from pytorch.support import STRICT
from torch import nn

from stepwell.api import entry

ROWS, COLUMNS = 130, 70


@pytest.fixture(autouse=True)
def _inference():
    with torch.no_grad():
        yield


@pytest.fixture
def bound(monkeypatch):
    """How many weights each compile has bound."""
    counts, compile_ = [], entry.compile

    def counting(source, *, bind, **options):
        counts.append(len(bind))
        return compile_(source, bind=bind, **options)

    monkeypatch.setattr(entry, "compile", counting)
    return counts


def follows(layer, change, **options):
    compiled, x = torch.compile(layer, backend="stepwell", options=STRICT | options), torch.ones(1, COLUMNS)
    before = compiled(x)
    torch.testing.assert_close(compiled(x), layer(x))
    change()
    assert not torch.allclose(before, layer(x))
    torch.testing.assert_close(compiled(x), layer(x))


def swap_two(weight):
    weight.data[[3, 4], 7] = weight.data[[4, 3], 7]


UNCOUNTED = {
    "data": lambda weight: weight.data[51, 7].add_(1),
    "numpy": lambda weight: weight.detach().numpy().__setitem__((ROWS - 1, COLUMNS - 1), 2),
    "dlpack": lambda weight: np.from_dlpack(weight.detach()).__setitem__((0, 1), 2),
    "storage": lambda weight: weight.untyped_storage().__setitem__(4 * 12 + 3, 0x40),
    "swap": swap_two,
}
LAYOUTS = {
    "rows": lambda: torch.randn(ROWS, COLUMNS) / 8,
    "columns": lambda: (torch.randn(COLUMNS, ROWS) / 8).T,
    "gaps": lambda: (torch.randn(ROWS, 3 * COLUMNS) / 8)[:, 2::3],
    "negated": lambda: torch._neg_view(torch.randn(ROWS, COLUMNS) / 8),
}


@pytest.mark.parametrize("options", [{}, {"bind": True}], ids=["default", "bind"])
@pytest.mark.parametrize("write", UNCOUNTED)
def test_a_write_that_pytorch_does_not_count_is_noticed(write, options, bound):
    layer = nn.Linear(COLUMNS, ROWS)
    follows(layer, lambda: UNCOUNTED[write](layer.weight), **options)
    assert bound == [2, 1]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_write_to_the_last_element_is_noticed_in_any_layout(layout):
    layer = nn.Linear(COLUMNS, ROWS)
    layer.weight = nn.Parameter(LAYOUTS[layout]())
    follows(layer, lambda: layer.weight.data[-1, -1].add_(1))


def test_a_write_to_an_inference_tensor_is_noticed():
    with torch.inference_mode():
        layer = nn.Linear(COLUMNS, ROWS)
        follows(layer, lambda: layer.weight[51, 7].add_(1))


def test_a_write_to_the_file_behind_a_weight_is_noticed(tmp_path):
    """No page of this process is written, so neither page protection nor dirty bits would tell."""
    layer, path = nn.Linear(COLUMNS, ROWS), tmp_path / "weight"
    layer.weight.detach().numpy().tofile(path)
    layer.weight = nn.Parameter(torch.from_file(str(path), shared=True, size=ROWS * COLUMNS).view(ROWS, COLUMNS))

    def write():
        with path.open("r+b") as file:
            file.seek(4 * 1001)
            file.write(np.float32(2).tobytes())

    follows(layer, write)


def test_without_bind_nothing_is_bound(bound):
    layer = nn.Linear(COLUMNS, ROWS)
    follows(layer, lambda: UNCOUNTED["data"](layer.weight), bind=False)
    assert bound == [0]


@pytest.mark.parametrize("asked_by", ["option", "inductor"])
def test_freezing_notices_only_what_pytorch_counts(asked_by, bound):
    layer, x = nn.Linear(COLUMNS, ROWS), torch.ones(1, COLUMNS)
    with torch._inductor.config.patch(freezing=asked_by == "inductor"):
        options = STRICT | ({"freezing": True} if asked_by == "option" else {})
        compiled = torch.compile(layer, backend="stepwell", options=options)
        before = compiled(x)
        UNCOUNTED["data"](layer.weight)
        assert torch.equal(compiled(x), before)
        layer.weight.mul_(2)
        torch.testing.assert_close(compiled(x), layer(x))
    assert bound == [2, 1]
