"""Races a training step with dropout under `torch.compile(backend="stepwell")` against eager PyTorch.

python -m benchmarks.torch_training [NAME...]

A step is the forward pass, the loss, the backward pass and SGD's update. Only the model is compiled. From one seed, the
first step must give eager mode's gradients.
"""

import copy
import functools
import sys

import torch
from torch import nn

from benchmarks.torch_compile import cpu_seconds, on_stepwell, race

BATCH, CLASSES = 32, 10


def cnn():
    def block(before, after):
        return nn.Conv2d(before, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU(), nn.MaxPool2d(2)

    head = nn.Flatten(), nn.Linear(32 * 7 * 7, 128), nn.ReLU(), nn.Dropout(0.25), nn.Linear(128, CLASSES)
    return nn.Sequential(*block(1, 16), *block(16, 32), *head), torch.randn(BATCH, 1, 28, 28)


def transformer():
    layers = [nn.TransformerEncoderLayer(128, 4, 512, dropout=0.1, batch_first=True) for _ in range(2)]
    head = nn.Flatten(), nn.Linear(32 * 128, CLASSES)
    return nn.Sequential(nn.Embedding(1000, 128), *layers, *head), torch.randint(1000, (BATCH, 32))


MODELS = {"cnn": cnn, "transformer": transformer}


def step(model, optimizer, x, labels):
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(x), labels).backward()
    optimizer.step()


def compare(name):
    torch.manual_seed(0)
    (model, x), labels = MODELS[name](), torch.randint(CLASSES, (BATCH,))
    models = model, on_stepwell(copy.deepcopy(model))
    steps = [functools.partial(step, each, torch.optim.SGD(each.parameters(), 1e-3), x, labels) for each in models]
    for each in steps:
        torch.manual_seed(1)
        first = cpu_seconds(each)
    expected, found = (torch.cat([weight.grad.flatten() for weight in each.parameters()]) for each in models)
    if not (error := ((found - expected).norm() / expected.norm()).item()) <= 1e-3:
        sys.exit(f"the gradients of {name} differ from eager PyTorch's by {error:.1e} of their norm")
    eager, ours = race(steps, rounds=5, calls=6)
    print(f"| {name} | {eager * 1e3:.1f} | {ours * 1e3:.1f} | {eager / ours:.2f} | {first:.0f} | {error:.0e} |")


if __name__ == "__main__":
    print("| Model | Eager, ms | stepwell | Speed-up | First step, s of CPU | Error |\n|---" + "|---:" * 5 + "|")
    for each in sys.argv[1:] or MODELS:
        compare(each)
