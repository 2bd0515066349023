"""Loops, branches, calls and threads."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from stepwell import abi
from stepwell.backend.arithmetic import Index
from stepwell.backend.function import Function, Label, llvm_type, part_types, translates
from stepwell.backend.memory import address
from stepwell.backend.timers import timed
from stepwell.dialects.stepwell import TASKS
from stepwell.dialects.vector import is_scalable
from stepwell.errors import CompileError
from stepwell.ir import MemRefType, Operation, Region, Value, splat_of
from stepwell.sizes import ceil_div, greatest, is_symbolic, maximum

_MAY_FAIL = ("scf.while", "cf.br", "cf.cond_br", "cf.switch", "cf.assert", "stepwell.extern_call")
_PLAIN = ("memref.load", "memref.store", "memref.reinterpret_cast", "memref.view", "scf.if", "scf.yield")
_BRIEF_OPS = 1 << 25
"""So many take some tens of milliseconds."""


def may_fail(op: Operation) -> bool:
    return bool(op.walk(*_MAY_FAIL))


def _poll(f: Function) -> None:
    f.program.polls = True
    cancelled = f.emit(f"load volatile i32, ptr {f.field('cancel')}")
    onward, ask = f.label(), f.label()
    f.branch(f.emit(f"icmp eq i32 {cancelled}, 0"), onward, ask)
    f.place(ask)
    # The attributes tell LLVM that the call is rare and touches no buffer, so the loop is optimised as if it had none.
    answer = f.emit(f"call i32 {f.field('resume')}(ptr %call) cold nounwind memory(inaccessiblemem: readwrite)")
    f.return_unless(f.emit(f"icmp ne i32 {answer}, 0"), abi.CANCELLED)
    f.jump(onward)
    f.place(onward)


def _must_poll(loop: Operation) -> bool:
    """An outermost loop listens for Ctrl-C, unless it is brief, plain arithmetic, which that would slow."""
    if any(outer.name in ("scf.for", "scf.forall") for outer in loop.ancestors()):
        return False
    first, last, inner = splat_of(loop.operands[0]), splat_of(loop.operands[1]), loop.walk()[1:]
    if (
        first is None
        or last is None
        or (splat_of(loop.operands[2]) or 0) < 1
        or (last - first) * len(inner) > _BRIEF_OPS
    ):
        return True
    return not all(op.name in _PLAIN or op.name.startswith(("arith.", "vector.")) for op in inner)


@translates("scf.for")
@timed
def _for(f: Function, op: Operation) -> Sequence[str]:
    lower, upper, step, *inits = op.operands
    less = f"icmp slt {llvm_type(lower.type)}"
    body, end = f.label(op.body.arguments), f.label(op.results)
    first, last = splat_of(lower), splat_of(upper)
    if first is not None and last is not None and 0 <= first < last:
        f.jump(body, f.flatten([lower, *inits]))
    else:
        f.branch(f.emit(f"{less} {f[lower]}, {f[upper]}"), body, end, f.flatten([lower, *inits]))
    index, *_ = arguments = f.place(body)
    if not f.is_kernel and _must_poll(op):
        _poll(f)
    carried = f.inline(op.body, arguments)
    following = f.emit(f"add {'nsw ' * f.is_kernel}{llvm_type(lower.type)} {index}, {f[step]}")
    if f.is_kernel or splat_of(step) == 1:
        continues = f.emit(f"{less} {following}, {f[upper]}")
    else:  # The step after the last may wrap around.
        continues = f.emit(f"icmp ult {f.typed(step)}, {f.emit(f'sub {f.typed(upper)}, {index}')}")
    f.branch(continues, body, end, [following, *carried])
    return f.place(end)


@translates("scf.while")
def _while(f: Function, op: Operation) -> Sequence[str]:
    head, body, end = f.label(op.operands), f.label(), f.label()
    f.jump(head, f.flatten(op.operands))
    condition, *forwarded = f.inline(op.body, f.place(head))
    f.branch(condition, body, end)
    f.place(body)
    _poll(f)
    f.jump(head, f.inline(op.regions[1].entry, forwarded))
    f.place(end)
    return forwarded


def _alternatives(f: Function, op: Operation, labels: Sequence[Label]) -> Sequence[str]:
    end = f.label(op.results)
    for label, region in zip(labels, op.regions, strict=True):
        f.place(label)
        f.jump(end, f.inline(region.entry, ()) if region.blocks else ())
    return f.place(end)


@translates("scf.if")
def _if(f: Function, op: Operation) -> Sequence[str]:
    then, otherwise = f.label(), f.label()
    f.branch(f[op.operands[0]], then, otherwise)
    return _alternatives(f, op, [then, otherwise])


def _switch(f: Function, flag: Value, cases: Sequence[int]) -> list[Label]:
    """The label of the default, then of each case."""
    labels = [f.label() for _ in range(len(cases) + 1)]
    table = " ".join(f"{llvm_type(flag.type)} {c}, label %{to.name}" for c, to in zip(cases, labels[1:], strict=True))
    f.do(f"switch {f.typed(flag)}, label %{labels[0].name} [{table}]")
    return labels


@translates("scf.index_switch")
def _index_switch(f: Function, op: Operation) -> Sequence[str]:
    return _alternatives(f, op, _switch(f, op.operands[0], op["cases"]))


def translate_region(f: Function, region: Region, end: Label) -> None:
    """A block that returns jumps to `end`."""
    order = region.reachable()
    f.labels.update({block: f.label(block.arguments) for block in order[1:]})
    for block in order:
        if block is not region.entry:
            f.bind(block.arguments, f.place(f.labels[block]))
            _poll(f)
        *ops, terminator = block.ops
        f.translate([*ops, terminator] if terminator.successors else ops)
        if not terminator.successors:
            f.jump(end, f.flatten(terminator.operands))


@translates("scf.execute_region")
def _execute_region(f: Function, op: Operation) -> Sequence[str]:
    end = f.label(op.results)
    translate_region(f, op.regions[0], end)
    return f.place(end)


@translates("cf.br", "cf.cond_br", "cf.switch")
def _branch(f: Function, op: Operation) -> None:
    operands = list(op.operands)
    if op.name == "cf.switch":
        edges = _switch(f, operands.pop(0), op["case_values"].array.tolist() if op["case_values"] else ())
    elif op.name == "cf.cond_br":
        edges = [f.label(), f.label()]
        f.branch(f[operands.pop(0)], edges[0], edges[1])
    else:
        edges = [f.label()]
        f.jump(edges[0])
    for edge, successor in zip(edges, op.successors, strict=True):
        f.place(edge)
        f.jump(f.labels[successor], f.flatten([operands.pop(0) for _ in successor.arguments]))


@translates("cf.assert")
def _assert(f: Function, op: Operation) -> None:
    f.return_unless(f[op.operands[0]], f.program.failure(op, op["msg"]))


@translates("func.call")
@timed
def _call(f: Function, op: Operation) -> None:
    callee = f.program.callees.get(op["callee"])
    if callee is None:
        raise op.error(f"calls @{op['callee']}, which has no body", CompileError)
    status = f.emit(f"call i32 @{callee.symbol}({', '.join(['ptr %call', *f.typed_parts(op.operands)])})")
    if callee.may_fail:
        f.return_unless(f.emit(f"icmp eq i32 {status}, 0"), status)


@translates("stepwell.extern_call")
@timed
def _extern_call(f: Function, op: Operation) -> None:
    arguments = [f"ptr {address(f, x)}" if isinstance(x.type, MemRefType) else f.typed(x) for x in op.operands]
    arguments = [arguments[position] for position in op["order"] or range(len(arguments))]
    if op["packed"]:
        table = f.stack(f"[{len(arguments)} x ptr]")
        for position, argument in enumerate(arguments):
            f.do(f"store {argument}, ptr {f.emit(f'getelementptr ptr, ptr {table}, i64 {position}')}")
        arguments = [f"ptr {table}"]
    slot = f.emit(f"getelementptr ptr, ptr {f.field('externs')}, i64 {f.program.extern(op['symbol'])}")
    call = f"{f.emit(f'load ptr, ptr {slot}')}({', '.join(arguments)})"
    if op["checked"]:
        succeeded = f.emit(f"icmp eq i32 {f.emit(f'call i32 {call}')}, 0")
        f.return_unless(succeeded, f.program.failure(op, f"the C function {op['symbol']} reported a failure"))
    else:
        f.do(f"call void {call}")


class _Range(NamedTuple):
    start: int
    step: int
    length: int


def _forall_ranges(op: Operation) -> list[_Range]:
    dynamic = [splat_of(operand) for operand in op.operands]
    if None in dynamic:
        raise op.error("needs bounds that are known when the program is compiled", CompileError)
    names = ("staticLowerBound", "staticUpperBound", "staticStep")
    bounds = [[dynamic.pop(0) if bound is None else bound for bound in op[name]] for name in names]
    triples = ((lower, upper, max(step, 1)) for lower, upper, step in zip(*bounds, strict=True))
    return [_Range(lower, step, maximum(0, ceil_div(upper - lower, step))) for lower, upper, step in triples]


def _run_task(f: Function, op: Operation, ranges: Sequence[_Range], task: str) -> None:
    indices: list[str] = []
    for span in reversed(ranges):
        position = task if len(indices) == len(ranges) - 1 else f.emit(f"urem i64 {task}, {f.size(span.length)}")
        indices.append((Index(f, position) * span.step + span.start).text)
        if len(indices) < len(ranges):
            task = f.emit(f"udiv i64 {task}, {f.size(span.length)}")
    f.inline(op.body, indices[::-1])


def _may_run_at_once(f: Function, op: Operation) -> bool:
    """A task cannot fail, and must not share its temporaries with another."""
    if TASKS not in op.attributes or f.is_kernel or f.task:
        return not may_fail(op) and (f.is_kernel or not op.walk("memref.alloc", "memref.alloca", "func.call"))
    callees = [f.program.callees.get(call["callee"]) for call in op.walk("func.call")]
    is_sure = all(x.name == "stepwell.extern_call" and not (x["checked"] or x["packed"]) for x in op.walk(*_MAY_FAIL))
    return is_sure and all(callee and callee.is_reentrant for callee in callees)


@translates("scf.forall")
@timed
def _forall(f: Function, op: Operation) -> None:
    """The body becomes a function of a closure and an index, which the pool calls."""
    ranges = _forall_ranges(op)
    count = math.prod(span.length for span in ranges)
    if count == 0:
        return
    captures = op.captures()
    fits_closure = not any(is_scalable(value.type) for value in captures)
    if not fits_closure or not _may_run_at_once(f, op):
        with f.loop("0", f.size(count)) as index:
            _run_task(f, op, ranges, index)
        return
    passed = [value for value in captures if any(part.startswith("%") for part in f.parts[value])]
    types = ["ptr", *(part for value in passed for part in part_types(value.type))]
    layout = f"{{{', '.join(types)}}}"

    task = Function(f.program, f.is_kernel)
    task.task, task.is_timed = ("%index", greatest(count)), True
    task.parts = {value: f.parts[value] for value in captures}
    names = ["%call", *(task.fresh() for _ in types[1:])]
    task.bind(passed, names[1:])
    closure = f.stack(layout, abi.ALIGNMENT)
    for position, (type_, name, part) in enumerate(zip(types, names, ["%call", *f.flatten(passed)], strict=True)):
        f.do(f"store {type_} {part}, ptr {f.emit(f'getelementptr {layout}, ptr {closure}, i32 0, i32 {position}')}")
        task.prologue.append(f"  {name}.at = getelementptr {layout}, ptr %closure, i32 0, i32 {position}")
        task.prologue.append(f"  {name} = load {type_}, ptr {name}.at")
    _run_task(task, op, ranges, "%index")
    task.do("ret void")
    symbol = f"task{len(f.program.functions)}"
    f.program.functions.append(task.text(f"define internal void @{symbol}(ptr %closure, i64 %index) noinline #0"))

    pooled, alone, end = f.label(), f.label(), f.label()
    is_shared = f.emit(f"icmp ne ptr {f.field('parallel')}, null")
    if is_symbolic(count):
        is_shared = f.emit(f"and i1 {is_shared}, {f.emit(f'icmp sgt i64 {f.size(count)}, 1')}")
    f.branch(is_shared, pooled, alone)
    f.place(pooled)
    f.do(f"call void {f.field('parallel')}(ptr {f.field('pool')}, ptr @{symbol}, ptr {closure}, i64 {f.size(count)})")
    f.jump(end)
    f.place(alone)
    with f.loop("0", f.size(count)) as index:
        f.do(f"call void @{symbol}(ptr {closure}, i64 {index})")
    f.jump(end)
    f.place(end)
