"""Vectorises a depthwise convolution whose channels cannot fill a vector, with width and channels as one dimension."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from stepwell.builders.indices import index_value
from stepwell.builders.loops import LoopBuilder
from stepwell.codegen.cpu.choose.blocking import task_count
from stepwell.codegen.cpu.emit.kernels import kernel_nests, start_in_registers
from stepwell.dialects import linalg, memref, vector
from stepwell.dialects.func import functions
from stepwell.dialects.stepwell import SCHEDULE
from stepwell.dialects.vector_memory import transfer_read
from stepwell.ir import (
    AffineMap,
    Builder,
    Context,
    Declined,
    MemRefType,
    Operation,
    Value,
    erase_dead,
    reason_of,
    register_pass,
)
from stepwell.ir.affine import dim
from stepwell.nests.access import Access
from stepwell.nests.nest import Nest, is_array
from stepwell.nests.sweep import Sweep, into_sweeps
from stepwell.nests.write import clone_body, write
from stepwell.passes.transform.tiling import tile
from stepwell.passes.transform.vectorize import vectorize
from stepwell.passes.transform.vectorize_windows import match_fold
from stepwell.sizes import ceil_div
from stepwell.target import Target

_MOST_UNROLLED_TAPS = 16
_LEAST_REGISTERS = 3
"""Of accumulators in a tile, so that one's latency hides behind the others."""
_CHUNK_BYTES = 8 << 10
"""Of output for one task. It stays in the cache for the other rows of the filter, and for the epilogue."""

Point = list[tuple[int, Value]]
"""The indices of some loops."""


@register_pass("vectorize-narrow-depthwise")
def vectorize_narrow_depthwise(module: Operation, context: Context) -> None:
    """Tile and vectorise each kernel that is a depthwise convolution of too few channels to fill a vector.

    out[w, c] += in[w + k, c] * filter[k, c], for 3 channels of i8, becomes (once the transfers are flattened)
    scf.for %w = %c0 to %end step %c32 {
      %x = vector.transfer_read %in[3 * (%w + k)] : vector<96xi8>       // and so for each k
      %p = arith.muli %x, %filter_k_repeated : vector<96xi8>
      ...
      vector.transfer_write %sum, %out[3 * %w] : vector<96xi8>
    }
    """
    for function in functions(module):
        nests = kernel_nests(function)
        found = next((match for nest in nests[:2] if (match := _match(nest, context.target)) is not None), None)
        if found is None:
            continue
        lb = LoopBuilder(Builder.before(function.body.terminator))
        outcome = found if isinstance(found, Declined) else _only_sweep(found, start_in_registers(nests, lb))
        context.remark("vectorize_narrow_depthwise", nests[-1].op, reason_of(outcome))
        if isinstance(found, _Depthwise) and isinstance(outcome, Sweep):
            function.attributes[SCHEDULE] = _Emitter(lb, found, outcome, context.target).emit()
            for nest in nests:
                nest.op.erase()
        erase_dead(function)


# Deciding.


@dataclass(frozen=True)
class _Depthwise:
    """`acc + image * weight`, where the weight follows the channel but not the width. Values are the body's."""

    nest: Nest
    acc: Value
    image: Value
    weight: Value
    width: int
    channel: int


def _match(nest: Nest, target: Target) -> _Depthwise | Declined | None:
    """None if the nest is nothing like a depthwise convolution. With one tap it has no reduction."""
    output, inputs = nest.outputs[0], list(nest.inputs)
    total = output.value.made_by("arith.addi", "arith.addf")
    if len(nest.outputs) != 1 or total is None or 1 not in output.access.strides:
        return None
    acc = output.accumulator or next((x for x in total.operands if x in inputs or x.owner not in nest.ops), None)
    fold = match_fold(output.value, acc, inputs)
    if acc is None or fold is None or len(fold.factors) != 2:
        return None
    channel = output.access.strides.index(1)
    channels = nest.sizes[channel]
    if channels not in output.access.strides:
        return None
    width = output.access.strides.index(channels)
    weight, image = sorted((inputs[f.position] for f in fold.factors), key=lambda x: nest.inputs[x].depends_on(width))
    read, weighed = nest.inputs[image], nest.inputs[weight]
    is_depthwise = read.depends_on(width) and read.depends_on(channel) and weighed.depends_on(channel)
    if not is_depthwise or weighed.depends_on(width) or acc in (image, weight):
        return None
    if channels * output.value.type.item_bytes >= target.vector_bytes:
        return Declined(f"its {channels} channels fill a vector")
    if any((x.strides[width], x.strides[channel]) != (channels, 1) for x in (read, nest.inputs.get(acc, read))):
        return Declined("an input's width and channels are not contiguous: it is strided, or stored in another order")
    return _Depthwise(nest, acc, image, weight, width, channel)


