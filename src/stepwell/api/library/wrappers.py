"""The LLVM text of a library's C functions, which gather their arguments for an entry and check its sizes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from stepwell import abi
from stepwell.api.library.header import BAD_SIZES, CFunction
from stepwell.backend.sizes import SizeCode
from stepwell.dtypes import dtype_named
from stepwell.runtime import symbols
from stepwell.sizes import LARGEST

_MOST_BYTES = 1 << 62


class _CheckedSizes(SizeCode):
    """Straight-line code that also collects, in `faults`, the conditions under which its results are of no use."""

    def __init__(self) -> None:
        super().__init__(self._once)
        self.names: dict[str, str] = {}
        self.faults: list[str] = []

    def _once(self, instruction: str) -> str:
        return self.names.setdefault(instruction, f"%v{len(self.names)}")

    def arithmetic(self, name: str, x: str, y: str) -> str:
        pair = self.emit(f"call {{i64, i1}} @llvm.s{name}.with.overflow.i64(i64 {x}, i64 {y})")
        self.faults.append(self.emit(f"extractvalue {{i64, i1}} {pair}, 1"))
        return self.emit(f"extractvalue {{i64, i1}} {pair}, 0")

    def at_most(self, size: int, limit: int) -> str:
        """The size, which is a fault if it is negative or beyond the limit."""
        self.faults.append(self.emit(f"icmp ugt i64 {self.of(size)}, {limit}"))
        return self.of(size)

    def take_faults(self) -> str:
        """Whether there was one since the last time that this was asked."""
        found, faults, self.faults = "false", dict.fromkeys(self.faults), []
        for fault in faults:
            found = self.emit(f"or i1 {found}, {fault}")
        return found


def _plan_length(function: CFunction) -> tuple[int, int]:
    """A plan is the entry's address, its workspace's bytes, its results' shapes, and then its symbols' values."""
    shapes = 2 + sum(len(result.shape) for result in function.entry.results)
    return shapes, shapes + max(len(entry.symbols) for entry in function.variants)


def _planner(function: CFunction) -> str:
    """A function that writes the plan for the first of the variants that takes the sizes, and says if any does."""
    code, shapes = _CheckedSizes(), [buffer.sizes for buffer in function.entry.arguments]
    plan = ["0"] * _plan_length(function)[1]
    for entry in reversed(function.variants):
        values, margins = symbols.solve(entry, shapes)
        for size in (*function.sizes, *margins):
            code.at_most(size, LARGEST if size in function.sizes else _MOST_BYTES)
        for buffer in (*entry.arguments, *entry.results):
            size = math.prod(buffer.shape) * dtype_named(buffer.dtype).itemsize
            code.at_most(symbols.value_of(size, values), _MOST_BYTES)
        results = [size for result in entry.results for size in result.shape]
        wanted = [*(symbols.value_of(x, values) for x in (entry.workspace_bytes + abi.ALIGNMENT, *results)), *values]
        fields = [f"ptrtoint (ptr @{entry.symbol} to i64)", *(code.at_most(size, _MOST_BYTES) for size in wanted)]
        is_unfit = code.take_faults()
        for at, field in enumerate(fields):
            plan[at] = code.emit(f"select i1 {is_unfit}, i64 {plan[at]}, i64 {field}")
    return f"""define internal i1 @{function.symbol}.plan(ptr %sizes, ptr %plan) {{
  %is_null = icmp eq ptr %sizes, null
  br i1 %is_null, label %refuse, label %go
refuse:
  ret i1 false
go:
{chr(10).join(f"  {name} = {instruction}" for instruction, name in code.names.items())}
{_stores("plan", "i64", plan)}
  %is_found = icmp ne i64 {plan[0]}, 0
  ret i1 %is_found
}}"""


def _stores(array: str, type_: str, items: Sequence[str]) -> str:
    return "\n".join(
        f"  %{array}.{at} = getelementptr {type_}, ptr %{array}, i64 {at}\n  store {type_} {item}, ptr %{array}.{at}"
        for at, item in enumerate(items)
    )


def _planning(function: CFunction, refusal: str) -> str:
    return f"""  %plan = alloca [{_plan_length(function)[1]} x i64]
  %is_planned = call i1 @{function.symbol}.plan(ptr %sizes, ptr %plan)
  br i1 %is_planned, label %planned, label %refuse
refuse:
  ret {refusal}
planned:"""


def _queries(function: CFunction) -> str:
    cases, copies, start = [], [], 2
    for number, result in enumerate(function.entry.results):
        cases.append(f"i32 {number}, label %result{number}")
        copies.append(f"""result{number}:
  %shape{number} = getelementptr i64, ptr %plan, i64 {start}
  call void @llvm.memcpy.p0.p0.i64(ptr %shape, ptr %shape{number}, i64 {8 * len(result.shape)}, i1 false)
  ret i32 {abi.OK}""")
        start += len(result.shape)
    return f"""define i64 @{function.symbol}_workspace_bytes(ptr %sizes) {{
{_planning(function, "i64 0")}
  %at = getelementptr i64, ptr %plan, i64 1
  %bytes = load i64, ptr %at
  ret i64 %bytes
}}
define i32 @{function.symbol}_result_shape(ptr %sizes, i32 %result, ptr %shape) {{
{_planning(function, f"i32 {BAD_SIZES}")}
  switch i32 %result, label %refuse [{" ".join(cases)}]
{chr(10).join(copies)}
}}"""


def wrapper(function: CFunction) -> str:
    """An integer argument that is one of the sizes has no parameter, and the entry does not read it."""
    parameters = "".join(f", ptr %p{i}" for i in range(len(function.parameters)))
    buffers = ["%sizes" if parameter is None else f"%p{parameter}" for parameter in function.buffers]
    gather = f"  %buffers = alloca [{len(buffers)} x ptr]\n{_stores('buffers', 'ptr', buffers)}"
    if not function.variants:
        return f"""define i32 @{function.symbol}(ptr %context{parameters}) {{
{gather}
  %status = call i32 @library.call(ptr @{function.entry.symbol}, ptr %buffers, ptr %context, ptr null)
  ret i32 %status
}}"""
    return f"""{_planner(function)}
{_queries(function)}
define i32 @{function.symbol}(ptr %context, ptr %sizes{parameters}) {{
{gather}
{_planning(function, f"i32 {BAD_SIZES}")}
  %entry = load ptr, ptr %plan
  %values = getelementptr i64, ptr %plan, i64 {_plan_length(function)[0]}
  %status = call i32 @library.call(ptr %entry, ptr %buffers, ptr %context, ptr %values)
  ret i32 %status
}}"""
