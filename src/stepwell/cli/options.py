"""The arguments and options that several commands take."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from stepwell.api.module import Module
    from stepwell.frontends.sources import Text

_STDIN = "<stdin>"

file = click.argument("file")
function = click.option("--function", metavar="NAME", help="The function. By default `main`, or the only public one.")
inputs = click.option(
    "--input",
    "inputs",
    multiple=True,
    metavar="VALUE",
    help="The next argument: 2x2xf32=1,2,3,4, or 2x2xf32=1 for all alike, or @x.npy, or 2x2xf32=@x.bin.",
)
bind = click.option("--bind", metavar="FILE", help="A .safetensors or .npz file of weights, matched by name.")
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
seconds = click.option(
    "--seconds", type=click.FloatRange(0, 3600), default=1.0, help="How long to time. By default, 1."
)
cache = click.option("--cache/--no-cache", default=True, help="Whether to use the disk cache.")


def read_stdin() -> bytes:
    return sys.stdin.buffer.read() if sys.stdin else b""


def read_source(path: str) -> Text:
    """The program in a file, or for `-` on standard input."""
    from stepwell.frontends import sources

    return sources.from_bytes(read_stdin(), _STDIN) if path == "-" else sources.read(Path(path))


def temporary_copy(data: bytes) -> Path:
    """Standard input as a file that lasts as long as the command, to be mapped or read by another process."""
    import tempfile

    from stepwell import files

    with files.reporting("copy", _STDIN):
        copy = Path(click.get_current_context().with_resource(tempfile.TemporaryDirectory()), "stdin")
        copy.write_bytes(data)
    return copy


def open_module(path: str, *, threads: int | None, cache: bool, **options: Any) -> Module:
    """Load a saved module, or compile a program with the `options` of `stepwell.compile`."""
    from stepwell.api import entry
    from stepwell.errors import ArgumentError
    from stepwell.frontends.sources import from_bytes
    from stepwell.runtime.swm import MAGIC

    if path == "-":
        data = read_stdin()
        if not data.startswith(MAGIC):
            return entry.compile(from_bytes(data, _STDIN), threads=threads, cache=cache, **options)
        path = str(temporary_copy(data))
    if not _is_saved(path):
        return entry.compile(read_source(path), threads=threads, cache=cache, **options)
    for name, value in options.items():
        if value:
            raise ArgumentError(f"--{name.replace('_', '-')} needs the program's source, and {path} is a saved module")
    return entry.load(path, threads=threads)


def _is_saved(path: str) -> bool:
    from stepwell import files
    from stepwell.runtime.swm import MAGIC

    with files.reporting("read", path):
        if path.endswith(".swm") or not Path(path).is_file():
            return path.endswith(".swm")
        with open(path, "rb") as opened:
            return opened.read(len(MAGIC)) == MAGIC
