"""A compiled language model with its key-value cache: tokens go in, and logits for the next one come out."""

import re
from collections.abc import Sequence
from functools import partial

import jax
import numpy as np

import stepwell

from . import smollm


def join(**programs: str) -> str:
    """One MLIR module with a public function for each program's `main`, so that they share their bound weights."""
    functions = []
    for name, text in programs.items():
        body = text[text.index("  func.func") : text.rindex("}")]
        for symbol in re.findall(r"func\.func private @(\w+)", body):
            body = re.sub(rf"@{symbol}\b", f"@{name}.{symbol}", body)
        functions.append(body.replace("@main(", f"@{name}("))
    return "module {\n" + "".join(functions) + "}\n"


def program(config: smollm.Config, weights: dict, context: int, chunk: int) -> str:
    """`prompt` reads `chunk` tokens and `decode` one. Both take the weights first, and update the cache in place."""
    step = jax.jit(partial(smollm.next_logits, config), donate_argnums=1, keep_unused=True)
    cache = smollm.empty_cache(config, context)

    def lower(length: int) -> str:
        return step.lower(weights, cache, np.zeros(length, np.int32), np.int32(0), np.int32(1)).as_text()

    return join(prompt=lower(chunk), decode=lower(1))


class Reader:
    def __init__(self, config: smollm.Config, weights: dict, context: int = 2048, chunk: int = 128, **options) -> None:
        """`options` go to `stepwell.compile`."""
        bound = dict(enumerate(jax.tree.leaves(weights)))
        module = stepwell.compile(program(config, weights, context, chunk), bind=bound, **options)
        # The module holds on to the unpacked weights, for `module.ir`. Its functions do not.
        self.prompt, self.decode = module["prompt"], module["decode"]
        self.cache = jax.tree.leaves(smollm.empty_cache(config, context))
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
