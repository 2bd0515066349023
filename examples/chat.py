"""A chat with SmolLM2. The first run compiles the model, and keeps it in the folder `chat` of stepwell's cache.

python examples/chat.py --bits 4 --quantize-activations i8
python examples/chat.py "What is the capital of France?"
"""

import sys
import time
from collections.abc import Iterator

import click
import numpy as np
from models import hub
from models.reader import MODEL, Reader

SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
END = "<|im_end|>"


def choose(logits: np.ndarray, temperature: float, random: np.random.Generator) -> int:
    """A sample from the 40 likeliest tokens, or the likeliest at temperature 0."""
    if temperature == 0:
        return int(logits.argmax())
    likeliest = np.argpartition(logits, -40)[-40:]
    return int(likeliest[(logits[likeliest] / temperature + random.gumbel(size=40)).argmax()])


def typed_lines() -> Iterator[str]:
    while True:
        try:
            line = input("> " if sys.stdin.isatty() else "")
        except EOFError:
            return
        if line.strip():
            yield line


def note(text: str) -> None:
    click.secho(text, dim=True, err=True)


def reply(reader: Reader, tokenizer, prompt: list[int], limit: int, pick) -> None:
    """Reads the prompt, and prints the answer as it comes."""
    start = time.perf_counter()
    logits = reader.read(prompt)
    ready = time.perf_counter()
    stream, end, count = tokenizer.decode_stream(), tokenizer.token_to_id(END), 0
    while count < limit and reader.position < reader.context and (token := pick(logits)) != end:
        print(stream.step(token) or "", end="", flush=True)
        logits = reader.read([token])
        count += 1
    print()
    reading, writing = len(prompt) / (ready - start), count / (time.perf_counter() - ready)
    note(f"[read {len(prompt)} tokens at {reading:.0f} a second, wrote {count} at {writing:.0f} a second]")


@click.command(context_settings={"show_default": True})
@click.argument("messages", nargs=-1)
@click.option("--model", default=MODEL, help="A hub repository, or a folder.")
@click.option("--bits", type=click.Choice([4, 8, 16]), default=8, help="Bits for each weight.")
@click.option("--quantize-activations", type=click.Choice(["i16", "i8"]), help="Multiply in integers.")
@click.option("--context", type=click.IntRange(128), default=2048, help="The most tokens in a conversation.")
@click.option("--max-tokens", type=click.IntRange(1), default=512, help="The most tokens in an answer.")
@click.option("--temperature", type=click.FloatRange(0), default=0.3, help="0 always takes the likeliest token.")
@click.option("--seed", type=click.IntRange(0))
def main(messages, model, bits, quantize_activations, context, max_tokens, temperature, seed) -> None:
    """Answer each of MESSAGES in turn, or each line that is typed."""
    start = time.perf_counter()
    reader = Reader(model, bits, context, quantize_activations=quantize_activations)
    note(f"[loaded in {time.perf_counter() - start:.1f} s]")
    tokenizer, random = hub.tokenizer(model), np.random.default_rng(seed)

    def tokens(before: str, message: str) -> list[int]:
        return tokenizer.encode(f"{before}{END}\n<|im_start|>user\n{message}{END}\n<|im_start|>assistant\n").ids

    for message in messages or typed_lines():
        if reader.position and reader.position + len(tokens("", message)) >= context:
            note("[the context is full, so the conversation starts again]")
            reader.position = 0
        prompt = tokens("" if reader.position else f"<|im_start|>system\n{SYSTEM}", message)
        if len(prompt) >= context:
            note(f"[that takes {len(prompt)} tokens, and the context holds {context}]")
            continue
        reply(reader, tokenizer, prompt, max_tokens, lambda logits: choose(logits, temperature, random))


if __name__ == "__main__":
    main()
