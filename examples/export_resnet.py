"""Writes what classify.c is built from: ResNet-18 as StableHLO, its weights, and the names of its classes.

python examples/export_resnet.py build
"""

from pathlib import Path

import click
import jax
import numpy as np
from classify import LABELS
from models import hub, resnet
from safetensors.numpy import save_file


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--model", default=resnet.MODEL, show_default=True, help="A hub repository, or a folder.")
@click.option("--labels", default=LABELS, show_default=True, help="Likewise, with `id2label` in its config.json.")
def main(folder: Path, model: str, labels: str) -> None:
    """Write resnet18.mlir, resnet18.safetensors and labels.txt to FOLDER."""
    settings, weights, names = hub.config(model)["pretrained_cfg"], resnet.load(model), hub.config(labels)["id2label"]

    def chances(weights, pixels):
        image = (pixels / 255 - np.float32(settings["mean"])) / np.float32(settings["std"])
        return jax.nn.softmax(resnet.classify(weights, image[None])[0])

    lowered = jax.jit(chances).lower(weights, np.zeros((224, 224, 3), np.uint8))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "resnet18.mlir").write_text(lowered.as_text(debug_info=True), "utf-8")  # It has the arguments' names.
    save_file(weights, folder / "resnet18.safetensors")
    (folder / "labels.txt").write_text("".join(f"{names[str(i)]}\n" for i in range(len(names))), "utf-8")


if __name__ == "__main__":
    main()
