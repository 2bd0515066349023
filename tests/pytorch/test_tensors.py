"""A tensor whose memory does not hold its values is read for its values, or refused."""

import numpy as np
import pytest
import torch
from pytorch.support import STRICT, export
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.testing._internal.two_tensor import TwoTensor

import stepwell


class Tagged(torch.Tensor):
    pass


def numbers():
    return torch.tensor([1.0, -2.0, 3.0])


def complex_numbers():
    return torch.complex(numbers(), numbers() + 5)


LAZY = {
    "negated": lambda: torch._neg_view(numbers()),
    "imaginary-part-of-conjugate": lambda: complex_numbers().conj().imag,
    "conjugated": lambda: complex_numbers().conj(),
    "negated-and-conjugated": lambda: torch._neg_view(complex_numbers().conj()),
    "zero": lambda: torch._efficientzerotensor(3),
}
READABLE = LAZY | {
    "requires-grad": lambda: numbers().requires_grad_(),
    "negated-and-requires-grad": lambda: torch._neg_view(numbers().requires_grad_()),
    "parameter": lambda: nn.Parameter(numbers()),
    "subclass": lambda: numbers().as_subclass(Tagged),
    "inference": torch.inference_mode()(numbers),
    "copy-on-write": lambda: numbers()._lazy_clone(),
    "expanded": lambda: numbers()[1].expand(3),
}


def freed():
    tensor = numbers()
    tensor.untyped_storage().resize_(0)
    return tensor


UNREADABLE = {
    "sparse": lambda: numbers().to_sparse(),
    "compressed": lambda: numbers()[None].to_sparse_csr(),
    "mkldnn": lambda: numbers().to_mkldnn(),
    "nested": lambda: torch.nested.nested_tensor([numbers()]),
    "jagged": lambda: torch.nested.nested_tensor([numbers()], layout=torch.jagged),
    "quantized": lambda: torch.quantize_per_tensor(numbers(), 0.5, 0, torch.qint8),
    "meta": lambda: numbers().to("meta"),
    "fake": lambda: FakeTensorMode().from_tensor(numbers()),
    "wrapper": lambda: TwoTensor(numbers(), numbers()),
    "functional": lambda: torch._to_functional_tensor(numbers()),
    "freed": freed,
}
IDENTITY = "func.func @main(%x: tensor<3x{0}>) -> tensor<3x{0}> {{ return %x : tensor<3x{0}> }}"


class Scale(nn.Module):
    def __init__(self, weight, role):
        super().__init__()
        self.weight = {"parameter": nn.Parameter, "buffer": nn.Buffer, "constant": lambda x: x}[role](weight)

    def forward(self, x):
        return x * self.weight


@pytest.fixture(autouse=True)
def _fresh_start():
    torch._dynamo.reset()


@pytest.mark.parametrize("kind", READABLE)
def test_an_argument_and_a_bound_weight_keep_their_values(kind):
    tensor = READABLE[kind]()
    source = IDENTITY.format("complex<f32>" if tensor.is_complex() else "f32")
    expected = [0, 0, 0] if kind == "zero" else tensor.tolist()
    assert stepwell.compile(source)(tensor).tolist() == expected
    assert stepwell.compile(source, bind={0: tensor})().tolist() == expected
    assert stepwell.interpret(source, tensor).tolist() == expected


@pytest.mark.parametrize("role", ["parameter", "buffer", "constant"])
@pytest.mark.parametrize("kind", LAZY)
@torch.no_grad()
def test_a_lazy_weight_of_a_model_keeps_its_values(kind, role):
    model = Scale(LAZY[kind](), role)
    x = numbers().to(model.weight.dtype)
    expected = model(x).clone().tolist()
    assert stepwell.compile(torch.export.export(model, (x,)))(x).tolist() == expected
    assert torch.compile(model, backend="stepwell", options=STRICT)(x).tolist() == expected


@pytest.mark.parametrize("kind", LAZY)
def test_lazy_and_plain_arguments_take_turns(kind):
    def function(x, y):
        return x * y

    lazy = LAZY[kind]()
    plain = numbers().to(lazy.dtype)
    other = plain + 1
    for compiled in (
        torch.compile(function, backend="stepwell", options=STRICT),
        stepwell.compile(export(function, plain, other)),
    ):
        for x in (plain, lazy, plain):
            assert compiled(x, other).tolist() == function(x, other).clone().tolist()


def test_a_lazy_tensor_is_changed_in_place_or_refused():
    tensor = torch._neg_view(numbers())
    torch.compile(lambda x: x.add_(1), backend="stepwell", options=STRICT)(tensor)
    assert tensor.tolist() == [0, 3, -2]
    fill = stepwell.compile("""
        func.func @main(%x: memref<3xf32>, %value: f32) {
          linalg.fill ins(%value : f32) outs(%x : memref<3xf32>)
          return
        }""")
    with pytest.raises(stepwell.StepwellError, match="changed in place"):
        fill(tensor, 7.0)
    fill(plain := numbers(), 7.0)
    assert plain.tolist() == [7, 7, 7]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", UNREADABLE)
def test_a_tensor_without_plain_memory_is_refused(kind):
    tensor, source = UNREADABLE[kind](), IDENTITY.format("f32")
    with pytest.raises(stepwell.StepwellError, match=r"no plain, dense tensor|freed"):
        stepwell.compile(source)(tensor)
    with pytest.raises(stepwell.StepwellError, match=r"no plain, dense tensor|freed"):
        stepwell.compile(source, bind={0: tensor})


@pytest.mark.parametrize("transform", [torch.vmap, torch.func.functionalize, torch.func.grad])
def test_a_tensor_inside_a_function_transform_is_refused(transform):
    module = stepwell.compile(IDENTITY.format("f32"))
    with pytest.raises(stepwell.StepwellError, match="no plain, dense tensor"):
        transform(module)(torch.ones(3, 3))


@pytest.mark.parametrize("kind", ["meta", "sparse"])
def test_an_exported_weight_without_plain_memory_is_refused(kind):
    weight = UNREADABLE[kind]()
    program = torch.export.export(Scale(weight, "buffer"), (numbers().to(weight.device),))
    with pytest.raises(stepwell.StepwellError):
        stepwell.compile(program)


def test_torch_compile_unwraps_a_subclass_and_refuses_another_device():
    compiled = torch.compile(lambda x: x * 2, backend="stepwell", options=STRICT)
    doubled = compiled(TwoTensor(numbers(), numbers() + 1))
    np.testing.assert_array_equal([doubled.a, doubled.b], [[2, -4, 6], [4, -2, 8]])
    with pytest.raises(stepwell.StepwellError, match="device 'meta'"):
        compiled(numbers().to("meta"))
