"""Image classification with ResNet-18.

python examples/classify.py photo.jpg
"""

import time

import click
import jax
import numpy as np
from models import hub, resnet
from PIL import Image, ImageOps, UnidentifiedImageError

import stepwell

LABELS = "microsoft/resnet-50"  # Its configuration names the ImageNet classes; timm's does not.


def prepare(path: str, settings: dict) -> np.ndarray:
    """The middle of the picture, scaled and normalised as the model was trained, as [1, height, width, 3]."""
    try:
        picture = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    except UnidentifiedImageError:
        raise click.BadParameter(f"{path} is not an image") from None
    size = settings["input_size"][-1]
    picture = ImageOps.fit(picture, (size, size), Image.Resampling.BICUBIC, bleed=(1 - settings["crop_pct"]) / 2)
    return ((np.asarray(picture) / 255 - settings["mean"]) / settings["std"]).astype(np.float32)[None]


@click.command()
@click.argument("image", type=click.Path(exists=True, dir_okay=False))
@click.option("--model", default=resnet.MODEL, show_default=True, help="A hub repository, or a folder.")
@click.option("--labels", default=LABELS, show_default=True, help="Likewise, with `id2label` in its config.json.")
def main(image: str, model: str, labels: str) -> None:
    """Print the five likeliest ImageNet classes of IMAGE."""
    pixels = prepare(image, hub.config(model)["pretrained_cfg"])
    weights = resnet.load(model)

    lowered = jax.jit(lambda *inputs: jax.nn.softmax(resnet.classify(*inputs)), keep_unused=True).lower(weights, pixels)
    start = time.perf_counter()
    classify = stepwell.compile(lowered, bind=dict(enumerate(jax.tree.leaves(weights))))
    compiled = time.perf_counter()
    (chances,) = classify(pixels)
    done = time.perf_counter()

    names = hub.config(labels)["id2label"]
    for index in np.argsort(-chances)[:5]:
        print(f"{chances[index]:6.1%}  {names[str(index)]}")
    print(f"compiled in {compiled - start:.2f} s, ran in {(done - compiled) * 1e3:.1f} ms")


if __name__ == "__main__":
    main()
