"""Writes one LLVM function: names, labels and phis. The other modules say what each op becomes."""

from __future__ import annotations

import functools
import re
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from stepwell import abi
from stepwell.backend.sizes import SizeCode
from stepwell.dialects.vector import is_scalable
from stepwell.errors import CompileError
from stepwell.ir import DYNAMIC, Block, MemRefType, Operation, Type, Value, VectorType
from stepwell.ir.types import ComplexType, f32, f64, tf32
from stepwell.sizes import is_symbolic

if TYPE_CHECKING:
    from stepwell.backend.program import Program

Translator = Callable[["Function", Operation], str | Sequence[str] | None]
"""Writes an op's instructions. Returns the parts of its results, unless it has none or has bound them itself."""

TRANSLATORS: dict[str, Translator] = {}

_NAME = re.compile(r"%v[0-9]+")


def translates(*names: str) -> Callable[[Translator], Translator]:
    def register(translator: Translator) -> Translator:
        TRANSLATORS.update(dict.fromkeys(names, translator))
        return translator

    return register


def vector_like(type_: Type, element: str) -> str:
    """LLVM's vector with as many lanes as the type has. For a scalable one, that is one row."""
    return f"<vscale x {type_.shape[-1]} x {element}>" if is_scalable(type_) else f"<{type_.size} x {element}>"


@functools.lru_cache(maxsize=256)
def llvm_type(type_: Type) -> str:
    """The type of a scalar or vector in a register. A narrow float is its bits."""
    if isinstance(type_, VectorType):
        return vector_like(type_, llvm_type(type_.element))
    return "float" if type_ is f32 else "double" if type_ is f64 else f"i{type_.width}"


def lanes_suffix(type_: Type) -> str:
    return f"{'nx' * is_scalable(type_)}v{type_.size}" if isinstance(type_, VectorType) else ""


@functools.lru_cache(maxsize=256)
def intrinsic_suffix(type_: Type) -> str:
    scalar = type_.element.text if type_.element in (f32, f64) else f"i{type_.element.width}"
    return lanes_suffix(type_) + scalar


def is_stack_of_rows(type_: Type) -> bool:
    """`vector<2x[4]xf32>` is two values, as LLVM cannot join scalable vectors into one."""
    return is_scalable(type_) and type_.rank == 2


def part_types(type_: Type) -> list[str]:
    """The LLVM values that hold one value. A memref is a pointer and whatever its type leaves dynamic."""
    if isinstance(type_, MemRefType):
        return ["ptr"] + ["i64"] * ([type_.offset, *type_.strides].count(None) + type_.shape.count(DYNAMIC))
    if isinstance(type_, ComplexType):
        return [llvm_type(type_.part)] * 2
    return [llvm_type(type_)] * (type_.shape[0] if is_stack_of_rows(type_) else 1)


def literal(value: Any, type_: Type) -> str:
    """A scalar constant, or a splat."""
    if isinstance(type_, VectorType):
        return f"splat ({llvm_type(type_.element)} {literal(value, type_.element)})"
    if type_ in (f32, f64):
        return f"0x{struct.pack('>d', float(value)).hex().upper()}"
    if type_.is_float:
        with np.errstate(all="ignore"):
            bits = int(np.asarray(value).astype(type_.dtype).view(f"u{type_.item_bytes}"))
        value = bits >> (32 - tf32.width) if type_ is tf32 else bits
    half = 1 << (type_.width - 1)
    return str((int(value) + half) % (2 * half) - half)


@dataclass(eq=False)
class Label:
    """A basic block, with a phi for each part of its arguments."""

    name: str
    types: list[str]
    phis: list[str]
    incoming: list[tuple[str, Sequence[str]]] = field(default_factory=list)

    def __str__(self) -> str:
        lines = [f"{self.name}:"]
        for position, (phi, type_) in enumerate(zip(self.phis, self.types, strict=True)):
            edges = ", ".join(f"[{parts[position]}, %{source}]" for source, parts in self.incoming)
            lines.append(f"  {phi} = phi {type_} {edges}" if edges else f"  {phi} = freeze {type_} poison")
        return "\n".join(lines)


