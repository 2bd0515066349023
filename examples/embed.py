"""Sentence similarity with all-MiniLM-L6-v2, compiled once for batches of any size and length.

python examples/embed.py "A man is eating." "Someone has lunch." "The train is late."
"""

import itertools
import time

import click
import jax
import numpy as np
from models import hub, minilm

import stepwell

SENTENCES = (
    "The cat sleeps on the sofa.",
    "A kitten is napping on the couch.",
    "Interest rates rose again this quarter.",
    "The central bank made borrowing dearer.",
)


def tokenize(model: str, sentences: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Token ids, padded to the longest sentence, and a mask that is 0 on the padding."""
    encodings = hub.tokenizer(model).encode_batch(sentences, padding=None)
    tokens = np.zeros((len(encodings), max(map(len, encodings))), np.int32)
    mask = np.zeros(tokens.shape, np.float32)
    for row, encoding in enumerate(encodings):
        tokens[row, : len(encoding)] = encoding.ids
        mask[row, : len(encoding)] = 1
    return tokens, mask


def export(weights: dict) -> jax.export.Exported:
    """The model for any batch, and any length up to that of its table of positions."""
    longest = len(weights["embeddings.position_embeddings.weight"])
    shape = jax.export.symbolic_shape("batch, length", constraints=[f"length <= {longest}"])
    inputs = (jax.ShapeDtypeStruct(shape, dtype) for dtype in (np.int32, np.float32))
    return jax.export.export(jax.jit(minilm.embed, keep_unused=True))(weights, *inputs)


def compile_once(weights: dict) -> stepwell.Module:
    return stepwell.compile(export(weights), bind=dict(enumerate(jax.tree.leaves(weights))))


@click.command()
@click.argument("sentences", nargs=-1)
@click.option("--model", default=minilm.MODEL, show_default=True, help="A hub repository, or a folder.")
@click.option("--batch", default=8, type=click.IntRange(1), show_default=True, help="Sentences in one call.")
def main(sentences: tuple[str, ...], model: str, batch: int) -> None:
    """Print the cosine similarity of each pair of SENTENCES, closest first."""
    sentences = sentences or SENTENCES
    if len(sentences) < 2:
        raise click.UsageError("give two sentences or more")
    weights = minilm.load(model)
    start = time.perf_counter()
    embed = compile_once(weights)
    compiled = time.perf_counter()
    batches = [sentences[first : first + batch] for first in range(0, len(sentences), batch)]
    vectors = np.concatenate([embed(*tokenize(model, each)) for each in batches])
    done = time.perf_counter()

    pairs = itertools.combinations(zip(sentences, vectors, strict=True), 2)
    for similarity, first, second in sorted(((u @ v, a, b) for (a, u), (b, v) in pairs), reverse=True):
        print(f"{similarity:6.3f}  {first}  |  {second}")
    print(f"compiled in {compiled - start:.2f} s, ran in {(done - compiled) * 1e3:.1f} ms")


if __name__ == "__main__":
    main()
