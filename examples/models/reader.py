"""A compiled language model with its key-value cache: tokens go in, and logits for the next one come out."""

import multiprocessing
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import stepwell

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def _save(*arguments, **options):
    from .build import save

    return save(*arguments, **options)


class Reader:
    def __init__(self, model: str, bits: int, context: int = 2048, chunk: int = 128, **options) -> None:
        """Another process compiles, so that this one holds neither JAX, the compiler nor the unpacked weights."""
        spawn = multiprocessing.get_context("spawn")
        with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, spawn) as compiler:
            path = Path(folder) / "model.swm"
            shapes = compiler.submit(_save, path, model, bits, context, chunk, **options).result()
            module = stepwell.load(path)
        self.prompt, self.decode = module["prompt"], module["decode"]
        self.cache = [np.zeros(shape, np.float32) for shape in shapes]
        self.context, self.chunk = context, chunk
        self.position = 0

    def read(self, tokens: Sequence[int]) -> np.ndarray:
        """Adds `tokens` to what has been read."""
        if not 0 < len(tokens) <= self.context - self.position:
            raise ValueError(f"expected 1 to {self.context - self.position} tokens, found {len(tokens)}")
        while len(tokens):
            # A padded chunk costs as much as a full one, so a few tokens are cheaper one at a time.
            whole = len(tokens) > self.chunk // 16 + 1 and self.position + self.chunk <= self.context
            function, length = (self.prompt, self.chunk) if whole else (self.decode, 1)
            padded, count = np.zeros(length, np.int32), min(length, len(tokens))
            padded[:count] = tokens[:count]
            logits, *self.cache = function(*self.cache, padded, np.int32(self.position), np.int32(count))
            self.position += count
            tokens = tokens[count:]
        return logits
