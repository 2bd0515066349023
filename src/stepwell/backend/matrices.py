"""`stepwell.matrix_dot` on Intel's AMX. Registers 0 to 3 accumulate, 4 and 5 hold lhs, and 6 and 7 hold rhs."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from stepwell.backend.arithmetic import Index
from stepwell.backend.function import Function, translates
from stepwell.backend.memory import descriptor, element_at, prefetch
from stepwell.dialects.matrix import MATRIX_DOT
from stepwell.dialects.stepwell import SCHEDULE
from stepwell.ir import Operation
from stepwell.target import ASK_FOR_MATRICES

if TYPE_CHECKING:
    from stepwell.backend.program import Program

_LHS, _RHS = 4, 6
_WORD_BYTES = 4
_CONFIGURATION = "<64 x i8>"


def uses_matrices(function: Operation) -> bool:
    """The function is a kernel that is not yet emitted, or any that is."""
    schedule = function.attributes.get(SCHEDULE)
    return any(loops.matrix_rows for loops in getattr(schedule, "sweeps", ())) or bool(function.walk(MATRIX_DOT))


def with_matrices(program: Program, function: Operation, symbol: str, inner: str) -> str:
    """The text of an entry that calls `inner`, and leaves the registers with the shapes that it found.

    Other libraries on the same thread count on that. ONNX Runtime and llama.cpp do not always set the shapes again.
    Linux stops a process that uses the registers without asking. Asking again costs about as much as `getpid`.
    """
    f = Function(program, is_kernel=False)
    program.declarations["syscall"] = "declare i64 @syscall(i64, ...)"
    answer = f.emit(f"call i64 (i64, ...) @syscall({', '.join(f'i64 {x}' for x in ASK_FOR_MATRICES)})")
    message = "the system does not let this process use AMX: compile for a CPU without it, such as icelake-server"
    f.return_unless(f.emit(f"icmp eq i64 {answer}, 0"), program.failure(function, message))
    found = f"ptr {f.stack(_CONFIGURATION, 64)}"
    f.call("llvm.x86.sttilecfg", "void", [found])
    status = f.emit(f"call i32 @{inner}(ptr %buffers, ptr %call)")
    f.call("llvm.x86.ldtilecfg", "void", [found])  # If they were not in use, this releases them.
    f.do(f"ret i32 {status}")
    return f.text(f"define i32 @{symbol}(ptr %buffers, ptr %call) #0")


def _bytes(values: Sequence[int]) -> str:
    return f"{_CONFIGURATION} <{', '.join(f'i8 {x}' for x in (*values, *[0] * (64 - len(values))))}>"


def _configure(f: Function, rows: str, depth: int, columns: int) -> None:
    """Give the registers their shapes. That takes 200 cycles, so it is done only if they have others.

    Byte 0 is the palette, 1. From byte 16 are the bytes in a row of each register, and from 48 its number of rows.
    """
    lengths = [byte for words in [columns] * 4 + [depth] * 2 + [columns] * 2 for byte in (_WORD_BYTES * words, 0)]
    height = f.emit(f"trunc i64 {rows} to i8")
    wanted = _bytes([1, *[0] * 15, *lengths, *[0] * (16 + _RHS), depth, depth])
    for register in range(_RHS):
        wanted = f"{_CONFIGURATION} {f.emit(f'insertelement {wanted}, i8 {height}, i32 {48 + register}')}"
    place, change, ready = f.stack(_CONFIGURATION, 64), f.label(), f.label()
    f.call("llvm.x86.sttilecfg", "void", [f"ptr {place}"])
    differs = f.emit(f"icmp ne {wanted}, {f.emit(f'load {_CONFIGURATION}, ptr {place}')}")
    f.branch(f.call("llvm.vector.reduce.or.v64i1", "i1", [f"<64 x i1> {differs}"]), change, ready)
    f.place(change)
    f.do(f"store {wanted}, ptr {place}")
    f.call("llvm.x86.ldtilecfg", "void", [f"ptr {place}"])
    f.jump(ready)
    f.place(ready)


@translates(MATRIX_DOT)
def _matrix_dot(f: Function, op: Operation) -> None:
    lhs, rhs, *ahead, output = op.operands
    (lefts, *steps, _, depth), (rights, *_, columns) = lhs.type.shape, rhs.type.shape
    views = {memref: descriptor(f, memref) for memref in op.operands}
    signs = "".join("u" if op[name] else "s" for name in ("lhs_unsigned", "rhs_unsigned"))
    multiply = "tdpbf16ps" if output.type.is_float else f"tdpb{signs}d"
    pairs = list(itertools.product(range(lefts), range(rights)))

    def instruction(name: str, *registers: int) -> None:
        f.call(f"llvm.x86.{name}", "void", [f"i8 {register}" for register in registers])

    def move(name: str, register: int, number: int, indices: Sequence[int | str]) -> None:
        view = views[memref := op.operands[number]]
        pointer = element_at(f, view, [Index(f, str(index)) for index in indices], memref.type)
        stride = view.strides[-2] * _WORD_BYTES
        f.call(f"llvm.x86.{name}", "void", [f"i8 {register}", f"ptr {pointer}", f"i64 {stride.text}"])

    _configure(f, views[lhs].sizes[-2].text, depth, columns)
    for a, b in pairs:
        instruction("tilezero", 2 * a + b)
    with contextlib.ExitStack() as loops:
        step = [loops.enter_context(f.loop("0", str(count))) for count in steps]
        for number, (a, b) in enumerate(pairs):
            if b == 0:
                move("tileloaddt164" if op["streams_lhs"] else "tileloadd64", _LHS + a, 0, [a, *step])
            if a == 0:
                move("tileloadd64", _RHS + b, 1, [b, *step])
            instruction(multiply, 2 * a + b, _LHS + a, _RHS + b)
            for lines in ahead:
                for line in range(number, lines.type.shape[-1], len(pairs)):
                    prefetch(f, element_at(f, views[lines], [Index(f, x) for x in (*step, str(line))], lines.type), 2)
    for a, b in pairs:
        move("tilestored64", 2 * a + b, -1, [a, b])
