"""The chat, on a tiny model with random weights. Nothing is downloaded."""

import functools
import json
import subprocess
import sys
from pathlib import Path

import jax
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file
from tokenizers import AddedToken, Tokenizer, models, pre_tokenizers

from examples.models import smollm
from examples.models.reader import Reader

VOCABULARY, WIDTH, HIDDEN, LAYERS = 101, 96, 160, 2
TOKENS = np.random.default_rng(1).integers(0, VOCABULARY, 128).tolist()


@pytest.fixture(scope="module")
def model(tmp_path_factory) -> str:
    folder, random = tmp_path_factory.mktemp("model"), np.random.default_rng(0)
    config = {"num_hidden_layers": LAYERS, "num_attention_heads": 6, "num_key_value_heads": 2, "hidden_size": WIDTH}
    (folder / "config.json").write_text(json.dumps(config | {"rope_theta": 1e4, "rms_norm_eps": 1e-5}))
    parts = {"q_proj": (WIDTH, WIDTH), "k_proj": (32, WIDTH), "v_proj": (32, WIDTH), "o_proj": (WIDTH, WIDTH)}
    parts |= {"gate_proj": (HIDDEN, WIDTH), "up_proj": (HIDDEN, WIDTH), "down_proj": (WIDTH, HIDDEN)}
    parts |= {"input_layernorm": (WIDTH,), "post_attention_layernorm": (WIDTH,)}
    shapes = {f"layers.{layer}.{part}": shape for layer in range(LAYERS) for part, shape in parts.items()}
    tensors = {
        f"model.{name}.weight": random.normal(len(shape) == 1, 0.1, shape).astype(ml_dtypes.bfloat16)
        for name, shape in (shapes | {"embed_tokens": (VOCABULARY, WIDTH), "norm": (WIDTH,)}).items()
    }
    save_file(tensors, folder / "model.safetensors")
    tokenizer = Tokenizer(models.WordLevel({f"w{n}": n for n in range(VOCABULARY - 1)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens([AddedToken("<|im_end|>", special=True)])
    tokenizer.save(str(folder / "tokenizer.json"))
    return str(folder)


@functools.cache
def all_logits(model: str, bits: int) -> np.ndarray:
    """From XLA, reading all the tokens at once."""
    config, weights = smollm.load(model, bits)

    def read(weights):
        x, _ = smollm.states(config, weights, smollm.empty_cache(config, len(TOKENS)), np.int32(TOKENS), 0)
        return smollm.linear(weights["embedding"], x)

    return np.asarray(jax.jit(read)(weights))


@pytest.mark.parametrize(
    ("bits", "rounding", "tolerance"),
    [(16, None, 1e-4), (8, None, 1e-4), (4, None, 1e-4), (4, "i16", 5e-3), (4, "i8", 5e-2), (8, "i8", 5e-2)],
)
def test_reading_in_pieces_gives_the_logits_of_reading_at_once(model, bits, rounding, tolerance):
    reader = Reader(model, bits, context=128, chunk=24, quantize_activations=rounding, cache=False)
    expected, first_cache = all_logits(model, bits), list(reader.cache)
    for end in (5, 6, 63, 64, 65, 67, 110, 128):
        found = reader.read(TOKENS[reader.position : end])
        np.testing.assert_allclose(found, expected[end - 1], rtol=0, atol=tolerance * np.abs(expected).max())
    assert all(map(np.shares_memory, reader.cache, first_cache)), "the cache is updated in place"
    with pytest.raises(ValueError, match="found 1"):
        reader.read([0])


@pytest.mark.parametrize(("bits", "steps"), [(4, 8), (8, 127)])
def test_quantizing_moves_a_weight_by_at_most_a_step(bits, steps):
    matrix = np.random.default_rng(0).standard_normal((5, 64), np.float32)
    matrix[2] = 0
    error = np.abs(smollm.dequantize(smollm.quantize(matrix, bits)) - matrix).reshape(5, 2, 32)
    assert (error <= 1.01 * np.abs(matrix).reshape(5, 2, 32).max(-1, keepdims=True) / steps).all()


def test_the_chat_answers_each_line_and_starts_again_when_it_is_full(model):
    script = Path(__file__).parents[2] / "examples" / "chat.py"
    options = ["--model", model, "--bits=4", "--context=128", "--max-tokens=3", "--temperature=0"]
    lines = f"{'w1 ' * 60}\n\n{'w1 ' * 60}\n{'w2 ' * 200}\n"
    done = subprocess.run([sys.executable, script, *options], input=lines, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    first, second = done.stdout.splitlines()
    assert first == second
    assert len(first.split()) == 3
    assert "the conversation starts again" in done.stderr
    assert "the context holds 128" in done.stderr
