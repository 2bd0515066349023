"""`stepwell run`."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import click

from stepwell.cli import options
from stepwell.errors import ArgumentError

_TAKES_NPY = re.compile(r"(?s).*\.npy|/dev/stdout|/dev/fd/[0-9]+")
"""Any other file gets raw bytes, as from iree-run-module. A pipe has no name to choose by, and `--input` reads .npy."""


@click.command("run")
@options.file
@options.function
@options.inputs
@click.option(
    "--output",
    "outputs",
    multiple=True,
    metavar="PLACE",
    help="Where the next result goes: @y.npy, any other @name for raw bytes, - to print it, or nothing to drop it.",
)
@options.bind
@options.threads
@options.cpu
@options.quantize_activations
@options.precision
@click.option("--verify", is_flag=True, help="Hold the results against the reference interpreter.")
@options.cache
def command(
    file: str, function: str | None, inputs: tuple[str, ...], outputs: tuple[str, ...], **settings: Any
) -> None:
    """Compile FILE, or load it if it is a saved module, and run it. Without --output, the results are printed.

    If it has no results, the memrefs that it changes stand for them.
    """
    from stepwell.api.module import choose_function
    from stepwell.cli import values

    for text in outputs:
        if text not in ("", "-") and not text.startswith(("@", "+")):
            raise ArgumentError(f"cannot write to {text!r}: expected @{text}, or - to print the result")
        if text[1:]:
            options.protect_inputs(text[1:], file, settings["bind"])
    arguments = values.parse_inputs(inputs)
    module = options.open_module(file, **settings)
    name = choose_function(list(module), function)
    outcome = module[name](*arguments)
    results = outcome if isinstance(outcome, tuple) else (outcome,)
    results = results or tuple(arguments[i] for i in module._written(name, arguments))
    if len(outputs) > len(results):
        raise ArgumentError(f"there are {len(outputs)} outputs for {len(results)} results")
    _write([(place, result) for place, result in zip(outputs, results, strict=False) if place not in ("", "-")])
    for number, result in enumerate(results):
        if number >= len(outputs):
            click.echo(values.show(result))
        elif outputs[number] == "-":
            click.echo(values.show(result, result.size))


def _write(outputs: Sequence[tuple[str, Any]]) -> None:
    """No file is replaced until all have been written."""
    from stepwell import files
    from stepwell.frontends.weights import write_array

    opened: dict[str, BinaryIO] = {}
    with contextlib.ExitStack() as replacements, contextlib.ExitStack() as closings:
        for place, result in outputs:
            path, appends = place[1:], place[0] == "+"
            with files.reporting("write", path):
                file = opened.get(key := os.path.realpath(path))
                if file is None:
                    temporary = replacements.enter_context(files.replacing(path))
                    file = opened[key] = closings.enter_context(temporary.open("wb"))
                    file.write(Path(path).read_bytes() if appends and os.path.isfile(path) else b"")
                elif not appends and os.path.isfile(file.name):
                    raise ArgumentError(f"two results would be written to {path}: use +{path} to append the second")
                if _TAKES_NPY.fullmatch(path):
                    write_array(file, result)
                else:
                    file.write(result.tobytes())
                file.flush()
