"""Translates a whole module: its kernels, its entry points, and the layout of its weights and workspace."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwell import abi
from stepwell.backend import arithmetic, control, machine, memory, vectors  # noqa: F401 (they fill TRANSLATORS)
from stepwell.backend.function import Function, part_types
from stepwell.backend.signature import signature
from stepwell.dialects.func import argument_attributes, functions, is_public
from stepwell.dialects.stepwell import RESULT, SCHEDULE, WORK
from stepwell.ir import Dense, MemRefType, Operation, symbols
from stepwell.sizes import round_up
from stepwell.target import Target


@dataclass(frozen=True)
class Translation:
    """An `abi.Artifact` whose code is still LLVM IR."""

    text: str
    target: Target
    entries: tuple[abi.Entry, ...]
    weights: abi.Segment
    state: abi.Segment
    externs: tuple[str, ...]
    failures: tuple[str, ...]
    kernels: tuple[abi.Kernel, ...]

    def compile(self) -> abi.Artifact:
        code = machine.compile_object(self.text, self.target)
        return abi.Artifact(
            self.target, code, self.entries, self.weights, self.state, self.externs, self.failures, self.kernels
        )


@dataclass(frozen=True)
class Callee:
    symbol: str
    number: int
    may_fail: bool


def _aligned(size: int) -> int:
    return round_up(size, abi.ALIGNMENT)


@dataclass
class _Layout:
    size: int = 0
    arrays: list[tuple[int, NDArray[Any]]] = field(default_factory=list)

    def add(self, array: NDArray[Any]) -> int:
        self.arrays.append((self.size, array))
        self.size += _aligned(array.nbytes)
        return self.arrays[-1][0]

    def segment(self) -> abi.Segment:
        return abi.Segment(self.size, tuple(self.arrays))


class Program:
    """What the functions of a module share. No name from the program reaches LLVM."""

    def __init__(self, module: Operation, target: Target, profile: bool) -> None:
        self.target = target
        self.profile = profile
        self.symbols = symbols(module)
        self.functions: list[str] = []
        self.declarations: dict[str, str] = {}
        self.callees: dict[str, Callee] = {}
        self.externs: dict[str, int] = {}
        self.failures: list[str] = []
        self.layouts = {"weights": _Layout(), "state": _Layout()}
        self.workspace = 0
        self.polls = False
        self._globals: dict[str, tuple[str, int]] = {}

    def reserve_workspace(self, size: int) -> int:
        self.workspace += _aligned(size)
        return self.workspace - _aligned(size)

    def place_global(self, name: str) -> tuple[str, int]:
        """The segment that holds a global, and its offset there."""
        if name not in self._globals:
            op = self.symbols[name]
            type_, value = op["type"], op["initial_value"]
            array = value.array if isinstance(value, Dense) else np.broadcast_to(np.zeros((), type_.dtype), type_.shape)
            segment = "weights" if op["constant"] else "state"
            self._globals[name] = segment, self.layouts[segment].add(array)
        return self._globals[name]

    def extern(self, symbol: str) -> int:
        return self.externs.setdefault(symbol, len(self.externs))

    def failure(self, op: Operation, message: str) -> int:
        """The status that stands for a message."""
        if op.location and (origin := op.location.traced_from):
            message += f"\ntraced from {origin.file}:{origin.line}"
        self.failures.append(f"{op.location}: {message}" if op.location else message)
        return abi.FIRST_FAILURE + len(self.failures) - 1

    def _finish(self, f: Function, function: Operation, header: str) -> None:
        end = f.label()
        control.translate_region(f, function.regions[0], end)
        f.place(end)
        f.do(f"ret i32 {abi.OK}")
        self.functions.append(f.text(f"{header} #0"))

    def add_kernel(self, function: Operation) -> None:
        """Distinct arguments of a kernel never overlap, unless both are only read."""
        callee = Callee(f"kernel{len(self.callees)}", len(self.callees), control.may_fail(function))
        self.callees[function["sym_name"]] = callee
        f = Function(self, is_kernel=True)
        types = [part for argument in function.body.arguments for part in part_types(argument.type)]
        names = [f.fresh() for _ in types]
        f.bind(function.body.arguments, names)
        parameters = [f"{t} noalias {n}" if t == "ptr" else f"{t} {n}" for t, n in zip(types, names, strict=True)]
        self._finish(f, function, f"define internal i32 @{callee.symbol}({', '.join(['ptr %call', *parameters])})")

    def add_entry(self, function: Operation, symbol: str) -> abi.Entry:
        arguments, results = signature(function, self.symbols)
        shared, f, position = self.workspace, Function(self, is_kernel=False), 0
        for value, attributes in zip(function.body.arguments, argument_attributes(function), strict=True):
            slot = len(arguments) + attributes[RESULT] if RESULT in attributes else position
            position += RESULT not in attributes
            pointer = f.emit(f"load ptr, ptr {f.emit(f'getelementptr ptr, ptr %buffers, i64 {slot}')}")
            f.parts[value] = [pointer] if isinstance(value.type, MemRefType) else memory.load(f, pointer, value.type)
        self._finish(f, function, f"define i32 @{symbol}(ptr %buffers, ptr %call)")
        workspace, self.workspace = self.workspace, shared
        return abi.Entry(function["sym_name"], symbol, arguments, results, workspace, self.polls, resumes=True)


def _describe(function: Operation, calls: list[Operation]) -> abi.Kernel:
    places: dict[str, None] = {}
    for location in (call.location for call in calls[:64] if call.location):
        origin = location.traced_from
        places[f"{origin.file}:{origin.line}" if origin else str(location)] = None
    flops, traffic = function.attributes.get(WORK, (0, 0))
    kind, schedule = function["sym_name"].rstrip("0123456789_"), str(function[SCHEDULE] or "scalar loops")
    return abi.Kernel(function["sym_name"], kind, schedule, len(calls), int(flops), int(traffic), tuple(places))


def translate(module: Operation, target: Target, *, profile: bool = False, prefix: str = "stepwell_") -> Translation:
    """Translate a module at the end of the vector stage. Its entry points are `<prefix>0`, `<prefix>1`, ..."""
    program = Program(module, target, profile)
    for name in sorted(op["sym_name"] for op in module.body if op.name == "memref.global" and not op["constant"]):
        program.place_global(name)  # Used or not, so that builds of one program for other shapes can share its state.
    calls: dict[str, list[Operation]] = {}
    public = [function for function in functions(module) if is_public(function)]
    for call in (call for function in public for call in function.walk("func.call")):
        calls.setdefault(call["callee"], []).append(call)
    kernels = [function for function in functions(module) if function["sym_name"] in calls]
    for kernel in kernels:
        program.add_kernel(kernel)
    entries = tuple(program.add_entry(function, f"{prefix}{number}") for number, function in enumerate(public))
    parts = [f'target triple = "{target.triple}"', *program.functions, *program.declarations.values()]
    return Translation(
        "\n\n".join([*parts, f"attributes #0 = {{ {machine.function_attributes(target)} }}\n"]),
        target,
        entries,
        program.layouts["weights"].segment(),
        program.layouts["state"].segment(),
        tuple(program.externs),
        tuple(program.failures),
        tuple(_describe(kernel, calls[kernel["sym_name"]]) for kernel in kernels),
    )
