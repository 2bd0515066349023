"""Races `torch.compile(backend="stepwell")` against eager PyTorch and Inductor, on unchanged Hugging Face models.

python -m benchmarks.torch_compile [NAME...]

Both compilers have `freezing`, and start with empty caches. All use as many threads as PyTorch does, which
OMP_NUM_THREADS sets. A first call is counted in seconds of CPU, with those of the C++ compiler that Inductor starts.
"""

import os
import statistics
import sys
import tempfile
import time

import torch
import torch._inductor.config
import transformers

ROUNDS, CALLS = 3, 3
TOLERANCE = 1e-4


def pretrained(kind, repository, **settings):
    return lambda: getattr(transformers, kind).from_pretrained(repository, dtype=torch.float32, **settings)


def untrained(kind):
    """Batch norm's statistics are taken from one batch, so that the values stay in range."""

    def make():
        model = getattr(transformers, f"{kind}Model")(getattr(transformers, f"{kind}Config")())
        for layer in model.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = None
        model.train()(torch.randn(2, 3, 96, 96))
        return model

    return make


TEXT = {"input_ids": torch.randint(30000, (1, 128)), "attention_mask": torch.ones(1, 128, dtype=torch.long)}
IMAGE = {"pixel_values": torch.randn(1, 3, 224, 224)}
MODELS = {
    "minilm": (pretrained("AutoModel", "sentence-transformers/all-MiniLM-L6-v2"), TEXT),
    "distilgpt2": (pretrained("AutoModel", "distilbert/distilgpt2", use_cache=False), TEXT),
    "t5-small": (pretrained("T5EncoderModel", "google-t5/t5-small"), TEXT),
    "distilbert": (pretrained("AutoModel", "distilbert/distilbert-base-uncased"), TEXT),
    "resnet50": (pretrained("AutoModelForImageClassification", "microsoft/resnet-50"), IMAGE),
    "dinov2-small": (pretrained("AutoModel", "facebook/dinov2-small"), IMAGE),
    "mobilenet-v2": (untrained("MobileNetV2"), IMAGE),
    "convnext-tiny": (untrained("ConvNext"), IMAGE),
    "whisper-tiny": (
        pretrained("WhisperModel", "openai/whisper-tiny", use_cache=False),
        {"input_features": torch.randn(1, 80, 3000), "decoder_input_ids": torch.randint(50000, (1, 16))},
    ),
    "wav2vec2": (pretrained("AutoModelForCTC", "facebook/wav2vec2-base-960h"), {"input_values": torch.randn(1, 16000)}),
}


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def cpu_seconds(function):
    start = sum(os.times()[:4])
    function()
    return sum(os.times()[:4]) - start


def race(functions, rounds=ROUNDS, calls=CALLS, measure=seconds):
    """The median time of each. They take turns, with a pause for the others' spinning threads to fall asleep."""
    times = [[] for _ in functions]
    for _ in range(rounds):
        for function, found in zip(functions, times, strict=True):
            time.sleep(0.05)
            found += [measure(function) for _ in range(calls)]
    return [statistics.median(each) for each in times]


def start_cold(folder):
    """Inductor pays once in a process for a header and for probing the CPU. That is left out of its first calls."""
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = folder
    torch._inductor.config.compile_threads = 1  # Its pool of processes would hide their time.
    for compiled in (on_stepwell(torch.sin), torch.compile(torch.cos)):
        compiled(torch.ones(3))


def on_stepwell(function, dynamic=None, **options):
    options |= {"cache": False, "strict": True}
    return torch.compile(function, backend="stepwell", dynamic=dynamic, options=options)


def compare(name):
    """Print a row, and return the speed-up over Inductor."""
    make, inputs = MODELS[name]
    torch.compiler.reset()
    model = make().eval()
    engines = model, torch.compile(model, options={"freezing": True}), on_stepwell(model, freezing=True)
    calls = [lambda engine=engine: engine(**inputs)[0] for engine in engines]
    our_first, their_first = cpu_seconds(calls[2]), cpu_seconds(calls[1])
    expected = calls[0]()
    error = ((calls[2]() - expected).abs().max() / expected.abs().max()).item()
    if not error <= TOLERANCE:
        sys.exit(f"{name} differs from eager PyTorch by {error:.1e} of its largest output")
    eager, theirs, ours = race(calls)
    times = " | ".join(f"{each * 1e3:.1f}" for each in (eager, theirs, ours))
    print(f"| {name} | {times} | {theirs / ours:.2f} | {their_first:.0f} | {our_first:.0f} | {error:.0e} |", flush=True)
    return theirs / ours


@torch.no_grad()
def main(names):
    print("| Model | Eager, ms | Inductor | stepwell | Over Inductor | Inductor's first call, s | stepwell's | Error |")
    print("|---" + "|---:" * 7 + "|")
    with tempfile.TemporaryDirectory() as folder, torch._inductor.config.patch(freezing=True):
        start_cold(folder)
        print(f"\nGeometric mean over Inductor: {statistics.geometric_mean([compare(name) for name in names]):.2f}")


if __name__ == "__main__":
    main(sys.argv[1:] or MODELS)
