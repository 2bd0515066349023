"""The arguments and options that several commands take."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from stepwell import files
from stepwell.errors import ArgumentError
from stepwell.target import PRECISIONS

if TYPE_CHECKING:
    from stepwell.api.module import Module
    from stepwell.frontends.sources import Source

_STDIN = "<stdin>"

file = click.argument("file")
function = click.option(
    "--function",
    metavar="NAME",
    callback=lambda context, parameter, name: name and name.removeprefix("@"),
    help="The function. By default `main`, or the only public one.",
)
inputs = click.option(
    "--input",
    "inputs",
    multiple=True,
    metavar="VALUE",
    help="The next argument: 2x2xf32=1,2,3,4, or 2x2xf32=1 for all alike, or @x.npy, or 2x2xf32=@x.bin.",
)
bind = click.option(
    "--bind",
    multiple=True,
    metavar="PATH",
    help="Weights, matched by name: a .safetensors, .npz or index.json file, or a folder. It may be repeated.",
)
threads = click.option("--threads", type=int, help="How many threads to use. By default, one for each CPU.")
target = click.option("--target", metavar="TRIPLE", help="x86_64-linux-gnu or aarch64-linux-gnu. By default, this one.")
cpu = click.option(
    "--cpu", metavar="NAME", help="Such as baseline, avx2, avx512, neon or dotprod. By default, this one."
)
quantize_activations = click.option(
    "--quantize-activations",
    type=click.Choice(["i8", "i16"]),
    help="Let a product with narrow integer weights round its other operand to this type.",
)
precision = click.option(
    "--precision",
    type=click.Choice(PRECISIONS),
    help="Of f32 products; by default highest. high allows Winograd's convolution, and medium also bf16 operands.",
)
seconds = click.option(
    "--seconds", type=click.FloatRange(0, 3600), default=1.0, help="How long to time. By default, 1."
)
cache = click.option("--cache/--no-cache", default=True, help="Whether to use the disk cache.")


def _read_stdin() -> bytes:
    return sys.stdin.buffer.read() if sys.stdin else b""


def read_source(path: str) -> Source:
    """The program in a file, or for `-` on standard input."""
    from stepwell.frontends import sources

    return sources.from_bytes(_read_stdin(), _STDIN) if path == "-" else sources.read(Path(path))


def protect_inputs(output: files.AnyPath, program: str, bind: tuple[str, ...]) -> None:
    """Refuse to write over the program or its weights."""
    from stepwell.frontends.weights import weight_files

    for path in (program, *bind, *weight_files(bind)):
        if os.path.isfile(path) and os.path.realpath(output) == os.path.realpath(path):
            raise ArgumentError(f"{output} is the input: write to another file")


def write_text(output: files.AnyPath, text: str) -> None:
    """Write to a file, or for `-` to standard output."""
    if output == "-":
        click.echo(text, nl=False)
        return
    with files.replacing(output) as temporary:
        temporary.write_text(text, "utf-8", errors="backslashreplace")


def open_module(path: str, *, threads: int | None, cache: bool, **options: Any) -> Module:
    """Load a saved module, or compile a program with the `options` of `stepwell.compile`."""
    from stepwell.api import entry
    from stepwell.frontends.sources import from_bytes
    from stepwell.runtime.swm import MAGIC

    name, is_stream = _STDIN if path == "-" else path, path == "-" or not os.path.isfile(path)
    if path == "-":
        data = _read_stdin()
    else:
        with files.reporting("read", path), open(path, "rb") as opened:
            data = opened.read(-1 if is_stream else len(MAGIC))
    if not (data.startswith(MAGIC) or path.endswith(".swm")):
        source = from_bytes(data, name) if is_stream else read_source(path)
        return entry.compile(source, threads=threads, cache=cache, **options)
    for option, value in options.items():
        if value:
            raise ArgumentError(
                f"--{option.replace('_', '-')} needs the program's source, and {name} is a saved module"
            )
    return entry.load(_temporary_copy(data, name) if is_stream else path, threads=threads)


def _temporary_copy(data: bytes, name: str) -> Path:
    """What a stream held, as a file that can be mapped and lasts as long as the command."""
    import tempfile

    with files.reporting("copy", name):
        copy = Path(click.get_current_context().with_resource(tempfile.TemporaryDirectory()), "stdin")
        copy.write_bytes(data)
    return copy
