"""`stepwell explain`."""

from __future__ import annotations

import os
from typing import Any

import click

from stepwell.cli import options
from stepwell.errors import ArgumentError


@click.command("explain")
@options.file
@click.option("-o", "--output", metavar="PAGE", help="Also write one self-contained HTML page.")
@options.function
@options.inputs
@options.bind
@options.threads
@options.cpu
@options.quantize_activations
@options.seconds
def command(
    file: str,
    output: str | None,
    function: str | None,
    inputs: tuple[str, ...],
    threads: int | None,
    seconds: float,
    **settings: Any,
) -> None:
    """Compile FILE with a timer around each kernel, and run it. Arguments that no --input gives are random."""
    from stepwell import files
    from stepwell.api.recipe import Recipe
    from stepwell.cli import values
    from stepwell.report import page, text
    from stepwell.report.profile import profile

    if output and os.path.realpath(output) == os.path.realpath(file):
        raise ArgumentError(f"{output} is the input: write to another file")
    given = values.parse_inputs(inputs)
    recipe = Recipe.of(options.read_source(file), **settings)
    found = profile(recipe, function and function.removeprefix("@"), given, threads, seconds)
    click.echo(f"{text.kernel_table(found)}\n\n{text.summary(found)}\n{text.spread(found.timing)}")
    if output:
        with files.replacing(output) as temporary:
            temporary.write_text(page.page(found), "utf-8", errors="replace")
        click.echo(f"wrote {output}")
