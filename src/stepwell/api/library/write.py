"""Writes a program as a C library: an object or a shared library, its header, and perhaps a file of its weights."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import string
import subprocess
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from stepwell import abi, files, mpi_abi
from stepwell.api.library.header import BAD_CONTEXT, BAD_SIZES, CFunction, Interface, c_functions, header, identifier
from stepwell.api.library.wrappers import wrapper
from stepwell.backend.linker import Linker
from stepwell.backend.objects import Objects
from stepwell.errors import ArgumentError, CompileError
from stepwell.runtime import mpi, native
from stepwell.runtime.arrays import check_passable
from stepwell.runtime.externs import refuse_callbacks
from stepwell.runtime.memory import lay_out
from stepwell.target import Target, host

MAX_EMBEDDED_BYTES = 1536 << 20
"""Code reaches its data by offsets of 32 bits, and the program that links it needs some of that range."""
_C_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_MESSAGES = (
    "the function does not take these sizes",
    "the context lacks its workspace, its state, or this library's weights",
    "success",
    "cancelled",
)


def write_library(program: abi.Artifact, path: Path, name: str | None, external_weights: bool, cache: bool) -> None:
    """Write `path`, which ends in .o or .so, and the files that go beside it. Names in C start with `name`."""
    if path.suffix not in (".o", ".so"):
        raise ArgumentError(f"the name of a C library must end in .o or .so, found {str(path)!r}")
    name = name or re.sub(r"^(?![A-Za-z])", "model", identifier(path.stem.removeprefix("lib" * (path.suffix == ".so"))))
    if not _C_NAME.fullmatch(name) or name in ("stepwell", "kernel"):
        raise ArgumentError(f"{name!r} cannot start the names of a C library: choose another with --name")
    for entry in program.entries:
        check_passable(entry)
    blob = _blob(program)
    size = sum(map(len, blob))
    if size > MAX_EMBEDDED_BYTES and not external_weights:
        raise CompileError(f"{size:,} bytes of weights are too many for a library to hold: use --external-weights")
    functions = c_functions(name, program.entries)
    fixed = [function.entry.workspace_bytes + abi.ALIGNMENT for function in functions if not function.variants]
    uses_mpi = any(symbol in mpi_abi.FUNCTIONS for symbol in program.externs)
    interface = Interface(
        name,
        program.target,
        functions,
        tuple(symbol for symbol in program.externs if symbol not in mpi_abi.FUNCTIONS) + ("MPI_Sendrecv",) * uses_mpi,
        workspace_bytes=max(fixed, default=0),
        state_bytes=program.state.size and program.state.size + abi.ALIGNMENT,
        weights_file_bytes=size * external_weights,
    )
    declarations, exports = header(interface), _exports(interface)
    with Objects(program.target, cache) as objects:
        objects.add(native.pool_source(program.target.architecture))
        if uses_mpi:
            objects.add(mpi.source())
        _check_names(interface, declarations, Linker([program.code, *objects.finish()]))
        objects.add(_library_text(program, interface, blob))
        linker = Linker([program.code, *objects.finish()])
    linker.define("library.blob", blob[:1] if external_weights else blob)
    pieces = linker.pieces(exports)
    with contextlib.ExitStack() as stack:
        stack.enter_context(files.replacing(path.with_suffix(".h"))).write_text(declarations, "ascii")
        if external_weights:
            _write(stack.enter_context(files.replacing(path.with_suffix(".weights"))), blob)
        library = stack.enter_context(files.replacing(path))
        if path.suffix == ".o":
            _write(library, pieces)
        else:
            _link(pieces, library, path.name, program.target)


def _exports(interface: Interface) -> list[str]:
    own = ["pool_create", "pool_destroy", "error", *["state_init"] * bool(interface.state_bytes)]
    return [*(f"{interface.name}_{each}" for each in own), *(x for each in interface.functions for x in each.names)]


def _check_names(interface: Interface, declarations: str, rest: Linker) -> None:
    """A function's name must be no macro's, and that of nothing else that the library defines or calls."""
    counts = Counter([*_exports(interface), *rest.symbols, *re.findall(r"^#define (\w+)", declarations, re.MULTILINE)])
    for symbol in _exports(interface):
        if counts[symbol] > 1:
            raise ArgumentError(f"{symbol} already means something else in C: choose another --name")
    defined = {*_exports(interface), *(name for name, symbol in rest.symbols.items() if symbol.section)}
    refuse_callbacks(interface.externs)
    for symbol in interface.externs:
        if not _C_NAME.fullmatch(symbol) or symbol in defined:
            raise CompileError(f"the program calls {symbol!r}, and no C function may have that name")


def _write(path: Path, pieces: Sequence[Any]) -> None:
    with path.open("wb") as file:
        file.writelines(pieces)


def _blob(program: abi.Artifact) -> list[Any]:
    """A mark that stands for this code with these weights, the weights, and the globals' first values."""
    weights, state = lay_out(program.weights), np.trim_zeros(lay_out(program.state), "b")
    digest = xxhash.xxh3_128(program.code)
    digest.update(weights.data)
    return [digest.digest().ljust(abi.ALIGNMENT, b"\0"), weights, state]


