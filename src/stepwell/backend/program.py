"""Translates kernels, and a module's entry points with the layout of its weights and workspace."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwell import abi
from stepwell.backend import arithmetic, control, dots, machine, memory, vectors  # noqa: F401 (they fill TRANSLATORS)
from stepwell.backend.function import Function, part_types
from stepwell.backend.matrices import uses_matrices, with_matrices
from stepwell.backend.signature import signature
from stepwell.dialects.func import argument_attributes, functions, is_public
from stepwell.dialects.stepwell import CONDITIONS, LABEL, RESULT, SCHEDULE, TASKS, WORK
from stepwell.ir import Dense, MemRefType, Operation, symbols
from stepwell.ir.types import index
from stepwell.sizes import likely, round_up
from stepwell.target import Target

_UNOPTIMISED = " noinline optnone"
_MANY_CALLS = 64
_NEEDS_THE_PROGRAM = ("func.call", "memref.alloc", "memref.get_global")


def _only_calls(function: Operation) -> bool:
    """Whether it is a long list of calls, with no loop of its own work. Optimising one is slow, and gains nothing."""
    loops = function.walk("scf.for", "scf.while", "scf.forall", "cf.br", "cf.cond_br")
    return len(function.walk("func.call")) > _MANY_CALLS and all(loop.walk("func.call") for loop in loops)


def _only_starts_tasks(kernel: Operation) -> bool:
    """Whether all of its work is in parallel loops, whose bodies become functions of their own."""
    loops = [op for op in kernel.body if op.name == "scf.forall"]
    others = [op for op in kernel.body.ops[:-1] if op.name not in ("scf.forall", "arith.constant")]
    only_addresses = all(
        op.results and not op.regions and (op.result.type is index or isinstance(op.result.type, MemRefType))
        for op in others
    )
    return bool(loops) and only_addresses


@dataclass(frozen=True)
class Callee:
    symbol: str
    number: int
    may_fail: bool
    is_reentrant: bool


@dataclass
class _Layout:
    size: int = 0
    arrays: list[tuple[int, NDArray[Any]]] = field(default_factory=list)
    linked: list[tuple[int, NDArray[np.int64], NDArray[Any]]] = field(default_factory=list)

    def add(self, array: NDArray[Any]) -> int:
        self.arrays.append((self.size, array))
        self.size += round_up(array.nbytes, abi.ALIGNMENT)
        return self.arrays[-1][0]

    def link(self, array: NDArray[Any]) -> int:
        """The offset of a slot that will say where the array is."""
        self.linked.append((self.add(slot := np.zeros((), np.int64)), slot, array))
        return self.linked[-1][0]

    def place_linked(self) -> tuple[abi.Link, ...]:
        for _, slot, array in self.linked:
            slot[...] = self.add(array)
        return tuple(abi.Link(at, int(slot), array.nbytes) for at, slot, array in self.linked)

    def segment(self) -> abi.Segment:
        return abi.Segment(self.size, tuple(self.arrays))


class Program:
    """What the functions of a module share. Symbols are made up here, so no name needs quoting for LLVM."""

    def __init__(self, symbols: Mapping[str, Operation], target: Target, profile: bool) -> None:
        self.target = target
        self.profile = profile
        self.symbols = symbols
        self.functions: list[str] = []
        self.declarations: dict[str, str] = {}
        self.callees: dict[str, Callee] = {}
        self.externs: dict[str, int] = {}
        self.failures: list[str] = []
        self.layouts = {"weights": _Layout(), "state": _Layout()}
        self.workspace = 0
        """The bytes that the function which is being translated needs so far."""
        self._workspaces: dict[str, int] = {}
        self.polls = False
        self.timed: dict[tuple[str, str], list[Operation]] = {}
        """What has a timer but is no kernel, by its name and how it runs. These timers come after the kernels'."""
        self._globals: dict[str, tuple[str, int, bool]] = {}

    def reserve_workspace(self, size: int) -> int:
        offset = self.workspace
        self.workspace += round_up(size, abi.ALIGNMENT)
        return offset

    def place_global(self, name: str) -> tuple[str, int, bool]:
        """The segment that holds a global, an offset there, and whether that is only of a link to it."""
        if name not in self._globals:
            op = self.symbols[name]
            type_, value = op["type"], op["initial_value"]
            array = value.array if isinstance(value, Dense) else np.broadcast_to(np.zeros((), type_.dtype), type_.shape)
            segment = "weights" if op["constant"] else "state"
            layout, is_linked = self.layouts[segment], segment == "weights" and array.nbytes >= abi.LINKED_BYTES
            self._globals[name] = segment, layout.link(array) if is_linked else layout.add(array), is_linked
        return self._globals[name]

    def extern(self, symbol: str) -> int:
        return self.externs.setdefault(symbol, len(self.externs))

    def failure(self, op: Operation, message: str) -> int:
        """The status that stands for a message."""
        if op.location and (origin := op.location.traced_from):
            message += f"\ntraced from {origin.file}:{origin.line}"
        self.failures.append(f"{op.location}: {message}" if op.location else message)
        return abi.FIRST_FAILURE + len(self.failures) - 1

    def timer(self, op: Operation) -> int | None:
        """The number of an op's timer, if it gets one."""
        if op.name == "func.call":
            return callee.number if (callee := self.callees.get(op["callee"])) else None
        if op.name == "stepwell.extern_call":
            key = op["symbol"].rstrip("_"), "a C function"
        elif LABEL in op.attributes:
            counts = [likely(x["staticUpperBound"][0] or 0) for x in op.walk("scf.forall") if TASKS in x.attributes]
            key = str(op.attributes[LABEL]), f"{counts[0]} tasks" if counts else "in order"
        else:
            return None
        self.timed.setdefault(key, []).append(op)
        return len(self.callees) + list(self.timed).index(key)

    def _finish(self, f: Function, function: Operation, header: str) -> None:
        """A function's own workspace lies after that of the kernels that it calls, which all start at 0."""
        self.workspace = sum({self._workspaces.get(call["callee"], 0) for call in function.walk("func.call")})
        end = f.label()
        control.translate_region(f, function.regions[0], end)
        f.place(end)
        f.do(f"ret i32 {abi.OK}")
        self._workspaces[function["sym_name"]] = self.workspace
        self.functions.append(f.text(f"{header} #0"))

    def declare_kernel(self, function: Operation, symbol: str) -> None:
        self.callees[function["sym_name"]] = Callee(symbol, len(self.callees), may_fail=False, is_reentrant=True)
        types = ["ptr", *(part for argument in function.body.arguments for part in part_types(argument.type))]
        self.declarations[symbol] = f"declare hidden i32 @{symbol}({', '.join(types)}) nounwind"

    def add_kernel(self, function: Operation, symbol: str | None = None) -> None:
        """With a symbol, other objects can call it. Distinct arguments never overlap, unless both are only read."""
        number, may_fail = len(self.callees), control.may_fail(function)
        callee = Callee(symbol or f"kernel{number}", number, may_fail, is_self_contained(function))
        self.callees[function["sym_name"]] = callee
        f = Function(self, is_kernel=True)
        types = [part for argument in function.body.arguments for part in part_types(argument.type)]
        names = [f.fresh() for _ in types]
        f.bind(function.body.arguments, names)
        parameters = [f"{t} noalias {n}" if t == "ptr" else f"{t} {n}" for t, n in zip(types, names, strict=True)]
        linkage = "hidden" if symbol else "internal"
        header = f"define {linkage} i32 @{callee.symbol}({', '.join(['ptr %call', *parameters])})"
        self._finish(f, function, header + _UNOPTIMISED * (not callee.may_fail and _only_starts_tasks(function)))

    def add_entry(self, function: Operation, symbol: str) -> abi.Entry:
        arguments, results = signature(function, self.symbols)
        f, position = Function(self, is_kernel=False), 0
        for value, attributes in zip(function.body.arguments, argument_attributes(function), strict=True):
            slot = len(arguments) + attributes[RESULT] if RESULT in attributes else position
            position += RESULT not in attributes
            pointer = f.emit(f"load ptr, ptr {f.emit(f'getelementptr ptr, ptr %buffers, i64 {slot}')}")
            f.parts[value] = [pointer] if isinstance(value.type, MemRefType) else memory.load(f, pointer, value.type)
        name = f"internal i32 @{symbol}.inner" if self.target.has_matrices else f"i32 @{symbol}"
        self._finish(f, function, f"define {name}(ptr %buffers, ptr %call){_UNOPTIMISED * _only_calls(function)}")
        if self.target.has_matrices:
            self.functions.append(with_matrices(self, function, symbol, f"{symbol}.inner"))
        workspace, conditions = self.workspace, function.attributes.get(CONDITIONS, ())
        return abi.Entry(function["sym_name"], symbol, arguments, results, workspace, self.polls, True, conditions)

    def text(self) -> str:
        attributes = f"attributes #0 = {{ {machine.function_attributes(self.target)} }}\n"
        parts = [f'target triple = "{self.target.triple}"', *self.functions, *self.declarations.values(), attributes]
        return "\n\n".join(parts)


