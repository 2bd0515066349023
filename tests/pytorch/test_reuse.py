"""Work that is done once: for all sizes, for all processes, and for each instance of a model."""

import gc
import weakref

import pytest
import torch
from pytorch.support import STRICT
from torch import nn
from torch.nn import functional

from stepwell import cache
from stepwell.api import entry
from stepwell.api.recipe import Recipe
from stepwell.api.torch import graphs, weights
from stepwell.frontends.torch import convert
from stepwell.runtime import native


def compiled(function, **options):
    return torch.compile(function, backend="stepwell", options=STRICT, **options)


def forbid(monkeypatch, owner, name):
    monkeypatch.setattr(owner, name, lambda *args, **kwargs: pytest.fail(f"{name} was called"))


def test_a_graph_is_traced_once_and_its_conversion_is_found_on_disk(monkeypatch, tmp_path):
    monkeypatch.setenv("STEPWELL_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("STEPWELL_CACHE_BYTES")
    forbid(monkeypatch, graphs, "make_fx")
    x = torch.randn(3)
    compiled(lambda x: x.tanh() * 3)(x)
    torch.testing.assert_close(compiled(lambda x: x.tanh() * 3.5)(x), x.tanh() * 3.5)
    cache.recent_objects.clear()
    forbid(monkeypatch, convert, "from_graph")
    torch.testing.assert_close(compiled(lambda y: y.tanh() * 3)(x), x.tanh() * 3)


def test_the_cache_tells_constants_apart():
    x = torch.ones(2)
    assert compiled(lambda x: x * torch.tensor([1.0, 2]))(x).tolist() == [1, 2]
    assert compiled(lambda x: x * torch.tensor([1.0, 3]))(x).tolist() == [1, 3]


@torch.no_grad()
def test_each_instance_keeps_its_weights_bound(compiles):
    models, x = [nn.Linear(6, 3) for _ in range(2)], torch.randn(2, 6)
    models[1].bias = models[0].bias
    for model, fast in [(model, compiled(model)) for model in models] * 2:
        torch.testing.assert_close(fast(x), model(x))
    assert [bound for _, bound in compiles] == [2, 2]


@torch.no_grad()
def test_a_weight_that_is_new_in_every_call_becomes_an_argument(compiles):
    model, x = nn.Linear(6, 3), torch.randn(2, 6)
    fast = compiled(model)
    for _ in range(weights.MAX_REPLACEMENTS + 4):
        model.weight = nn.Parameter(torch.randn(3, 6))
        gc.collect(1)
        torch.testing.assert_close(fast(x), model(x))
    assert len(compiles) <= weights.MAX_REPLACEMENTS + 2 and compiles[-1][1] == 1


@torch.no_grad()
def test_a_module_is_freed_with_its_instance(monkeypatch):
    modules, compile_ = [], entry.compile

    def recording(*args, **kwargs):
        module = compile_(*args, **kwargs)
        modules.append(weakref.ref(module["main"]))
        return module

    monkeypatch.setattr(entry, "compile", recording)
    call, models = compiled(lambda model, x: model(x)), [nn.Linear(6, 3) for _ in range(2)]
    for position in range(2):
        call(models[position], torch.ones(2, 6))
    models.pop()
    gc.collect()
    assert [module() is not None for module in modules] == [True, False]


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.project = nn.Embedding(20, 8), nn.Linear(8, 8)

    def forward(self, tokens, past):
        (batch, length), before = tokens.shape, past.shape[2]
        x = self.project(self.table(tokens) + self.table(torch.arange(length) + before))
        x = functional.layer_norm(x, [8]).view(batch, length, 2, 4).transpose(1, 2)
        keys = torch.cat([past, x], 2)
        mask = torch.arange(before + length) <= torch.arange(length)[:, None] + before
        y = functional.scaled_dot_product_attention(x, keys, keys, mask.expand(batch, 1, -1, -1))
        return y.transpose(1, 2).reshape(batch, length, -1)[:, -1], keys


@torch.no_grad()
def test_symbolic_sizes_are_converted_once(compiles):
    model = Attention()
    fast = compiled(model, dynamic=True)
    for batch, length, before in ((3, 5, 7), (6, 9, 11)):
        inputs = torch.randint(20, (batch, length)), torch.randn(batch, 2, before, 4)
        torch.testing.assert_close(fast(*inputs), model(*inputs))
    ((text, bound),) = compiles
    assert bound == 2 and "tensor<?x?xi64>" in text and "shape_assertion" in text


def test_symbolic_integers_as_sizes_and_as_values(compiles):
    def function(x, count, step):
        return torch.arange(count)[:, None] * x + step, x[1:], x.shape[0] * count

    fast = compiled(function, dynamic=True)
    for inputs in ((torch.randn(3), 4, 7), (torch.randn(5), 2, 11)):
        found = fast(*inputs)
        torch.testing.assert_close(found, function(*inputs))
        assert found[1].data_ptr() == inputs[0][1:].data_ptr()
    assert len(compiles) == 1


def test_gradients_with_symbolic_sizes():
    model = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Flatten(0, 1))
    fast = compiled(model, dynamic=True)
    for x in (torch.randn(2, 3, 4), torch.randn(5, 2, 4)):
        torch.testing.assert_close(*(torch.autograd.grad(f(x).square().sum(), model[0].weight) for f in (fast, model)))


