"""What stepwell cannot compile runs in eager PyTorch, with one warning, or is an error under `strict`."""

import warnings

import pytest
import torch
from pytorch.support import STRICT

import stepwell
from stepwell.api import entry
from stepwell.frontends.torch import convert


@torch.library.custom_op("stepwell_tests::reversed_rows", mutates_args=())
def reversed_rows(x: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(x.numpy(force=True)[::-1].copy())


reversed_rows.register_fake(lambda x: x.new_empty(x.shape))
reversed_rows.register_autograd(lambda context, gradient: reversed_rows(gradient))


def mixed(x):
    return torch.special.airy_ai(reversed_rows(x.sin()).T + 1) * x.cos().T


def warned(function, *calls, **options):
    """The warnings of some calls, each of which gives what eager mode gives."""
    compiled = torch.compile(function, backend="stepwell", **options)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for inputs in calls:
            torch.testing.assert_close(compiled(*inputs), function(*inputs))
    return [str(each.message) for each in caught if "stepwell" in str(each.message)]


def test_one_warning_names_the_ops_and_the_rest_is_compiled(compiles):
    (warning,) = warned(mixed, [torch.randn(3, 4)], [torch.randn(3, 4)])
    assert "stepwell_tests.reversed_rows" in warning and "aten.special_airy_ai" in warning
    assert ["math.sin" in text for text, _ in compiles] == [True, False, False]


@torch.no_grad()
def test_weights_are_bound_in_the_piece_that_uses_them(compiles):
    first, second = torch.nn.Linear(8, 24), torch.nn.Linear(24, 5)
    warned(lambda x: second(reversed_rows(first(x))), [torch.randn(3, 8)])
    assert [bound for _, bound in compiles] == [2, 2]


def test_a_new_size_is_no_new_warning():
    assert len(warned(mixed, [torch.randn(3, 4)], [torch.randn(5, 2)], dynamic=True)) == 1


def test_strict_makes_it_an_error():
    with pytest.raises(stepwell.StepwellError, match=r"strict.*reversed_rows.*airy_ai"):
        torch.compile(mixed, backend="stepwell", options=STRICT)(torch.ones(3, 4))


def test_gradients_pass_through_an_eager_op():
    x = torch.randn(3, 4, requires_grad=True)

    def function(x):
        return (reversed_rows(x.exp()) * x).sum()

    with pytest.warns(RuntimeWarning, match="reversed_rows") as caught:
        found = torch.autograd.grad(torch.compile(function, backend="stepwell")(x), x)
    torch.testing.assert_close(found, torch.autograd.grad(function(x), x))
    assert sum("reversed_rows" in str(each.message) for each in caught) == 1


@pytest.mark.parametrize("stage", ["convert", "compile"])
def test_an_op_that_fails_late_is_found(stage, monkeypatch):
    """A fault is planted in one stage, for one op."""
    owner, name = (convert, "from_graph") if stage == "convert" else (entry, "compile")
    original = getattr(owner, name)

    def faulty(source, *args, **kwargs):
        if "cosh" in (str(source.graph) if stage == "convert" else source.text):
            raise AssertionError("planted")
        return original(source, *args, **kwargs)

    monkeypatch.setattr(owner, name, faulty)
    x = torch.randn(7 + len(stage))
    (warning,) = warned(lambda x: (x * 2).cosh() + x, [x], options={"cache": False})
    assert warning.endswith(": aten.cosh.default (AssertionError: planted)")


def test_sizes_that_depend_on_values():
    calls = [torch.tensor([1.0, -2, 3])], [torch.tensor([1.0, -2, -3])], [-torch.ones(3)]
    (warning,) = warned(lambda x: (x * 2)[x > 0].sum() + x, *calls, fullgraph=True)
    assert "a size depends on a tensor's values" in warning


def test_another_device_and_another_type():
    compiled = torch.compile(lambda x, y: (x * 2, y + 1), backend="stepwell")
    with pytest.warns(RuntimeWarning, match="meta"):
        x, y = compiled(torch.ones(3, device="meta"), torch.ones(2))
    assert x.is_meta and y.tolist() == [2, 2]
    assert "complex32" in warned(lambda x: (x + 1).chalf(), [torch.ones(2)])[0]


def test_a_bad_option_is_no_reason_to_fall_back():
    with pytest.raises(stepwell.StepwellError, match="threads"):
        torch.compile(lambda x: x + 1, backend="stepwell", options={"threads": -1})(torch.ones(2))