def _places(ops: list[Operation]) -> tuple[str, ...]:
    places: dict[str, None] = {}
    for location in (op.location for op in ops[:64] if op.location):
        origin = location.traced_from
        places[f"{origin.file}:{origin.line}" if origin else str(location)] = None
    return tuple(places)


def _describe(function: Operation, calls: list[Operation]) -> abi.Kernel:
    flops, traffic = function.attributes.get(WORK, (0, 0))
    kind, schedule = function["sym_name"].rstrip("0123456789_"), str(function[SCHEDULE] or "scalar loops")
    return abi.Kernel(function["sym_name"], kind, schedule, len(calls), int(flops), int(traffic), _places(calls))


def is_self_contained(kernel: Operation) -> bool:
    """Whether it needs no part of the program's workspace, weights or statuses, and so can be compiled by itself."""
    return not kernel.walk(*_NEEDS_THE_PROGRAM) and not control.may_fail(kernel)


def translate_kernel(kernel: Operation, target: Target, symbol: str) -> str:
    """The LLVM text of a self-contained kernel."""
    program = Program({}, target, profile=False)
    program.add_kernel(kernel, symbol)
    return program.text()


def translate(
    module: Operation, target: Target, linked: Mapping[Operation, str], *, profile: bool
) -> tuple[str, abi.Artifact]:
    """The LLVM text of a module at the end of the vector stage, and its artifact, which still lacks the code.

    `linked` has the symbols of kernels in other objects.
    """
    if target.has_matrices and not any(map(uses_matrices, (*functions(module), *linked))):
        target = target.without_matrices  # So that it runs on more CPUs.
    program = Program(symbols(module) | {kernel["sym_name"]: kernel for kernel in linked}, target, profile)
    for name in sorted(op["sym_name"] for op in module.body if op.name == "memref.global" and not op["constant"]):
        program.place_global(name)  # Used or not, so that builds of one program for other shapes can share its state.
    calls: dict[str, list[Operation]] = {}
    public = [function for function in functions(module) if is_public(function)]
    for call in (call for function in public for call in function.walk("func.call")):
        calls.setdefault(call["callee"], []).append(call)
    kernels = [program.symbols[name] for name in calls if program.symbols[name].regions[0].blocks]
    for kernel in kernels:
        if kernel in linked:
            program.declare_kernel(kernel, linked[kernel])
        else:
            program.add_kernel(kernel)
    entries = tuple(program.add_entry(function, f"entry.{number}") for number, function in enumerate(public))
    described = [_describe(kernel, calls[kernel["sym_name"]]) for kernel in kernels]
    described += [abi.Kernel(x, x, how, len(ops), 0, 0, _places(ops)) for (x, how), ops in program.timed.items()]
    links = program.layouts["weights"].place_linked()
    return program.text(), abi.Artifact(
        target,
        b"",
        entries,
        program.layouts["weights"].segment(),
        program.layouts["state"].segment(),
        tuple(program.externs),
        tuple(program.failures),
        tuple(described),
        links,
    )
