"""The C interface of a library: its names, and the header that declares them.

A name from the program becomes part of an identifier or of a comment only after all but plain characters are taken out.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from stepwell import abi, sizes
from stepwell.dtypes import dtype_named
from stepwell.runtime import symbols
from stepwell.runtime.arrays import type_text
from stepwell.target import Target

BAD_CONTEXT, BAD_SIZES = -1, -2
_OWN_NAMES = ("context", "error", "pool_create", "pool_destroy", "state_init")
_QUERIES = ("_workspace_bytes", "_result_shape")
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

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

{sizes}

#define {NAME}_OK {ok}
#define {NAME}_CANCELLED {cancelled}
#define {NAME}_BAD_CONTEXT ({bad_context})
#define {NAME}_BAD_SIZES ({bad_sizes})

struct stepwell_pool;

/* What a call works with. Zero it, and then set what is needed. */
typedef struct {name}_context {{
    void *workspace;                /* {workspace} of scratch memory, at any alignment */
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
_DECLARE_QUERIES = """
/* The scratch memory that it needs for these sizes, or 0 if it does not take them. */
size_t {symbol}_workspace_bytes(const int64_t *sizes);
/* Write the size of each axis of one of its results. */
int {symbol}_result_shape(const int64_t *sizes, int result, int64_t *shape);"""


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
    buffers: tuple[int | None, ...]
    """For each of the entry's buffers, the parameter that holds it."""
    variants: tuple[abi.Entry, ...] = ()
    """If it takes sizes, the entries that it may call, best first. Its own `entry` then only describes it."""

    @property
    def sizes(self) -> list[int]:
        return [sizes.of(symbol) for symbol in self.entry.symbols]

    @property
    def names(self) -> list[str]:
        return [self.symbol + suffix for suffix in ("", *_QUERIES * bool(self.variants))]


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
    """A function that is built for several shapes gets a name for each, from the shapes that differ.

    The first entry of a function with symbolic sizes is the general one, and gives it its plain name.
    """
    taken, functions = set(_OWN_NAMES), []
    for entry in entries:
        suffix, twins = identifier(entry.name) or "function", [other for other in entries if other.name == entry.name]
        is_general = entry is twins[0] and bool(entry.symbols)
        if twins[0].symbols and not is_general and (entry.symbols or any(0 in x.shape for x in entry.arguments)):
            continue  # Code for a size of 0 is reached through the general function.
        for i, buffer in enumerate(() if is_general else entry.arguments):
            if any(other.arguments[i].shape != buffer.shape for other in twins):
                suffix += "_" + "x".join(map(str, buffer.shape))
        while taken & (names := {suffix.lower() + query for query in ("", *_QUERIES * is_general)}):
            suffix += f"_{len(taken)}"
        taken |= names
        variants = tuple(sorted(twins, key=lambda twin: len(twin.symbols))) if is_general else ()
        functions.append(_c_function(f"{name}_{suffix}", _as_callers_see(entry) if is_general else entry, variants))
    return tuple(functions)


def _as_callers_see(entry: abi.Entry) -> abi.Entry:
    """The entry over the numbers that a caller passes. A symbol for the difference of two sizes gives way to one."""
    passed = [size for buffer in entry.arguments for size in buffer.sizes]
    values = [sizes.of(symbol) for symbol in entry.symbols]
    for symbol in (symbol for symbol in entry.symbols if symbol.low == 0):
        splits = (sizes.split_linear(symbols.value_of(size, values), symbol) for size in passed)
        rest = next((split[1] for split in splits if split and split[0] == 1), 0)
        values = [sizes.evaluate(x, lambda y, s=symbol, r=rest: sizes.of(y) - r * (y == s)) for x in values]  # type: ignore[misc]
    order = sizes.symbols_in(symbols.value_of(size, values) for size in passed)
    numbered = {x: sizes.of(sizes.Symbol(at, 0, hint=x.hint)) for at, x in enumerate(order)}
    return symbols.specialized(entry, [sizes.evaluate(value, numbered.__getitem__) for value in values])