class Function:
    """Every function takes the `struct call` as `%call`."""

    def __init__(self, program: Program, is_kernel: bool) -> None:
        self.program = program
        self.is_kernel = is_kernel
        self.task: tuple[str, int] | None = None
        """In the body of an `scf.forall`: the task's number, and the most tasks that there may be."""
        self.is_timed = is_kernel
        """Whether the code being written is in a timed part already, or in one that other threads run too."""
        self.parts: dict[Value, Sequence[str]] = {}
        self.labels: dict[Block, Label] = {}
        self.prologue: list[str] = []
        self._lines: list[str | Label] = []
        self._optional: dict[int, str] = {}
        """For each line that is written only if its result is used, that result."""
        self._count = 0
        self._current = "entry"
        self._fields: set[str] = set()
        self._in_block: dict[str, str] = {}
        self._in_prologue: dict[str, str] = {}

    def __getitem__(self, value: Value) -> str:
        return self.parts[value][0]

    def typed(self, value: Value) -> str:
        return f"{llvm_type(value.type)} {self.parts[value][0]}"

    def flatten(self, values: Iterable[Value]) -> list[str]:
        return [part for value in values for part in self.parts[value]]

    def typed_parts(self, values: Iterable[Value]) -> list[str]:
        return [f"{t} {part}" for v in values for t, part in zip(part_types(v.type), self.parts[v], strict=True)]

    def bind(self, values: Sequence[Value], parts: Sequence[str]) -> None:
        start = 0
        for value in values:
            count = len(part_types(value.type))
            self.parts[value] = parts[start : start + count]
            start += count

    def fresh(self) -> str:
        self._count += 1
        return f"%v{self._count}"

    def emit(self, instruction: str) -> str:
        """Write an instruction, and return the name of its result."""
        self._count += 1
        name = f"%v{self._count}"
        self._lines.append(f"  {name} = {instruction}")
        return name

    def if_used(self, instruction: str) -> str:
        """As `emit`, for a pure instruction that is often not needed. LLVM would analyse it before it dropped it."""
        name = self.emit(instruction)
        self._optional[len(self._lines) - 1] = name
        return name

    def once(self, instruction: str) -> str:
        """As `emit`, for a pure instruction that this basic block may have already."""
        if instruction not in self._in_block:
            self._in_block[instruction] = self.emit(instruction)
        return self._in_block[instruction]

    def do(self, instruction: str) -> None:
        self._lines.append(f"  {instruction}")

    def stack(self, type_: str, alignment: int = 8) -> str:
        name = self.fresh()
        self.prologue.append(f"  {name} = alloca {type_}, align {alignment}")
        return name

    def call(self, name: str, result: str, arguments: Sequence[str], flags: str = "") -> str:
        """Call an intrinsic or a function of libc or libm. Each argument is `type value`."""
        if name not in self.program.declarations:
            types = (a[: a.index(">") + 1] if a[0] == "<" else a.split(" ", 1)[0] for a in arguments)
            self.program.declarations[name] = f"declare {result} @{name}({', '.join(types)})"
        instruction = f"call {flags}{result} @{name}({', '.join(arguments)})"
        if result == "void":
            self.do(instruction)
            return ""
        return self.emit(instruction)

    def field(self, name: str) -> str:
        """A field of the `struct call`."""
        if name not in self._fields:
            self._fields.add(name)
            self.prologue.append(f"  %{name}.at = getelementptr ptr, ptr %call, i64 {abi.CALL_FIELDS.index(name)}")
            self.prologue.append(f"  %{name} = load ptr, ptr %{name}.at")
        return f"%{name}"

    def size(self, size: int | None) -> str:
        """A number, or a symbolic size, which the function works out once at its start."""
        if not is_symbolic(size):
            return str(size)
        self.field("sizes")
        return SizeCode(self._at_start).of(size)

    def _at_start(self, instruction: str) -> str:
        if instruction not in self._in_prologue:
            self._in_prologue[instruction] = self.fresh()
            self.prologue.append(f"  {self._in_prologue[instruction]} = {instruction}")
        return self._in_prologue[instruction]

    def label(self, values: Iterable[Value] = ()) -> Label:
        """A label whose arguments have the types of these values."""
        return self.label_of([part for value in values for part in part_types(value.type)])

    def label_of(self, types: list[str]) -> Label:
        return Label(f"b{self.fresh()[2:]}", types, [self.fresh() for _ in types])

    def place(self, label: Label) -> list[str]:
        self._lines.append(label)
        self._current, self._in_block = label.name, {}
        return label.phis

    def jump(self, label: Label, parts: Sequence[str] = ()) -> None:
        label.incoming.append((self._current, parts))
        self.do(f"br label %{label.name}")

    def branch(self, condition: str, then: Label, otherwise: Label, parts: Sequence[str] = ()) -> None:
        """Both labels get the `parts`, or as many of the last ones as they have arguments for."""
        for label in (then, otherwise):
            label.incoming.append((self._current, parts[len(parts) - len(label.phis) :]))
        self.do(f"br i1 {condition}, label %{then.name}, label %{otherwise.name}")

    @contextmanager
    def loop(self, lower: str, upper: str, step: str = "1") -> Iterator[str]:
        """A counted loop that carries nothing."""
        body, end = self.label_of(["i64"]), self.label()
        self.branch(self.emit(f"icmp slt i64 {lower}, {upper}"), body, end, [lower])
        (index,) = self.place(body)
        yield index
        following = self.emit(f"add i64 {index}, {step}")
        self.branch(self.emit(f"icmp slt i64 {following}, {upper}"), body, end, [following])
        self.place(end)

    def lane_count(self, type_: Type) -> str:
        if not is_scalable(type_):
            return str(type_.size)
        return self.emit(f"mul i64 {self.call('llvm.vscale.i64', 'i64', [])}, {type_.size}")

    def over_lanes(self, vector: Type, held: str, first: str, step: Callable[[str, str], str]) -> str:
        """A loop over a vector's lanes that carries one value. `step(lane, value)` returns the next."""
        count, body, end = self.lane_count(vector), self.label_of(["i64", held]), self.label_of([held])
        self.jump(body, ["0", first])
        lane, value = self.place(body)
        value, following = step(lane, value), self.emit(f"add i64 {lane}, 1")
        self.branch(self.emit(f"icmp ult i64 {following}, {count}"), body, end, [following, value])
        return self.place(end)[0]

    def return_unless(self, condition: str, status: int | str) -> None:
        onward, failed = self.label(), self.label()
        self.branch(self.call("llvm.expect.i1", "i1", [f"i1 {condition}", "i1 true"]), onward, failed)
        self.place(failed)
        self.do(f"ret i32 {status}")
        self.place(onward)

    def translate(self, ops: Iterable[Operation]) -> None:
        for op in ops:
            translator = TRANSLATORS.get(op.name)
            if translator is None:
                raise op.error("cannot be compiled to native code", CompileError)
            parts = translator(self, op)
            if isinstance(parts, str):
                self.parts[op.results[0]] = (parts,)
            elif parts is not None and len(op.results) == 1:
                self.parts[op.results[0]] = parts
            elif parts is not None:
                self.bind(op.results, parts)

    def inline(self, block: Block, parts: Sequence[str]) -> list[str]:
        """Translate a block here, and return the parts of its terminator's operands."""
        self.bind(block.arguments, parts)
        *ops, terminator = block.ops
        self.translate(ops)
        return self.flatten(terminator.operands)

    def text(self, header: str) -> str:
        lines = list(map(str, self._lines))
        if self._optional:
            used = set(_NAME.findall(" ".join([x for at, x in enumerate(lines) if at not in self._optional])))
            for at, name in reversed(self._optional.items()):
                if name in used:
                    used.update(_NAME.findall(lines[at]))
                else:
                    lines[at] = ""
        return "\n".join([f"{header} {{", "entry:", *self.prologue, *filter(None, lines), "}"])
