"""In a profiling build, reads the clock around each kernel, labelled loop and call of a C function."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from stepwell.backend.arithmetic import Index
from stepwell.backend.function import Function, Translator
from stepwell.ir import Operation

_CLOCK_MONOTONIC = 1


def _nanoseconds(f: Function) -> str:
    time = f.stack("[2 x i64]")
    f.call("clock_gettime", "i32", [f"i32 {_CLOCK_MONOTONIC}", f"ptr {time}"])
    seconds = Index(f, f.emit(f"load i64, ptr {time}"))
    fraction = Index(f, f.emit(f"load i64, ptr {f.emit(f'getelementptr i64, ptr {time}, i64 1')}"))
    return (seconds * 10**9 + fraction).text


def timed(translator: Translator) -> Translator:
    """What runs inside a timed op counts as that op's time, and gets no timer of its own."""

    @functools.wraps(translator)
    def translate(f: Function, op: Operation) -> str | Sequence[str] | None:
        if not f.program.profile or f.is_timed or (number := f.program.timer(op)) is None:
            return translator(f, op)
        start, f.is_timed = _nanoseconds(f), True
        parts, f.is_timed = translator(f, op), False
        for slot, amount in enumerate((f.emit(f"sub i64 {_nanoseconds(f)}, {start}"), "1"), 2 * number):
            timer = f.emit(f"getelementptr i64, ptr {f.field('timers')}, i64 {slot}")
            f.emit(f"atomicrmw add ptr {timer}, i64 {amount} monotonic")
        return parts

    return translate