def _c_function(symbol: str, entry: abi.Entry, variants: tuple[abi.Entry, ...]) -> CFunction:
    parameters, buffers = list[Parameter](), list[int | None]()

    def add(parameter: Parameter) -> int:
        parameters.append(parameter)
        return len(parameters) - 1

    for i, buffer in enumerate(entry.arguments):
        is_size = variants and buffer.value is not None
        buffers.append(None if is_size else add(Parameter(f"in{'out' * buffer.written}{i}", buffer, buffer.written)))
    donors = {b.donated_to: buffers[i] for i, b in enumerate(entry.arguments) if b.donated_to is not None}
    for number, buffer in enumerate(entry.results):
        buffers.append(donors[number] if number in donors else add(Parameter(f"out{number}", buffer, True)))
    return CFunction(symbol, entry, tuple(parameters), tuple(buffers), variants)


def _workspace_source(function: CFunction) -> str:
    return "the function's _workspace_bytes" if function.variants else "{NAME}_WORKSPACE_BYTES"


def header(interface: Interface) -> str:
    name, upper = interface.name, interface.name.upper()
    totals = {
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
        sizes="\n".join(f"#define {upper}_{what}_BYTES {size}" for what, size in totals.items() if size),
        ok=abi.OK,
        cancelled=abi.CANCELLED,
        bad_context=BAD_CONTEXT,
        bad_sizes=BAD_SIZES,
        workspace=" or ".join(dict.fromkeys(map(_workspace_source, interface.functions))).format(NAME=upper),
        weights=weights if interface.weights_file_bytes else "not used: the weights are in the library",
        state=state if interface.state_bytes else "not used: the program has no globals",
        functions="\n\n".join(functions),
    )


def _describe_sizes(function: CFunction) -> list[str]:
    """What each size is, by where it first appears, and what it must satisfy."""
    entry, lines, seen = function.entry, [], set[sizes.Symbol]()
    for i, buffer in enumerate(entry.arguments):
        for axis, size in enumerate(buffer.sizes):
            place = f"argument {i}" if buffer.value is not None else f"axis {axis} of argument {i}"
            for symbol in (symbol for symbol in sizes.symbols_in([size]) if symbol not in seen):
                lines.append(f"sizes[{symbol.number}]: s{symbol.number}, where {place} is {size}")
                seen.add(symbol)
    _, margins = symbols.solve(function.variants[-1], [buffer.sizes for buffer in entry.arguments])
    rules = [
        sizes.as_inequality(x) for x in margins if not sizes.surely(x, 0) and sizes.likely(x) < sizes.LARGEST // 1024
    ]
    return lines + [f"Unless a size is 0: {', '.join(dict.fromkeys(rules))}"] * bool(rules)


def _declare(name: str, function: CFunction) -> str:
    parameters, symbol, macro = function.parameters, function.symbol, function.symbol.upper()
    notes = [*(_describe_sizes(function) if function.variants else ()), *(p.description for p in parameters)]
    lines = [f"/* @{_comment(function.entry.name)}", *(f" *   {note}" for note in notes), " */"]
    counts = {p.name.upper(): math.prod(p.buffer.shape) for p in parameters}
    counts |= {"SIZES": len(function.sizes)} if function.variants else {}
    lines += [f"#define {macro}_{what}_COUNT {count}" for what, count in counts.items() if not sizes.is_symbolic(count)]
    declarations = [f"const {name}_context *context", *["const int64_t *sizes"] * bool(function.variants)]
    declarations += [p.declaration for p in parameters]
    separator = ", " if len(declarations) < 5 else ",\n    "
    lines.append(f"int {symbol}({separator.join(declarations)});")
    return "\n".join(lines) + _DECLARE_QUERIES.format(symbol=symbol) * bool(function.variants)
