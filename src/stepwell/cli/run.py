"""`stepwell run`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from stepwell.cli import options
from stepwell.errors import ArgumentError


@click.command("run")
@options.file
@options.function
@options.inputs
@click.option(
    "--output",
    "outputs",
    multiple=True,
    metavar="PLACE",
    help="Where the next result goes: @y.npy, or @y.bin for raw bytes, or - to print it, or nothing to drop it.",
)
@options.bind
@options.threads
@options.cpu
@options.quantize_activations
@click.option("--verify", is_flag=True, help="Hold the results against the reference interpreter.")
@options.cache
def command(
    file: str, function: str | None, inputs: tuple[str, ...], outputs: tuple[str, ...], **settings: Any
) -> None:
    """Compile FILE, or load it if it is a saved module, and run it. Without --output, the results are printed.

    If it has no results, the memrefs that it changes stand for them.
    """
    from stepwell.api.module import main_of
    from stepwell.cli import values

    for text in outputs:
        if text not in ("", "-") and not text.startswith(("@", "+")):
            raise ArgumentError(f"cannot write to {text!r}: expected @{text}, or - to print the result")
    arguments = values.parse_inputs(inputs)
    module = options.open_module(file, **settings)
    name = main_of(list(module)) if function is None else function.removeprefix("@")
    outcome = module[name](*arguments)
    results = outcome if isinstance(outcome, tuple) else (outcome,)
    results = results or tuple(arguments[i] for i in module._written(name, arguments))
    if len(outputs) > len(results):
        raise ArgumentError(f"there are {len(outputs)} outputs for {len(results)} results")
    for number, result in enumerate(results):
        place = outputs[number] if number < len(outputs) else None
        if place in (None, "-"):
            click.echo(values.show(result, result.size) if place else values.show(result))
        elif place:
            _write(place[1:], result, appends=place[0] == "+")


def _write(path: str, result: Any, appends: bool) -> None:
    from stepwell import files
    from stepwell.frontends.weights import write_array

    with files.reporting("read", path):
        old = Path(path).read_bytes() if appends and Path(path).is_file() else b""
    if path.endswith(".bin"):
        with files.replacing(path) as temporary:
            temporary.write_bytes(old + result.tobytes())
    else:
        write_array(path, result, after=old)