def test_an_op_that_needs_its_sizes_is_converted_for_each():
    def function(x):
        return x.logcumsumexp(0), torch.fft.rfft(x / 300).abs()

    fast = compiled(function, dynamic=True)
    for x in (torch.randn(4) * 300, torch.randn(6) * 300):
        torch.testing.assert_close(fast(x), function(x))


def test_a_result_shares_memory_only_where_it_does_in_eager_mode():
    def function(x):
        y = x + 1
        return x.roll(0, 0), x.cummax(0).values, y, y[0, 1:], y.as_strided((2,), (2,), 1) * 2

    x = torch.randn(1, 4)
    found = compiled(function)(x)
    torch.testing.assert_close(found, function(x))
    assert x.data_ptr() not in [each.data_ptr() for each in found]
    assert found[3].data_ptr() == found[2][0, 1:].data_ptr()


class Decoder(nn.Module):
    """Two heads of keys and values serve four of queries, and the cache starts as Hugging Face's does."""

    def __init__(self):
        super().__init__()
        self.table, self.project = nn.Embedding(300, 256), nn.Linear(256, 512, bias=False)

    def forward(self, tokens, past):
        x, is_first = self.project(self.table(tokens)).view(1, -1, 8, 64).transpose(1, 2), past.dim() == 1
        past = torch.cat([past, x[:, 4:]], -2)
        y = functional.scaled_dot_product_attention(
            x[:, :4], past[:, :2], past[:, 2:], is_causal=is_first, enable_gqa=True
        )
        return y.transpose(1, 2).flatten(2)[:, -1] @ self.table.weight.T, past


@torch.no_grad()
def test_a_decoder_is_built_twice_for_all_lengths_and_copies_no_weight(compiles, builds):
    model = Decoder()
    fast = compiled(model, dynamic=True)
    for length in (5, 40):
        tokens, past = torch.randint(300, (1, length)), torch.empty(0)
        for _ in range(4):
            found, (logits, past) = fast(tokens, past), model(tokens, past)
            torch.testing.assert_close(found, (logits, past), rtol=1e-4, atol=1e-4)
            tokens = logits.argmax(-1, keepdim=True)
    assert len(builds) == 2 and [bound for _, bound in compiles] == [0, 0]


def test_kernels_run_on_as_many_of_pytorchs_threads_as_it_is_told_to_use(monkeypatch):
    forbid(monkeypatch, native.Support, "pool")
    fast, x, before = compiled(lambda x: (x @ x).tanh()), torch.randn(300, 300) / 20, torch.get_num_threads()
    try:
        for count in (1, 2, 5):
            torch.set_num_threads(count)
            torch.testing.assert_close(fast(x * count), (x @ x * count**2).tanh(), rtol=1e-4, atol=1e-4)
    finally:
        torch.set_num_threads(before)


@torch.no_grad()
def test_symbolic_code_keeps_no_copy_of_the_weights_for_later_compiles(monkeypatch):
    copies, frozen = [], Recipe.frozen
    monkeypatch.setattr(Recipe, "frozen", lambda self: (copy := frozen(self), copies.append(weakref.ref(copy)))[0])
    model, x = nn.Linear(6, 3), torch.randn(5, 6)
    fast = compiled(model, dynamic=True)
    torch.testing.assert_close(fast(x), model(x))
    gc.collect()
    assert [copy() for copy in copies] == [None]


def test_arithmetic_on_symbolic_floats(compiles):
    def function(x, gain, loss):
        return x * (gain / loss)

    fast, x = compiled(function, dynamic=True), torch.randn(4)
    for numbers in ((3.0, 2.0), (0.5, 7.0)):
        torch.testing.assert_close(fast(x, *numbers), function(x, *numbers))
    assert len(compiles) == 1
