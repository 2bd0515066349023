"""Races Hugging Face's `generate()` with `model.forward` compiled by stepwell, by Inductor, and not at all.

python -m benchmarks.torch_generate [NAME...]

Both compilers have `dynamic=True` and their default options. Every engine must give eager mode's tokens.
"""

import itertools
import mmap
import statistics
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import torch
import transformers

from benchmarks.torch_compile import cpu_seconds, on_stepwell, race, start_cold
from stepwell.api import builds

MODELS = {"distilgpt2": "distilbert/distilgpt2", "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct"}
TEXT = "A compiler turns a program into machine code in stages, and each of the stages has one job to do. " * 4
PROMPT_LENGTHS, CHECKED_TOKENS, TIMED_TOKENS, LONG_RUN = (7, 12, 33, 70), 8, 32, 200


class Clock(transformers.generation.BaseStreamer):
    """Notes the time and the resident memory as each token comes."""

    def __init__(self):
        self.times, self.mebibytes = [], []

    def put(self, tokens):
        self.times.append(time.perf_counter())
        self.mebibytes.append(int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 2**20)

    def end(self):
        pass


def generate(model, forward, prompt, count, clock=None):
    model.forward = forward
    lengths = {"min_new_tokens": count, "max_new_tokens": count}
    mask = torch.ones_like(prompt)
    return model.generate(prompt, attention_mask=mask, do_sample=False, pad_token_id=0, streamer=clock, **lengths)


def compare(name):
    torch.compiler.reset()
    model = transformers.AutoModelForCausalLM.from_pretrained(MODELS[name], dtype=torch.float32)
    text = transformers.AutoTokenizer.from_pretrained(MODELS[name])(TEXT, return_tensors="pt").input_ids
    prompts, eager = [text[:, :length].clone() for length in PROMPT_LENGTHS], model.forward
    expected = [generate(model, eager, prompt, CHECKED_TOKENS) for prompt in prompts]

    def check(forward):
        for prompt, tokens in zip(prompts, expected, strict=True):
            if not torch.equal(generate(model, forward, prompt, CHECKED_TOKENS), tokens):
                sys.exit(f"{name} does not give eager mode's tokens after a prompt of {prompt.shape[1]}")

    ours, theirs, clock = on_stepwell(eager, dynamic=True), torch.compile(eager, dynamic=True), Clock()
    with mock.patch.object(builds, "build", wraps=builds.build) as build:
        first = cpu_seconds(lambda: check(ours))
        generate(model, ours, prompts[0], LONG_RUN, clock)
    compiles = sum(len(call.args) > 1 for call in build.call_args_list)
    memory = f"{clock.mebibytes[10]:.0f} MiB at token 10, and {clock.mebibytes[-1]:.0f} at token {LONG_RUN}"
    print(f"{name}: {compiles} compiles, {first:.0f} s of CPU for the first prompts, {memory}", flush=True)
    print(f"{name}: Inductor takes {cpu_seconds(lambda: check(theirs)):.0f} s for the first prompts", flush=True)
    starts = itertools.count(PROMPT_LENGTHS[0])

    def seconds_for_a_token(forward):
        generate(model, forward, text[:, : next(starts)].clone(), TIMED_TOKENS, clock := Clock())
        return statistics.median(late - early for early, late in itertools.pairwise(clock.times[1:]))

    times = race([eager, theirs, ours], calls=1, measure=seconds_for_a_token)
    print("{}: ms for a token: eager {:.1f}, Inductor {:.1f}, stepwell {:.1f}".format(name, *(1e3 * x for x in times)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        start_cold(folder)
        for each in sys.argv[1:] or MODELS:
            compare(each)
