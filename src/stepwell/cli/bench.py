"""`stepwell bench`."""

from __future__ import annotations

import dataclasses
import json
import time
from functools import partial
from typing import Any

import click

from stepwell.cli import options
from stepwell.errors import printable


@click.command("bench")
@options.file
@options.function
@options.inputs
@options.bind
@options.threads
@options.cpu
@options.quantize_activations
@options.precision
@options.cache
@options.seconds
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with times in seconds.")
def command(
    file: str, function: str | None, inputs: tuple[str, ...], seconds: float, as_json: bool, **settings: Any
) -> None:
    """Time the calls of FILE, a program or a saved module. Arguments that no --input gives are random."""
    from stepwell.api.module import choose_function
    from stepwell.api.shapes import ByShape
    from stepwell.cli import values
    from stepwell.report import text, timing

    given = values.parse_inputs(inputs)
    start = time.perf_counter()
    module = options.open_module(file, **settings)
    called: Any = module[choose_function(list(module), function)]
    ready = time.perf_counter() - start
    signature = called if isinstance(called, ByShape) else called.entry
    arguments = timing.complete_inputs(signature.name, signature.arguments, given)
    if isinstance(called, ByShape):
        start = time.perf_counter()
        called = called.select(arguments)
        ready += time.perf_counter() - start

    timing.warm_up(partial(called, *arguments), seconds / 5)
    found = timing.time_calls(partial(called, *arguments), seconds)
    threads = called.program.threads
    if as_json:
        facts = {"function": signature.name, "threads": threads, "compile": ready}
        click.echo(json.dumps(facts | dataclasses.asdict(found)))
    else:
        name = printable(signature.name)
        click.echo(f"@{name} on {text.counted(threads, 'thread')}, compiled or loaded in {text.duration(ready)}")
        click.echo(text.spread(found))