def _only_sweep(found: _Depthwise, nests: list[Nest]) -> Sweep | Declined:
    sweep, *others = into_sweeps(nests)
    if others or sweep.main is not found.nest:
        return Declined("the kernel does more than the convolution and elementwise ops on its result")
    if any(access.source is None or access.jumps for access in sweep.accesses):
        return Declined("the kernel uses a loop index, or an array that is stored in blocks")
    main, *epilogue = sweep.nests
    written = main.outputs[0].access
    if len(epilogue) == 1 and not epilogue[0].ops and _is_temporary(written):
        copy, *more = epilogue[0].outputs
        if not more and epilogue[0].inputs.get(copy.value) == written and copy.access.strides == written.strides:
            main.outputs[0] = replace(main.outputs[0], access=copy.access)
            return Sweep([main])
    return sweep


def _is_temporary(access: Access) -> bool:
    return access.source is not None and access.source.made_by("memref.alloc") is not None


# Doing.


class _Emitter:
    """A task is one chunk of one row of the output. It runs each row of the filter over that, then the epilogue."""

    def __init__(self, lb: LoopBuilder, found: _Depthwise, sweep: Sweep, target: Target) -> None:
        nest = found.nest
        self.lb, self.found, self.sweep, self.sizes = lb, found, sweep, nest.sizes
        self.channels, self.length = nest.sizes[found.channel], nest.sizes[found.width]
        steps = nest.inputs[found.image].strides
        sliding = [x for x in nest.reductions if steps[x] > 0 and steps[x] % self.channels == 0]
        self.tap = min(
            (x for x in sliding if nest.sizes[x] <= _MOST_UNROLLED_TAPS), key=steps.__getitem__, default=None
        )
        self.filter_rows = [loop for loop in nest.reductions if loop != self.tap]
        self.rows = [loop for loop in nest.parallel if loop not in (found.width, found.channel)]
        item_bytes = nest.outputs[0].value.type.item_bytes
        lanes = target.vector_bytes // item_bytes
        period = lanes // math.gcd(lanes, self.channels)
        self.tile = period * -(-_LEAST_REGISTERS * lanes // (period * self.channels))
        self.chunk = min(self.length, self.tile * max(1, _CHUNK_BYTES // (self.tile * self.channels * item_bytes)))
        self.is_threaded = task_count(nest.points * nest.cost / lanes) > 1
        self.temporaries: dict[Value | None, Value] = {}

    def emit(self) -> str:
        """Build the kernel, and return its schedule in words."""
        lb, chunks = self.lb, ceil_div(self.length, self.chunk)
        counts = [*(self.sizes[loop] for loop in self.rows), chunks]
        tasks = math.prod(counts)

        def task(number: Value) -> None:
            *indices, chunk = self._digits(number, counts)
            point = [*zip(self.rows, indices, strict=True), (self.found.width, lb.index({chunk: self.chunk}))]
            self._allocate_temporaries()
            lb.piece(chunk, self.length, self.chunk, functools.partial(self._chunk, point))

        if tasks == 1:
            self._allocate_temporaries()
            self._chunk([], self.length)
        else:
            lb.tasks(tasks, self.is_threaded, task)
        width = min(self.tile, self.length)
        split = f", {tasks} {'tasks' if self.is_threaded else 'blocks'} of {self.chunk}x{self.channels}" * (tasks > 1)
        return f"width and channels flattened, tile {width}x{self.channels}, {width * self.channels} lanes{split}"

    def _digits(self, number: Value, counts: Sequence[int]) -> list[Value]:
        digits = []
        for count in reversed(counts[1:]):
            digits.append(self.lb.value("arith.remui", [number, self.lb.constant(count)]))
            number = self.lb.value("arith.divui", [number, self.lb.constant(count)])
        return [number, *reversed(digits)]

    def _allocate_temporaries(self) -> None:
        for access in self.sweep.writes:
            if access.source is not None and _is_temporary(access):
                type_ = MemRefType([self.chunk * self.channels], access.source.type.element)
                self.temporaries[access.source] = self.lb.b.value("memref.alloca", [[], []], type_)

    def _at(self, access: Access, point: Point) -> Access:
        """The walk over the width and the channels, from a point."""
        if access.source in self.temporaries:
            return Access(self.temporaries[access.source], 0, (self.channels, 1))
        moves = tuple((index, access.strides[loop]) for loop, index in point if access.strides[loop])
        return access._replace(base=access.base + moves).over([self.found.width, self.found.channel])

    def _chunk(self, point: Point, length: int) -> None:
        """Whole tiles, then what is left as one short tile."""
        lb, whole = self.lb, length - length % self.tile
        for first, count in ((0, whole), (whole, length - whole)):
            if count:
                self._run([*point, (self.found.width, lb.constant(first))] if first else point, count)

    def _run(self, point: Point, count: int) -> None:
        lb, found, output = self.lb, self.found, self.found.nest.outputs[0]
        start = output.start
        if found.acc in found.nest.inputs:
            start = self._view(found.nest.inputs[found.acc], point, count)
        elif output.accumulator is None:
            start = found.acc
        self._convolve(point, count, start)
        counts = [self.sizes[loop] for loop in self.filter_rows]

        def other_row(number: Value) -> None:
            self._convolve([*point, *zip(self.filter_rows, self._digits(number, counts), strict=True)], count, None)

        if counts:
            lb.loop(lb.constant(1), lb.constant(math.prod(counts)), 1, other_row)
        for nest in self.sweep.nests[1:]:
            part = nest.remapped((count, self.channels), lambda access: self._at(access, point))
            self._vectorize(write(lb.b, part), None)

    def _view(self, access: Access, point: Point, count: int, step: int | None = None) -> Value:
        """`count` rows of channels. They follow the width, or else lie `step` apart."""
        b, moved = self.lb.b, self._at(access, point)
        assert moved.source is not None
        offset = index_value(b, moved.base, moved.offset) if moved.base else moved.offset
        strides = moved.strides if step is None else (step, moved.strides[1])
        return memref.reinterpret_cast(b, moved.source, offset, [count, self.channels], strides)

    def _convolve(self, point: Point, count: int, start: Value | None) -> None:
        """One row of the filter, as a 1-D convolution on views of its own."""
        found, nest, tap = self.found, self.found.nest, self.tap
        image, weight = nest.inputs[found.image], nest.inputs[found.weight]
        taps, dilation = (1, 1) if tap is None else (self.sizes[tap], image.strides[tap] // self.channels)
        inputs = [
            self._view(image, point, count + (taps - 1) * dilation),
            self._view(weight, point, taps, self.channels if tap is None else weight.strides[tap]),
        ]
        w, c, k = dim(0), dim(1), dim(2)
        maps = [AffineMap(3, results) for results in ((w + k * dilation, c), (k, c), (w, c))]

        def body(b: Builder, *arguments: Value) -> list[Value]:
            return clone_body(b, nest, dict(zip((found.image, found.weight, found.acc), arguments, strict=True)))

        output, iterators = self._view(nest.outputs[0].access, point, count), ["parallel", "parallel", "reduction"]
        self._vectorize(linalg.generic(self.lb.b, inputs, [output], maps, iterators, body), start)

    def _vectorize(self, op: Operation, start: Value | None) -> None:
        """With a `start`, the output is not read. An epilogue that cannot be vectorised is left to become loops."""
        whole = op.operands[-1]
        tiled = tile(op, [self.tile] if linalg.loop_sizes(op)[0] > self.tile else [])
        assert not isinstance(tiled, Declined) and tiled.op.parent is not None
        output, block = tiled.op.operands[-1], tiled.op.parent
        before = set(block)
        vectorize(tiled.op, flatten_depthwise=True)
        for made in (each for each in block if each not in before):
            if made.name == "vector.extract_strided_slice":
                _read_slice_alone(made)
            elif start is not None and made.name == "vector.transfer_read" and made.operands[0] is output:
                _read_start(made, whole, start)
        for loop in tiled.loops:
            _hoist_invariants(loop)


def _read_start(read: Operation, output: Value, start: Value) -> None:
    """Make a read of the output, or of a tile of it, take a scalar or the same place in another memref."""
    b, part = Builder.before(read), read.operands[0]
    if not is_array(start):
        read.replace([vector.broadcast(b, start, read.result.type)])
    else:
        read.set_operand(
            0, start if part is output or part.owner is None else b.clone(part.owner, {output: start}).result
        )


def _read_slice_alone(op: Operation) -> None:
    """Each tap loads its own window: an unaligned load is cheaper than shuffles across registers."""
    if whole := op.operands[0].made_by("vector.transfer_read"):
        b = Builder.before(whole)
        indices = [index_value(b, [(i, 1)], n) for i, n in zip(whole.group("indices"), op["offsets"], strict=True)]
        op.replace([transfer_read(b, whole.operands[0], indices, op.result.type)])


def _hoist_invariants(loop: Operation) -> None:
    """The filter is read and repeated once. No tile writes it, as a kernel's output overlaps no other input."""
    assert loop.parent is not None
    for op in loop.body:
        if (op.is_pure or op.name == "vector.transfer_read") and all(x.home is not loop.body for x in op.operands):
            loop.parent.insert(op.detach(), loop)
