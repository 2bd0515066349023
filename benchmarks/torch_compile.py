"""Races `torch.compile(backend="stepwell")` against eager PyTorch, on unmodified Hugging Face models.

python -m benchmarks.torch_compile [NAME...]

Both use as many threads as PyTorch does, which OMP_NUM_THREADS sets.
"""

import statistics
import sys
import time

import torch
import transformers

ROUNDS, CALLS = 5, 6
TOLERANCE = 1e-4
MODELS = {
    "minilm": (
        transformers.AutoModel,
        "sentence-transformers/all-MiniLM-L6-v2",
        (torch.randint(30000, (1, 128)), torch.ones(1, 128, dtype=torch.long)),
    ),
    "resnet50": (transformers.AutoModelForImageClassification, "microsoft/resnet-50", (torch.randn(1, 3, 224, 224),)),
}


def seconds(function, inputs):
    start = time.perf_counter()
    function(*inputs)
    return time.perf_counter() - start


def race(functions, inputs):
    """The median time of each. They take turns, with a pause for the other's spinning threads to fall asleep."""
    times = [[] for _ in functions]
    for _ in range(ROUNDS):
        for function, found in zip(functions, times, strict=True):
            time.sleep(0.1)
            found += [seconds(function, inputs) for _ in range(CALLS + 1)][1:]
    return map(statistics.median, times)


@torch.no_grad()
def main(names):
    print("| Model | Eager | stepwell | Speed-up | First call | Error |\n|---|---|---|---|---|---|")
    for name in names:
        loader, repository, inputs = MODELS[name]
        model = loader.from_pretrained(repository).eval()
        options = {"cache": False, "freezing": True, "threads": torch.get_num_threads()}
        compiled = torch.compile(model, backend="stepwell", options=options)
        first = seconds(compiled, inputs)
        expected = model(*inputs)[0]
        error = ((compiled(*inputs)[0] - expected).abs().max() / expected.abs().max()).item()
        if not error <= TOLERANCE:
            sys.exit(f"{name} differs from eager PyTorch by {error:.1e} of its largest output")
        eager, ours = race((model, compiled), inputs)
        times = f"{eager * 1e3:.1f} ms | {ours * 1e3:.1f} ms | {eager / ours:.2f} | {first:.1f} s"
        print(f"| {name} | {times} | {error:.0e} |")


if __name__ == "__main__":
    main(sys.argv[1:] or MODELS)
