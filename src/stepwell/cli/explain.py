"""`stepwell explain`."""

from __future__ import annotations

from typing import Any

import click

from stepwell.cli import options


@click.command("explain")
@options.file
@click.option("-o", "--output", metavar="PAGE", help="Also write one self-contained HTML page. For -, print it alone.")
@options.function
@options.inputs
@options.bind
@options.threads
@options.cpu
@options.quantize_activations
@options.precision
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
    from stepwell.api.recipe import Recipe
    from stepwell.cli import values
    from stepwell.report import page, text
    from stepwell.report.profile import profile

    if output:
        options.protect_inputs(output, file, settings["bind"])
    given = values.parse_inputs(inputs)
    recipe = Recipe.of(options.read_source(file), **settings)
    found = profile(recipe, function, given, threads, seconds)
    if output != "-":
        click.echo(f"{text.kernel_table(found)}\n\n{text.summary(found)}\n{text.spread(found.timing)}")
    if output:
        options.write_text(output, page.page(found))
    if output and output != "-":
        click.echo(f"wrote {output}")
