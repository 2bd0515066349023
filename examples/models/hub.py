"""A model's files, from Hugging Face or from a folder."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np


def path(model: str, name: str) -> Path:
    """`model` is a repository on the hub, or a folder that holds the same files."""
    if Path(model).is_dir():
        return Path(model) / name
    if (found := _downloaded(model, name)) and found.is_file():
        return found
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(model, name))


def _downloaded(model: str, name: str) -> Path | None:
    """Where huggingface_hub keeps the file. Looking there saves importing that library, and a request to the hub."""
    home = os.environ.get("HF_HOME") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "huggingface"
    cache = Path(os.environ.get("HF_HUB_CACHE") or Path(home) / "hub").expanduser()
    folder = cache / f"models--{model.replace('/', '--')}"
    revision = folder / "refs" / "main"
    return folder / "snapshots" / revision.read_text().strip() / name if revision.is_file() else None


def config(model: str) -> dict:
    return json.loads(path(model, "config.json").read_text())


def tensors(model: str) -> Iterator[tuple[str, np.ndarray]]:
    """The floating-point weights, one at a time."""
    import ml_dtypes  # noqa: F401  (teaches NumPy the name "bfloat16")
    from safetensors import safe_open

    with safe_open(path(model, "model.safetensors"), "numpy") as file:
        for name in file.keys():  # noqa: SIM118
            if not file.get_slice(name).get_dtype().startswith("I"):
                yield name, file.get_tensor(name)


def tokenizer(model: str):
    from tokenizers import Tokenizer

    return Tokenizer.from_file(str(path(model, "tokenizer.json"))).compile()
