"""The chat, on a tiny model with random weights. Nothing is downloaded."""

import functools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import ml_dtypes
import numpy as np
import pytest
from huggingface_hub import try_to_load_from_cache
from safetensors.numpy import save_file
from tokenizers import AddedToken, Tokenizer, models, pre_tokenizers

import stepwell
from examples.models import hub, saved, smollm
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


def test_a_growing_cache_gives_the_tokens_of_a_fixed_one(model):
    script = Path(__file__).parents[2] / "examples" / "generate.py"
    command = [sys.executable, script, "w5 w9 w70", "--model", model, "--tokens", "9", "--bits", "16"]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()[0]
    reader, tokens = Reader(model, 16, context=64, chunk=8, cache=False), [5, 9, 70]
    for _ in range(9):
        tokens.append(int(reader.read(tokens[reader.position :]).argmax()))
    assert [int(word) for word in printed.split("w")[1:]] == [token for token in tokens if token < VOCABULARY - 1]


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


def test_a_second_run_answers_alike_and_imports_nothing_heavy(model, tmp_path):
    script = Path(__file__).parents[2] / "examples" / "chat.py"
    command = [sys.executable, "-X", "importtime", script, "--model", model, "--context=128", "--max-tokens=3"]
    environment = os.environ | {"STEPWELL_CACHE_DIR": str(tmp_path), "STEPWELL_CACHE_BYTES": ""}
    cold, warm = (
        subprocess.run([*command, "--temperature=0", "w1"], env=environment, capture_output=True, text=True, check=True)
        for _ in range(2)
    )
    assert warm.stdout == cold.stdout
    imported = {line.split("|")[-1].strip() for line in warm.stderr.splitlines()}
    assert "tokenizers" in imported
    assert not imported & {"jax", "huggingface_hub", "ml_dtypes", "safetensors", "stepwell.ir"}


def test_the_kept_module_serves_until_it_is_damaged_or_an_input_changes(model, tmp_path, monkeypatch):
    model, folder, compiled = str(shutil.copytree(model, tmp_path / "model")), tmp_path / "cache" / "chat", []

    def compile_(path, model, settings):
        compiled.append(path)
        stepwell.compile("func.func @main(%x: tensor<f32>) -> tensor<f32> { return %x : tensor<f32> }").save(path)
        path.with_suffix(".json").write_text("[]")

    def compiles(**settings) -> bool:
        compiled.clear()
        saved.load(model, **{"bits": 8} | settings)
        return bool(compiled)

    monkeypatch.setattr(saved, "_compile", compile_)
    monkeypatch.setenv("STEPWELL_CACHE_DIR", str(folder.parent))
    monkeypatch.setenv("STEPWELL_CACHE_BYTES", "")
    assert [compiles(), compiles(), compiles(bits=4), compiles(), compiles(cache=False)] == [1, 0, 1, 0, 1]
    for change in (
        lambda: hub.path(model, "model.safetensors").write_bytes(b"other weights"),
        lambda: hub.path(model, "config.json").write_text("{}"),
        lambda: monkeypatch.setattr(stepwell, "__version__", "another"),
        lambda: monkeypatch.setattr(saved.llvm, "get_host_cpu_features", dict),
        lambda: [path.write_bytes(b"damaged") for path in folder.glob("*.swm")],
    ):
        change()
        assert [compiles(), compiles()] == [1, 0]
    assert len(list(folder.glob("*.swm"))) == 2, "one is kept for each choice of settings"


def test_a_downloaded_file_is_found_where_the_hub_library_keeps_it(tmp_path, monkeypatch):
    folder = tmp_path / "models--someone--tiny"
    for name, text in (("refs/main", "abc"), ("snapshots/abc/config.json", "{}")):
        (folder / name).parent.mkdir(parents=True)
        (folder / name).write_text(text)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    assert hub.path("someone/tiny", "config.json") == Path(
        try_to_load_from_cache("someone/tiny", "config.json", tmp_path)
    )
