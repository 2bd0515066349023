"""Continues a text with SmolLM2, whose cache grows by each token. One compile serves the prompt and every step.

python examples/generate.py "The capital of France is"
"""

import time
from collections.abc import Iterator

import click
import jax
import jax.numpy as jnp
import numpy as np
from models import hub, smollm
from models.reader import MODEL

import stepwell


def attend_and_grow(q, k, v, cache, positions):
    """A symbolic size of JAX's is at least 1, so a cache starts with one blank entry, which nothing sees."""
    keys, values = (jnp.concatenate([old, new], axis=1) for old, new in zip(cache, (k, v), strict=True))
    cached = jnp.arange(keys.shape[1]) - 1
    scores = jnp.where((cached >= 0) & (cached <= positions[:, None]), jnp.einsum("hgqd,hkd->hgqk", q, keys), -jnp.inf)
    return jnp.einsum("hgqk,hkd->hgqd", jax.nn.softmax(scores), values), (keys, values)


def compile_step(config: smollm.Config, weights: dict) -> stepwell.Module:
    """`logits, *cache = step(*cache, tokens)`, for any number of new tokens after any number of cached ones."""

    def step(weights, cache, tokens):
        states, cache = smollm.states(config, weights, cache, tokens, cache[0][0].shape[1] - 1, attend_and_grow)
        return smollm.linear(weights["embedding"], states[-1]), cache

    past, new = jax.export.symbolic_shape("past, new")
    half = jax.ShapeDtypeStruct((config.kv_heads, past, config.head_size), np.float32)
    inputs = [(half, half)] * config.layers, jax.ShapeDtypeStruct((new,), np.int32)
    exported = jax.export.export(jax.jit(step, keep_unused=True))(weights, *inputs)
    return stepwell.compile(exported, bind=dict(enumerate(jax.tree.leaves(weights))))


def generate(step: stepwell.Module, config: smollm.Config, tokens: list[int]) -> Iterator[int]:
    cache = [np.zeros((config.kv_heads, 1, config.head_size), np.float32)] * (2 * config.layers)
    while True:
        logits, *cache = step(*cache, np.array(tokens, np.int32))
        tokens = [int(logits.argmax())]
        yield tokens[0]


@click.command(context_settings={"show_default": True})
@click.argument("text", default="The capital of France is")
@click.option("--model", default=MODEL, help="A hub repository, or a folder.")
@click.option("--bits", type=click.Choice([4, 8, 16]), default=8, help="Bits for each weight.")
@click.option("--tokens", "count", type=click.IntRange(1), default=40, help="How many tokens to add.")
def main(text: str, model: str, bits: int, count: int) -> None:
    """Print the likeliest continuation of TEXT."""
    tokenizer, (config, weights) = hub.tokenizer(model), smollm.load(model, bits)
    if not (prompt := tokenizer.encode(text).ids):
        raise click.UsageError("give a text to continue")
    start = time.perf_counter()
    step = compile_step(config, weights)
    compiled, stream = time.perf_counter(), tokenizer.decode_stream()
    print(text, end="")
    for _, token in zip(range(count), generate(step, config, prompt), strict=False):
        print(stream.step(token) or "", end="", flush=True)
    print(
        f"\ncompiled in {compiled - start:.1f} s, then {count / (time.perf_counter() - compiled):.0f} tokens a second"
    )


if __name__ == "__main__":
    main()
