"""A compiled language model with its key-value cache: tokens go in, and logits for the next one come out."""

from collections.abc import Sequence

import numpy as np

from . import saved

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Reader:
    def __init__(self, model: str, bits: int, context: int = 2048, chunk: int = 128, **options) -> None:
        """`options` are those of `stepwell.compile`."""
        module, shapes = saved.load(model, bits=bits, context=context, chunk=chunk, **options)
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
