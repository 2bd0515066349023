"""python -m benchmarks.llm"""

import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path
from typing import TextIO

import click
import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np

import stepwell
from benchmarks import machine, table
from benchmarks.isolate import fresh, memory
from benchmarks.race import wait_until_idle
from examples.models import hub, smollm
from examples.models.reader import MODEL, Reader

PROMPT, ANSWER, CONTEXT = 128, 64, 2048
WINDOW, WINDOWS = 512, 8
ROUNDINGS = {4: (None, "i16", "i8"), 8: (None, "i16", "i8"), 16: (None,)}
EXACT_TOLERANCE, ROUNDED_TOLERANCE = 1e-4, 0.2  # Of the largest logit. Perplexity is the finer measure of rounding.
CHAT = Path(__file__).parents[1] / "examples" / "chat.py"
PARTS = ("speed", "cost", "quality")


def packed_bytes(weights: dict) -> int:
    return sum(x.nbytes // 2 if x.dtype == ml_dtypes.int4 else x.nbytes for x in jax.tree.leaves(weights))


def title(bits: int, rounding: str | None) -> str:
    return "bf16" if bits == 16 else f"{bits}-bit, {f'{rounding} activations' if rounding else 'exact'}"


class JaxReader:
    """The same model under XLA, to check against."""

    def __init__(self, config: smollm.Config, weights: dict) -> None:
        self.step = functools.partial(jax.jit(smollm.next_logits, static_argnums=0), config, jax.device_put(weights))
        self.cache, self.position = smollm.empty_cache(config, PROMPT + ANSWER), 0

    def read(self, tokens: list[int]) -> np.ndarray:
        logits, self.cache = self.step(self.cache, np.int32(tokens), self.position, len(tokens))
        self.position += len(tokens)
        return np.asarray(logits)


def first_logits(reader, tokens: list[int]) -> np.ndarray:
    """After the prompt, and after one token more."""
    reader.position = 0
    return np.stack([reader.read(part).copy() for part in (tokens[:PROMPT], tokens[PROMPT : PROMPT + 1])])


def turn(reader, tokens: list[int]) -> tuple[float, float]:
    """Tokens a second, reading the prompt and then decoding. Every engine decodes the same tokens."""
    wait_until_idle()
    reader.position = 0
    start = time.perf_counter()
    reader.read(tokens[:PROMPT])
    middle = time.perf_counter()
    for token in tokens[PROMPT : PROMPT + ANSWER]:
        reader.read([token])
    return PROMPT / (middle - start), ANSWER / (time.perf_counter() - middle)


def speed(model: str, bits: int, tokens: list[int], with_llama: bool, rounds: int) -> list[dict]:
    click.echo(f"speed: {bits} bits", err=True)
    config, weights = smollm.load(model, bits)
    entrants = [
        ("stepwell", title(bits, rounding), rounding, Reader(model, bits, CONTEXT, quantize_activations=rounding))
        for rounding in ROUNDINGS[bits]
    ]
    if with_llama and bits < 16:
        from benchmarks import llama

        for flash, setting in ((False, ""), (True, ", flash attention")):
            reader = llama.Reader(model, bits, CONTEXT, flash)
            entrants.append(("llama.cpp", llama.FORMATS[bits] + setting, "i8", reader))

    expected = first_logits(JaxReader(config, weights), tokens)
    errors = [np.abs(first_logits(reader, tokens) - expected).max() / np.abs(expected).max() for *_, reader in entrants]
    turns = zip(*([turn(reader, tokens) for *_, reader in entrants] for _ in range(rounds)), strict=True)
    return [
        {
            "engine": engine,
            "setting": setting,
            "bits": bits,
            "prompt": statistics.median(prompt for prompt, _ in rates),
            "decode": statistics.median(decode for _, decode in rates),
            "bytes": packed_bytes(weights),
            "error": float(error),
            "right": bool(error <= (ROUNDED_TOLERANCE if rounding else EXACT_TOLERANCE)),
        }
        for (engine, setting, rounding, _), error, rates in zip(entrants, errors, turns, strict=True)
    ]


def launch(options: list[str], cache: str) -> tuple[float, int]:
    """Runs the chat itself: the seconds to its first token, and the most that it holds by the end of its answer."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    environment = os.environ | {"STEPWELL_CACHE_DIR": cache, "STEPWELL_CACHE_BYTES": ""}
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, CHAT, *options], env=environment, **pipes) as chat:
        print("Tell me a long story.", file=chat.stdin, flush=True)
        if not chat.stdout.read(1):
            raise click.ClickException(f"the chat gave no answer:\n{chat.stderr.read()}")
        seconds = time.perf_counter() - start
        next(line for line in chat.stderr if line.startswith("[read"))
        held = memory("VmHWM", chat.pid)
        chat.communicate()
    return seconds, held


def cost(model: str, bits: int, rounding: str | None) -> dict:
    """Launches the chat with an empty cache, and again with what that run has kept."""
    click.echo(f"cost: {title(bits, rounding)}", err=True)
    options = [f"--model={model}", f"--bits={bits}", f"--max-tokens={PROMPT}", "--temperature=0"]
    options += [f"--quantize-activations={rounding}"] if rounding else []
    with tempfile.TemporaryDirectory() as cache:
        (cold, held), (warm, _) = launch(options, cache), launch(options, cache)
    weights = packed_bytes(smollm.load(model, bits)[1])
    return {"setting": title(bits, rounding), "cold": cold, "warm": warm, "held": held, "weights": weights}


def perplexity(model: str, bits: int, rounding: str | None, tokens: list[int]) -> dict:
    """Over windows that do not overlap, each read from an empty cache."""
    click.echo(f"perplexity: {title(bits, rounding)}", err=True)
    config, weights = smollm.load(model, bits)

    def surprise(weights, cache, window, position):
        x, cache = smollm.states(config, weights, cache, window[:-1], position)
        chances = jax.nn.log_softmax(smollm.linear(weights["embedding"], x))
        return -jnp.take_along_axis(chances, window[1:, None], 1).mean(), cache

    cache = smollm.empty_cache(config, WINDOW)
    step = jax.jit(surprise, donate_argnums=1, keep_unused=True)
    lowered = step.lower(weights, cache, np.zeros(PROMPT + 1, np.int32), np.int32(0))
    module = stepwell.compile(lowered, bind=dict(enumerate(jax.tree.leaves(weights))), quantize_activations=rounding)
    cache, means = jax.tree.leaves(cache), []
    for start in range(0, WINDOW * WINDOWS, PROMPT):
        mean, *cache = module(*cache, np.int32(tokens[start : start + PROMPT + 1]), np.int32(start % WINDOW))
        means.append(float(mean))
    return {"setting": title(bits, rounding), "bits": bits, "perplexity": float(np.exp(np.mean(means)))}


def greedy_agreement(model: str, tokens: list[int]) -> int:
    """How many of the unquantized model's greedy tokens are JAX's, before the first that is not."""
    readers, fed = (Reader(model, 16, CONTEXT), JaxReader(*smollm.load(model, 16))), tokens[:PROMPT]
    for count in range(ANSWER):
        ours, theirs = (int(reader.read(fed).argmax()) for reader in readers)
        if ours != theirs:
            return count
        fed = [ours]
    return ANSWER


def speed_table(rows: list[dict], bandwidth: float) -> str:
    def rate(row: dict, phase: str) -> list[str]:
        peers = [other[phase] for other in rows if other["engine"] == "llama.cpp" and other["bits"] == row["bits"]]
        return [f"{row[phase]:.0f}", f"{row[phase] / max(peers):.2f}×" if peers else ""]

    header = ["Engine", "Decode, tokens/s", "Speed-up", "Share of bandwidth", "Prompt, tokens/s", "Speed-up", "Error"]
    lines = [
        [
            f"{row['engine']}, {row['setting']}",
            *rate(row, "decode"),
            f"{row['decode'] * row['bytes'] / bandwidth:.0%}",
            *rate(row, "prompt"),
            f"{row['error']:.0e}{'' if row['right'] else ' wrong'}",
        ]
        for row in rows
    ]
    return table.markdown(header, lines)


def sections(results: dict) -> dict[str, str]:
    found = {}
    if "speed" in results:
        found["Tokens a second"] = speed_table(results["speed"], results["machine"]["bandwidth"])
    if "cost" in results:
        lines = [
            [
                row["setting"],
                *(table.duration(row[k]) for k in ("cold", "warm")),
                *(table.megabytes(row[k]) for k in ("weights", "held")),
            ]
            for row in results["cost"]
        ]
        header = ["Weights", "First token, cold", "First token, warm", "Packed weights", "Most held while chatting"]
        found["The chat's start and memory"] = table.markdown(header, lines)
    if "quality" in results:
        exact = {row["bits"]: row["perplexity"] for row in reversed(results["quality"])}
        lines = [
            [row["setting"], f"{row['perplexity']:.3f}", f"{row['perplexity'] / exact[row['bits']] - 1:+.2%}"]
            for row in results["quality"]
        ]
        found["Quality"] = (
            f"{table.markdown(['Weights', 'Perplexity', 'Cost of rounding'], lines)}\n\n"
            f"The text is the first {WINDOWS} windows of {WINDOW} tokens of {results['text']}. "
            f"In bf16, {results['greedy']} of {ANSWER} greedy tokens are JAX's."
        )
    return found


def opticks() -> Path | None:
    """Newton's Opticks, in the public domain, is in Go's sources: Debian's golang-src."""
    return next(Path("/usr/share").glob("go*/src/testdata/Isaac.Newton-Opticks.txt"), None)


@click.command(context_settings={"show_default": True})
@click.option("--model", default=MODEL, help="A hub repository, or a folder.")
@click.option("--only", "parts", type=click.Choice(PARTS), multiple=True, default=PARTS)
@click.option("--bits", "widths", type=click.Choice(list(ROUNDINGS)), multiple=True, default=list(ROUNDINGS))
@click.option("--text", type=click.Path(exists=True, dir_okay=False, path_type=Path), default=opticks, required=True,
              show_default="Newton's Opticks, if Debian's golang-src is installed")  # fmt: skip
@click.option("--rounds", type=click.IntRange(1), default=5, help="Turns that each engine gets.")
@click.option("--json", "output", type=click.File("w", lazy=True), help="Also write the results here.")
def main(model: str, parts: tuple, widths: tuple, text: Path | None, rounds: int, output: TextIO | None) -> None:
    """Race the chat's model against llama.cpp, and measure its compile time, memory and quality."""
    needed = WINDOW * WINDOWS + 1
    tokens = hub.tokenizer(model).encode(text.read_text("utf-8")[: 20 * needed]).ids if text else []
    if len(tokens) < needed:
        raise click.BadParameter(
            f"expected a text of {needed} tokens or more, found {len(tokens)}", param_hint="--text"
        )
    with_llama = "speed" in parts and find_spec("llama_cpp") is not None
    if "speed" in parts and not with_llama:
        click.echo("To race llama.cpp: CMAKE_ARGS=-DGGML_NATIVE=ON pip install llama-cpp-python gguf", err=True)

    results = machine.describe("jax", *["llama-cpp-python"] * with_llama) | {"model": model, "text": text.name}
    if "speed" in parts:
        results["speed"] = [row for bits in widths for row in fresh(speed, model, bits, tokens, with_llama, rounds)]
    if "cost" in parts:
        results["cost"] = [cost(model, bits, ROUNDINGS[bits][-1]) for bits in widths]
    if "quality" in parts:
        results["quality"] = [perplexity(model, bits, how, tokens) for bits in widths for how in ROUNDINGS[bits]]
        results["greedy"] = greedy_agreement(model, tokens)
    if output:
        json.dump(results, output, indent=1)
    click.echo(table.hardware(results))
    for heading, body in sections(results).items():
        click.echo(f"\n{heading}\n\n{body}")
    sys.exit(not all(row["right"] for row in results.get("speed", ())) or results.get("greedy", ANSWER) < ANSWER)


if __name__ == "__main__":
    main()
