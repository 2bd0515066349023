"""The pass `loops-to-tasks`."""

from __future__ import annotations

from stepwell.builders.formulas import Scalar
from stepwell.codegen.cpu.choose.blocking import THREADED_CYCLES
from stepwell.dialects import linalg, scf
from stepwell.dialects.stepwell import INDEPENDENT, LABEL, TASKS
from stepwell.ir import (
    UNIT,
    Builder,
    Context,
    Declined,
    MemRefType,
    Operation,
    Value,
    reason_of,
    register_pass,
    splat_of,
)
from stepwell.nests.nest import memref_root
from stepwell.sizes import ceil_div, greatest, likely, minimum, surely

_MOST_TASKS = 256
"""At one time. Each has its own copy of what the loop allocates."""
_MOST_CALLERS = 64
"""Of a C function. OpenBLAS keeps buffers for only so many threads."""
_LONG_TASK_CYCLES = 1_000_000
"""Rows that would make tasks longer than this wait for a later round, and Ctrl-C is heard between rounds."""
_INDEXED = ("memref.load", "memref.store", "vector.transfer_read", "vector.transfer_write")


def _size(value: Value) -> int | None:
    size: int | None = op["value"] if (op := value.made_by("stepwell.size")) else splat_of(value)
    return size


def _written(op: Operation) -> list[Value]:
    """Of an op that is not known here, any operand may be."""
    if linalg.is_structured(op):
        return linalg.outputs(op)
    if op.name == "stepwell.extern_call":
        return op.group("outputs")
    return [] if op.name == "memref.load" else op.operands[1:] if op.name == "memref.copy" else op.operands


def _shares_a_buffer(loop: Operation) -> bool:
    """Whether a buffer that outlives an iteration is written, and used at a place that does not follow the counter.

    The tensors' rows are independent, but bufferization may have added a copy of a whole tensor.
    """
    follows, inside = {loop.body.arguments[0]}, set(loop.walk())
    written, fixed = set[Value](), set[Value]()
    for op in loop.walk()[1:]:
        memrefs = [x for x in op.operands if isinstance(x.type, MemRefType)]
        if not memrefs or any(isinstance(x.type, MemRefType) for x in op.results):
            follows.update(op.results if follows.intersection(op.operands) and not op.regions else ())
            continue
        indices = op.operands[op.operands.index(memrefs[0]) :] if op.name in _INDEXED else []
        fixed.update(memref_root(x) for x in memrefs if not follows.intersection([x, *indices]))
        written.update(memref_root(x) for x in memrefs if x in _written(op))
    return any(root.made_by("memref.alloc") not in inside for root in written & fixed)


def _as_tasks(loop: Operation, cycles: object) -> Declined | None:
    first, rows, step = map(_size, loop.operands[:3])
    if loop.results or rows is None or (first, step) != (0, 1) or not isinstance(cycles, int) or cycles < 1:
        return Declined("it is not a plain loop over a known number of rows")
    if greatest(rows) * cycles < THREADED_CYCLES:
        return Declined("it is too short to repay a second thread")
    if _shares_a_buffer(loop):
        return Declined("its iterations share a buffer")
    most = _MOST_CALLERS if loop.walk("stepwell.extern_call") else _MOST_TASKS
    even = min(int(ceil_div(likely(rows), most)), _LONG_TASK_CYCLES // cycles)
    per_task = max(even, ceil_div(THREADED_CYCLES // 2, cycles))

    def one_round(b: Builder, start: Value) -> None:
        def task(inner: Builder, number: Value) -> None:
            lower = Scalar.of(inner, number) * per_task + start
            loop.set_operands([lower.value, (lower + per_task).at_most(loop.operands[1]).value, loop.operands[2]])
            inner.insert(loop.detach())

        scf.forall(b, minimum(ceil_div(rows, per_task), most), task).attributes[TASKS] = UNIT

    b = Builder.after(loop)
    if surely(most * per_task, rows):
        one_round(b, loop.operands[0])
    else:
        scf.for_(b, loop.operands[0], loop.operands[1], most * per_task, [], one_round)
    if LABEL in loop.attributes and b.point and b.point.previous:
        b.point.previous.attributes[LABEL] = loop.attributes.pop(LABEL)
    return None


@register_pass("loops-to-tasks")
def loops_to_tasks(module: Operation, context: Context) -> None:
    """Deal the rows of sorts, scans, scatters and LAPACK calls to the threads. It runs on memrefs.

    scf.for %row = 0 to 64 {...} {stepwell.independent = 3000}  ->  scf.forall (%t) in (32) { scf.for %row = 2 %t ... }
    """
    for loop in module.walk("scf.for"):
        if (cycles := loop.attributes.pop(INDEPENDENT, None)) is not None:
            context.remark("rows_as_tasks", loop, reason_of(_as_tasks(loop, cycles)))
