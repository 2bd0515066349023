"""A model's files, from Hugging Face or from a folder."""

import json
from collections.abc import Iterator
from pathlib import Path

import ml_dtypes  # noqa: F401  (teaches NumPy the name "bfloat16")
import numpy as np
from safetensors import safe_open


def path(model: str, name: str) -> Path:
    """`model` is a repository on the hub, or a folder that holds the same files."""
    if Path(model).is_dir():
        return Path(model) / name
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(model, name))


def config(model: str) -> dict:
    return json.loads(path(model, "config.json").read_text())


def tensors(model: str) -> Iterator[tuple[str, np.ndarray]]:
    """The floating-point weights, one at a time."""
    with safe_open(path(model, "model.safetensors"), "numpy") as file:
        for name in file.keys():  # noqa: SIM118
            if not file.get_slice(name).get_dtype().startswith("I"):
                yield name, file.get_tensor(name)


def tokenizer(model: str):
    from tokenizers import Tokenizer

    return Tokenizer.from_file(str(path(model, "tokenizer.json"))).compile()
