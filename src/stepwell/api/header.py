"""The C interface of a library: its names, and the header that declares them.

A name from the program becomes part of an identifier or of a comment only after all but plain characters are taken out.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from stepwell import abi
from stepwell.dtypes import dtype_named
from stepwell.runtime.arrays import type_text
from stepwell.target import Target

BAD_CONTEXT = -1
_OWN_NAMES = ("context", "error", "pool_create", "pool_destroy", "state_init")
_FLOATS = {"float32": "float", "float64": "double", "complex64": "float", "complex128": "double"}

_HEADER = """\
/* {name}: a program compiled by stepwell for {triple} ({features}).
 *
 * Link with -lm{more_libraries}, and with -pthread if glibc is older than 2.34.
 * Arrays are dense and row-major. One that is written must overlap no other.
 * A call allocates nothing. Calls may run at the same time if each has its own workspace{and_state}.
 */
#ifndef STEPWELL_{NAME}_H
#define STEPWELL_{NAME}_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

{sizes}

#define {NAME}_OK {ok}
#define {NAME}_CANCELLED {cancelled}
#define {NAME}_BAD_CONTEXT ({bad_context})

struct stepwell_pool;

/* What a call works with. Zero it, and then set what is needed. */
typedef struct {name}_context {{
    void *workspace;                /* {NAME}_WORKSPACE_BYTES of scratch memory, at any alignment */
    struct stepwell_pool *pool;     /* threads to help the calling one, or NULL */
    const volatile int32_t *cancel; /* loops stop once this is not 0; or NULL */
    const void *weights;            /* {weights} */
    void *state;                    /* {state} */
}} {name}_context;

/* A pool of `threads` threads, counting the caller's. It is NULL, which works as one thread, if `threads` is not
 * from 2 to 1024 or memory runs out. Libraries from one release of stepwell can share a pool. */
struct stepwell_pool *{name}_pool_create(int threads);
void {name}_pool_destroy(struct stepwell_pool *pool);

/* What a status means. Each function below returns {NAME}_OK if it succeeds. */
const char *{name}_error(int status);

{functions}

#ifdef __cplusplus
}}
#endif

#endif
"""
_STATE_INIT = (
    "/* Give the program's globals their first values. */\nint {name}_state_init(const {name}_context *context);"
)


def identifier(text: str) -> str:
    return "_".join(re.findall("[A-Za-z0-9]+", text))[:80]


def _comment(text: str) -> str:
    return re.sub(r"[^\w .,:'\[\]<>=+-]", "_", text[:80], flags=re.ASCII)


@dataclass(frozen=True)
class Parameter:
    name: str
    buffer: abi.Buffer
    is_written: bool

    @property
    def declaration(self) -> str:
        dtype = dtype_named(self.buffer.dtype)
        element = _FLOATS.get(dtype.name, f"{'u' * (dtype.kind != 'i')}int{8 * dtype.itemsize}_t")
        return f"{'const ' * (not self.is_written)}{element} *{self.name}"

    @property
    def description(self) -> str:
        buffer, dtype = self.buffer, dtype_named(self.buffer.dtype)
        notes = {
            "each a real and an imaginary part": dtype.kind == "c",
            "each 0 or 1": dtype.kind == "b",
            "as bit patterns, one in the low bits of each element": dtype.kind not in "biuc"
            and dtype.name not in _FLOATS,
            f"overwritten with result {buffer.donated_to}": buffer.donated_to is not None,
            "changed in place": buffer.written and buffer.donated_to is None,
        }
        words = [type_text(buffer.shape, buffer.element), *(note for note, applies in notes.items() if applies)]
        return f"{self.name}: {', '.join(words)}" + (f" ({_comment(buffer.name)})" if buffer.name else "")


@dataclass(frozen=True)
class CFunction:
    symbol: str
    entry: abi.Entry
    parameters: tuple[Parameter, ...]
    buffers: tuple[int, ...]
    """For each of the entry's buffers, the parameter that holds it."""


@dataclass(frozen=True)
class Interface:
    name: str
    target: Target
    functions: tuple[CFunction, ...]
    externs: tuple[str, ...]
    workspace_bytes: int
    state_bytes: int
    weights_file_bytes: int
    """0 if the weights are embedded."""


def c_functions(name: str, entries: Sequence[abi.Entry]) -> tuple[CFunction, ...]:
    """A function that is built for several shapes gets a name for each, from the shapes that differ."""
    taken, counts, functions = set(_OWN_NAMES), Counter(entry.name for entry in entries), []
    for entry in entries:
        suffix = identifier(entry.name) or "function"
        for i, buffer in enumerate(entry.arguments if counts[entry.name] > 1 else ()):
            if any(other.name == entry.name and other.arguments[i].shape != buffer.shape for other in entries):
                suffix += "_" + "x".join(map(str, buffer.shape))
        while suffix.lower() in taken:
            suffix += f"_{len(taken)}"
        taken.add(suffix.lower())
        functions.append(_c_function(f"{name}_{suffix}", entry))
    return tuple(functions)


def _c_function(symbol: str, entry: abi.Entry) -> CFunction:
    parameters = [Parameter(f"in{'out' * b.written}{i}", b, b.written) for i, b in enumerate(entry.arguments)]
    donors = {b.donated_to: i for i, b in enumerate(entry.arguments) if b.donated_to is not None}
    buffers = list(range(len(parameters)))
    for number, buffer in enumerate(entry.results):
        buffers.append(donors.get(number, len(parameters)))
        if number not in donors:
            parameters.append(Parameter(f"out{number}", buffer, True))
    return CFunction(symbol, entry, tuple(parameters), tuple(buffers))


def header(interface: Interface) -> str:
    name, upper = interface.name, interface.name.upper()
    sizes = {
        "WORKSPACE": interface.workspace_bytes,
        "WEIGHTS": interface.weights_file_bytes,
        "STATE": interface.state_bytes,
    }
    functions = [_STATE_INIT.format(name=name)] * bool(interface.state_bytes)
    functions += [_declare(name, function) for function in interface.functions]
    weights = f"the {upper}_WEIGHTS_BYTES of the .weights file, aligned to {abi.ALIGNMENT} bytes"
    state = f"{upper}_STATE_BYTES that {name}_state_init has filled, and that then stay in place"
    return _HEADER.format(
        name=name,
        NAME=upper,
        triple=interface.target.triple,
        features=" ".join(sorted(interface.target.features)),
        more_libraries=f" and what defines {', '.join(interface.externs)}" * bool(interface.externs),
        and_state=" and state" * bool(interface.state_bytes),
        sizes="\n".join(f"#define {upper}_{what}_BYTES {size}" for what, size in sizes.items() if size),
        ok=abi.OK,
        cancelled=abi.CANCELLED,
        bad_context=BAD_CONTEXT,
        weights=weights if interface.weights_file_bytes else "not used: the weights are in the library",
        state=state if interface.state_bytes else "not used: the program has no globals",
        functions="\n\n".join(functions),
    )


def _declare(name: str, function: CFunction) -> str:
    parameters, macro = function.parameters, function.symbol.upper()
    lines = [f"/* @{_comment(function.entry.name)}", *(f" *   {p.description}" for p in parameters), " */"]
    lines += [f"#define {macro}_{p.name.upper()}_COUNT {math.prod(p.buffer.shape)}" for p in parameters]
    declarations = [f"const {name}_context *context", *(p.declaration for p in parameters)]
    separator = ", " if len(declarations) < 5 else ",\n    "
    return "\n".join([*lines, f"int {function.symbol}({separator.join(declarations)});"])
