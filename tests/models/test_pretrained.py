"""The examples' models, with their real weights, against XLA."""

import json
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

import stepwell
from examples.models import minilm, resnet

EXAMPLES = Path(__file__).parents[2] / "examples"


def run_example(name: str, *arguments: str) -> list[str]:
    done = subprocess.run([sys.executable, EXAMPLES / name, *arguments], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.mark.parametrize(("batch", "length"), [(1, 128), (1, 1), (3, 7), (2, 61), (5, 33)])
def test_minilm(download, matches_xla, batch, length):
    download(minilm.MODEL)
    random = np.random.default_rng(length)
    tokens = random.integers(0, 30522, (batch, length), np.int32)
    mask = np.arange(length) < np.array([length, *random.integers(1, length + 1, batch - 1)])[:, None]
    matches_xla(minilm.encode, minilm.load(), tokens, mask.astype(np.float32))


def test_minilm_saved_for_any_size(download, tmp_path):
    download(minilm.MODEL)
    weights, random = minilm.load(), np.random.default_rng(0)
    shape = jax.export.symbolic_shape("batch, length", constraints=["length <= 512"])
    specs = [jax.ShapeDtypeStruct(shape, dtype) for dtype in (np.int32, np.float32)]
    exported = jax.export.export(jax.jit(minilm.embed, keep_unused=True))(weights, *specs)
    stepwell.compile(exported, bind=dict(enumerate(jax.tree.leaves(weights))), cache=False).save(tmp_path / "m.swm")
    embed = stepwell.load(tmp_path / "m.swm")
    for shape in ((1, 1), (32, 5), (1, 512)):
        inputs = random.integers(0, 30522, shape, np.int32), np.ones(shape, np.float32)
        np.testing.assert_allclose(embed(*inputs), jax.jit(minilm.embed)(weights, *inputs), atol=1e-5)


@pytest.mark.parametrize("shape", [(1, 224, 224), (3, 65, 97), (2, 33, 31)], ids=str)
def test_resnet(download, matches_xla, shape):
    download(resnet.MODEL)
    matches_xla(resnet.classify, resnet.load(), np.random.default_rng(0).standard_normal((*shape, 3), np.float32))


def test_embed_puts_the_paraphrases_first(download):
    download(minilm.MODEL, "tokenizer.json")
    first, second, *_ = run_example("embed.py", "The train is late.", "A man is eating.", "Someone is having a meal.")
    assert first.endswith("A man is eating.  |  Someone is having a meal.")
    assert float(first.split()[0]) > 0.4 > float(second.split()[0])


def test_classify_prints_the_chances_that_xla_finds(download, tmp_path):
    download(resnet.MODEL)
    Image.new("RGB", (300, 200), (124, 116, 104)).save(tmp_path / "grey.png")
    (tmp_path / "config.json").write_text(json.dumps({"id2label": {n: f"class {n}" for n in range(1000)}}))
    pixel = (np.array([124, 116, 104]) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    (logits,) = resnet.classify(resnet.load(), np.full((1, 224, 224, 3), pixel, np.float32))
    lines = run_example("classify.py", str(tmp_path / "grey.png"), "--labels", str(tmp_path))
    assert [int(line.split()[-1]) for line in lines[:5]] == np.argsort(-logits)[:5].tolist()
