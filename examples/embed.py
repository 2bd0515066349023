"""Sentence similarity with all-MiniLM-L6-v2.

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


@click.command()
@click.argument("sentences", nargs=-1)
@click.option("--model", default=minilm.MODEL, show_default=True, help="A hub repository, or a folder.")
def main(sentences: tuple[str, ...], model: str) -> None:
    """Print the cosine similarity of each pair of SENTENCES, closest first."""
    sentences = sentences or SENTENCES
    if len(sentences) < 2:
        raise click.UsageError("give two sentences or more")
    weights = minilm.load(model)
    tokens, mask = tokenize(model, sentences)

    lowered = jax.jit(minilm.embed, keep_unused=True).lower(weights, tokens, mask)
    start = time.perf_counter()
    embed = stepwell.compile(lowered, bind=dict(enumerate(jax.tree.leaves(weights))))
    compiled = time.perf_counter()
    vectors = embed(tokens, mask)
    done = time.perf_counter()

    pairs = itertools.combinations(zip(sentences, vectors, strict=True), 2)
    for similarity, first, second in sorted(((u @ v, a, b) for (a, u), (b, v) in pairs), reverse=True):
        print(f"{similarity:6.3f}  {first}  |  {second}")
    print(f"compiled in {compiled - start:.2f} s, ran in {(done - compiled) * 1e3:.1f} ms")


if __name__ == "__main__":
    main()
