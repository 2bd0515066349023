"""Compiles SmolLM2 into one module with two functions."""

import json
import re
from functools import partial
from pathlib import Path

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


def save(path: Path, model: str, bits: int, context: int, chunk: int, **options) -> None:
    """Writes the module, and beside it the shapes of its key-value cache. `options` go to `stepwell.compile`."""
    config, weights = smollm.load(model, bits)
    text = program(config, weights, context, chunk)
    stepwell.compile(text, bind=dict(enumerate(jax.tree.leaves(weights))), cache=False, **options).save(path)
    shapes = [array.shape for array in jax.tree.leaves(smollm.empty_cache(config, context))]
    path.with_suffix(".json").write_text(json.dumps(shapes))
