"""`torch.compile(backend="stepwell")` and `stepwell.compile` of an exported program, against eager PyTorch."""

import copy

import numpy as np
import pytest
import torch
from pytorch.support import STRICT
from torch import nn

import stepwell


def assert_close(found, expected):
    found = torch.as_tensor(found)
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-4 * expected.abs().max().item())


class Small(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.norm = nn.Linear(16, 200), nn.Linear(200, 5), nn.LayerNorm(200)
        self.register_buffer("shift", torch.randn(5), persistent=False)

    def forward(self, x):
        return self.second(self.norm(nn.functional.gelu(self.first(x)))) + self.shift


@torch.no_grad()
def test_each_shape_is_compiled_when_it_comes():
    model = Small().eval()
    compiled = torch.compile(model, backend="stepwell", options=STRICT)
    for rows in (3, 8, 13, 8):
        x = torch.randn(16, rows).T
        assert_close(compiled(x), model(x))


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.first.weight[7, 3].add_(5),
        lambda model: model.first.weight.data.mul_(2),
        lambda model: model.second.bias.data[2].add_(1),
        lambda model: model.load_state_dict(Small().state_dict()),
        lambda model: setattr(model.second, "weight", nn.Parameter(torch.randn(5, 200))),
        lambda model: setattr(model.first.weight, "data", torch.randn(200, 16)),
        lambda model: model.shift.neg_(),
    ],
    ids=["one-element", "data", "bias-data", "state-dict", "new-parameter", "new-data", "buffer"],
)
@torch.no_grad()
def test_a_changed_parameter_is_noticed(change):
    model, x = Small().eval(), torch.randn(4, 16)
    compiled = torch.compile(model, backend="stepwell", options=STRICT)
    before = compiled(x)
    for _ in range(2):
        change(model)
        assert_close(compiled(x), model(x))
        assert before is None or not torch.allclose(before, model(x))
        before = None


def test_training_follows_eager():
    eager = nn.Sequential(nn.Linear(16, 12), nn.BatchNorm1d(12), nn.Tanh(), nn.Linear(12, 3))
    twin, x = copy.deepcopy(eager), torch.randn(9, 16)
    for model, forward in ((eager, eager), (twin, torch.compile(twin, backend="stepwell", options=STRICT))):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            forward(x).square().mean().backward()
            optimizer.step()
    torch.testing.assert_close(twin.state_dict(), eager.state_dict())


def test_mutation_aliases_and_other_types():
    def function(x, counts, scale):
        counts.add_(1)
        return (x * scale).T, x[1:], x.to(torch.bfloat16), x > 0, counts.sum()

    x, ours, theirs = torch.randn(3, 4), torch.arange(3), torch.arange(3)
    compiled = torch.compile(function, backend="stepwell", options=STRICT)
    for scale in (2.0, 0.5, 3):
        torch.testing.assert_close(compiled(x, ours, scale), function(x, theirs, scale), check_stride=True)
    assert ours.tolist() == theirs.tolist()


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: (x.cumsum(1), (x > 0).cumsum(0), x.cumprod(0)),
        lambda x, i: (x.index_put((i,), x[:2]), x.index_put((i,), x[:2], accumulate=True), x[i], x[:, i]),
        lambda x, i: (*x.sqrt().sort(dim=1, stable=True), *x.topk(2), *i.sort(descending=True), i % 3),
        lambda x, i: nn.functional.gelu(x, approximate="tanh"),
        lambda x, i: (i + 200).to(torch.uint8) // 3,
        lambda x, i: nn.functional.scaled_dot_product_attention(*[x[None, None]] * 3, x[:, :4].tril(-1) != 0),
    ],
    ids=["cumsum", "negative-indices", "sort", "gelu", "unsigned-division", "wholly-masked-row"],
)
def test_ops_that_torch_mlir_needs_help_with(function):
    x, i = torch.randn(4, 11), torch.tensor([-1, 1])
    torch.testing.assert_close(
        torch.compile(function, backend="stepwell", options=STRICT)(x, i), function(x, i), equal_nan=True
    )


def test_an_index_outside_an_embedding_is_an_error():
    table = nn.Embedding(10, 4)
    compiled = torch.compile(table, backend="stepwell", options=STRICT)
    with torch.inference_mode():
        assert_close(compiled(torch.tensor([9, 0])), table.weight[[9, 0]])
        with pytest.raises(stepwell.StepwellError, match="index"):
            compiled(torch.tensor([10, 0]))


@torch.no_grad()
def test_an_exported_program_is_interpreted_with_its_weights():
    model, x = Small().eval(), torch.randn(4, 16)
    assert_close(stepwell.interpret(torch.export.export(model, (x,)), x), model(x))
    with pytest.raises(stepwell.StepwellError, match="export it first"):
        stepwell.compile(model)


@torch.no_grad()
def test_an_exported_program_with_a_dynamic_batch():
    model = Small().eval()
    module = stepwell.compile(
        torch.export.export(model, (torch.randn(4, 16),), dynamic_shapes=[{0: torch.export.Dim.AUTO}])
    )
    for rows in (2, 7):
        x = torch.randn(rows, 16)
        assert isinstance(module(x), np.ndarray)
        assert_close(module(x), model(x))


@torch.no_grad()
def test_hugging_face_bert(tmp_path):
    import transformers

    model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2", num_hidden_layers=2).eval()
    compiled = torch.compile(model, backend="stepwell", options=STRICT)
    sizes = {0: torch.export.Dim("batch", max=32), 1: torch.export.Dim("length", max=512)}
    example = torch.zeros(2, 9, dtype=torch.long), torch.ones(2, 9, dtype=torch.long)
    stepwell.compile(torch.export.export(model, example, dynamic_shapes=[sizes, sizes])).save(tmp_path / "bert.swm")
    saved = stepwell.load(tmp_path / "bert.swm")
    for batch, length in ((1, 128), (3, 17)):
        tokens, mask = torch.randint(30000, (batch, length)), torch.ones(batch, length, dtype=torch.long)
        mask[0, -5:] = 0
        assert_close(saved(tokens, mask)[0], model(tokens, mask).last_hidden_state)
    assert_close(compiled(tokens, mask).last_hidden_state, model(tokens, mask).last_hidden_state)


@torch.no_grad()
def test_hugging_face_resnet():
    import transformers

    model = transformers.AutoModelForImageClassification.from_pretrained(
        "microsoft/resnet-50", depths=[2, 1, 1, 1]
    ).eval()
    image = torch.randn(1, 3, 224, 224)
    assert_close(torch.compile(model, backend="stepwell", options=STRICT)(image).logits, model(image).logits)


def test_hugging_face_generates_with_one_build_for_prompts_and_one_for_decoding(builds):
    import transformers

    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(vocab_size=99, hidden_size=32, intermediate_size=48, num_hidden_layers=1, **heads)
    model, prompts = transformers.LlamaForCausalLM(config).eval(), [torch.randint(3, 99, (1, n)) for n in (5, 21)]
    options = {"min_new_tokens": 6, "max_new_tokens": 6, "output_logits": True, "return_dict_in_generate": True}
    expected = [model.generate(prompt, **options).logits for prompt in prompts]
    model.forward = torch.compile(model.forward, backend="stepwell", dynamic=True, options=STRICT)
    torch.testing.assert_close([model.generate(prompt, **options).logits for prompt in prompts], expected)
    assert len(builds) == 2