def _library_text(program: abi.Artifact, interface: Interface, blob: Sequence[Any]) -> str:
    """What joins the program and the pool to their names in C. A name after \\01 goes to the linker as it is."""
    name, (_, weights, initial) = interface.name, blob
    messages = [*_MESSAGES, *program.failures, "unknown status"]
    parts = [
        *(f"declare hidden i32 @{entry.symbol}(ptr, ptr)" for entry in program.entries),
        *(f'declare void @"\\01{symbol}"()' for symbol in program.externs),
        string.Template(native.source("library.ll")).substitute(
            name=name,
            embedded=int(not interface.weights_file_bytes),
            has_state=int(bool(interface.state_bytes)),
            weights_bytes=len(weights),
            state_bytes=program.state.size,
            initial_bytes=len(initial),
            bad_context=BAD_CONTEXT,
            bad_sizes=BAD_SIZES,
            last_message=len(messages) - 1,
        ),
        *(
            f"@message.{i} = private constant {_bytes(text.encode(errors='replace') + bytes(1))}"
            for i, text in enumerate(messages)
        ),
        _table("library.messages", [f"message.{i}" for i in range(len(messages))]),
        _table("library.externs", [f'"\\01{symbol}"' for symbol in program.externs]),
        *map(wrapper, interface.functions),
    ]
    if interface.state_bytes:
        parts.append(wrapper(CFunction(f"{name}_state_init", abi.Entry("", "library.initialize", (), (), 0), (), ())))
    return "\n".join(parts)


def _bytes(data: bytes) -> str:
    return f'[{len(data)} x i8] c"' + "".join(f"\\{byte:02X}" for byte in data) + '"'


def _table(name: str, symbols: Sequence[str]) -> str:
    return f"@{name} = private constant [{len(symbols)} x ptr] [{', '.join(f'ptr @{each}' for each in symbols)}]"


def _link(pieces: Sequence[Any], library: Path, soname: str, target: Target) -> None:
    """Run the system's linker, through the C compiler, which knows where libc is."""
    native_build = target.architecture == host().architecture
    try:
        driver = shlex.split(os.environ.get("CC", ""))
    except ValueError as error:
        raise ArgumentError(f"CC cannot be read as a command: {error}") from None
    driver = driver or ["cc" if native_build else f"{target.architecture}-linux-gnu-gcc"]
    with tempfile.TemporaryDirectory() as folder:
        _write(Path(folder, "library.o"), pieces)
        command = [*driver, "-shared", "-o", str(library), f"{folder}/library.o", "-lm", "-pthread"]
        try:
            done = subprocess.run([*command, "-Xlinker", f"-soname={soname}"], capture_output=True, errors="replace")
        except OSError as error:
            raise CompileError(
                f"cannot run {driver[0]} to link ({error.strerror}): set CC, or write a .o, which needs no tools"
            ) from None
    if done.returncode:
        raise CompileError(f"{driver[0]} could not link {soname}:\n{done.stderr.strip()}")
