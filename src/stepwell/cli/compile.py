"""`stepwell compile`."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from stepwell.cli import options
from stepwell.errors import ArgumentError

if TYPE_CHECKING:
    from stepwell.api.prepare import Prepared
    from stepwell.api.recipe import Recipe, Shapes

_SHAPE = re.compile(r"((?:[0-9]{1,18}(?:x|$))*)(?:[a-z][\w<>]*)?")


@click.command("compile")
@options.file
@click.option("-o", "output", metavar="OUT", help="OUT.swm, or OUT.o or OUT.so with OUT.h. By default, FILE as .swm.")
@click.option(
    "--emit",
    type=click.Choice(["stablehlo", "linalg", "vector", "llvm", "asm"]),
    help="Print the text at the end of a stage instead, or write it to OUT.",
)
@options.bind
@options.target
@options.cpu
@options.quantize_activations
@options.precision
@click.option(
    "--shapes",
    multiple=True,
    metavar="[FUNCTION=]1x8,1x8",
    help="Build a function with dynamic shapes for just these shapes of its arguments. Repeat it to build several.",
)
@click.option("--name", help="What the names of a C library start with. By default, the stem of OUT.")
@click.option("--external-weights", is_flag=True, help="Put a C library's weights in OUT.weights, beside it.")
def command(
    file: str,
    output: str | None,
    emit: str | None,
    shapes: tuple[str, ...],
    name: str | None,
    external_weights: bool,
    **settings: Any,
) -> None:
    """Compile FILE to a saved module or a C library."""
    from stepwell.api.builds import for_all_sizes
    from stepwell.api.recipe import Recipe
    from stepwell.runtime import swm

    destination = _destination(file, output, emit)
    options.protect_inputs(destination, file, settings["bind"])
    is_library = not emit and not destination.endswith(".swm")
    if (name or external_weights) and not is_library:
        raise ArgumentError("--name and --external-weights are for C libraries: use -o OUT.o or -o OUT.so")
    recipe = Recipe.of(options.read_source(file), **settings)
    if emit:
        options.write_text(destination, recipe.text(_prepare(recipe, shapes), emit))
        return
    artifact = recipe.build(_prepare(recipe, shapes)) if shapes else for_all_sizes(recipe)
    if is_library:
        from stepwell.api.library.write import write_library

        write_library(artifact, Path(destination), name, external_weights, recipe.cache)
    else:
        swm.save(artifact, destination)


def _destination(file: str, output: str | None, emit: str | None) -> str:
    """The file to write, or `-` for standard output."""
    if emit:
        return "-" if output is None else output
    if output is None and file == "-":
        raise ArgumentError("say where the result goes: -o OUT.swm, -o OUT.o, -o OUT.so, or --emit STAGE")
    path = os.path.splitext(file)[0] + ".swm" if output is None else output
    if os.path.splitext(path)[1] not in (".swm", ".o", ".so"):
        raise ArgumentError(f"cannot tell what to write to {path!r}: expected a name that ends in .swm, .o or .so")
    return path


def _prepare(recipe: Recipe, texts: tuple[str, ...]) -> Prepared:
    from stepwell.api.module import choose_function
    from stepwell.runtime.arrays import signature_text

    prepared = recipe.prepare()
    if texts and not prepared.dynamic:
        raise ArgumentError("--shapes is for functions with dynamic shapes, and the program has none")
    variants: dict[str, dict[Shapes, None]] = {name: {} for name in prepared.dynamic}
    for text in texts:
        name, _, listed = text.rpartition("=")
        name = name.removeprefix("@") or choose_function(variants)
        if name not in variants:
            raise ArgumentError(f"--shapes names {name!r}, and the dynamic functions are {', '.join(variants)}")
        variants[name][_parse_shapes(listed, name, prepared)] = None
    for name, wanted in variants.items():
        if not wanted:
            signature = signature_text(prepared.dynamic[name])
            raise ArgumentError(f"@{name}{signature} has dynamic shapes: give those to build it for with --shapes")
    return recipe.prepare({name: list(wanted) for name, wanted in variants.items()}) if variants else prepared


def _parse_shapes(text: str, name: str, prepared: Prepared) -> Shapes:
    """A shape for each argument, or for each dynamic one."""
    from stepwell.runtime.arrays import DYNAMIC, shape_fits, signature_text

    buffers = prepared.dynamic[name]
    found = [_SHAPE.fullmatch(word.strip()) for word in text.split(",")]
    given = [tuple(map(int, re.findall("[0-9]+", match[1]))) for match in found if match]
    places = [i for i, buffer in enumerate(buffers) if len(given) == len(buffers) or DYNAMIC in buffer.shape]
    chosen = dict(zip(places, given, strict=False))
    if not len(found) == len(given) == len(places) or not all(shape_fits(chosen[i], buffers[i].shape) for i in places):
        raise ArgumentError(f"--shapes {text} does not fit @{name}{signature_text(buffers)}")
    return tuple(chosen.get(i, buffer.shape) for i, buffer in enumerate(buffers))
