"""A structured op seen as a loop nest over flat storage. The optimiser reads ops into this form and writes them back.

    %t = tensor.expand_shape %x ... : tensor<4x6xf32> into tensor<4x2x3xf32>
    linalg.generic {indexing_maps = [(i, j, k) -> (j, i, k), ...]} ins(%t) ...

reads as a nest of the sizes (2, 4, 3) whose input is `%x` with the strides (3, 6, 1).
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from stepwell.dialects import linalg
from stepwell.dialects.tensor import mixed
from stepwell.ir import AffineMap, Builder, Dense, MemRefType, Operation, TensorType, Type, Value, constant_of
from stepwell.ir.types import row_major
from stepwell.nests.access import Access, Jump, Split, decompose, from_map
from stepwell.sizes import Undecided, likely, surely

RESHAPES = ("tensor.collapse_shape", "tensor.expand_shape", "tensor.cast")
MAKES_BUFFER = ("memref.alloc", "memref.alloca", "memref.get_global")
_ARRAYS = (TensorType, MemRefType)
_MEMREF_VIEWS = ("memref.subview", "memref.cast", "memref.collapse_shape", "memref.expand_shape")
_ARITHMETIC_COSTS = {"arith.divf": 6, "arith.remf": 60, "arith.maximumf": 3, "arith.minimumf": 3, "math.sqrt": 6}
_FREE = (
    "stepwell.size",
    "arith.constant",
    "complex.constant",
    "complex.re",
    "complex.im",
    "complex.create",
    "arith.bitcast",
)
_CHEAP_MATH = ("absf", "absi", "fma", "floor", "ceil", "trunc", "roundeven", "copysign")


@dataclass(frozen=True)
class Output:
    access: Access
    value: Value
    """What the body yields for it."""
    accumulator: Value | None = None
    """In a reduction, what the body reads of it."""
    start: Value | None = None
    """What a reduction starts from: a scalar or a tensor or, if None, what the memref holds."""


@dataclass(eq=False)
class Nest:
    """No loop of a known size has fewer than two iterations.

    A reduction is a loop along which the outputs stand still.
    """

    op: Operation
    sizes: tuple[int, ...]
    inputs: dict[Value, Access]
    """What each value that the body starts from is."""
    ops: list[Operation]
    outputs: list[Output]

    @property
    def points(self) -> int:
        return math.prod(self.sizes)

    @property
    def work(self) -> int:
        """The number of points for likely sizes."""
        return likely(self.points)

    @property
    def parallel(self) -> list[int]:
        written = self.outputs[0].access
        return list(_loops(written.strides, written.jumps)[0])

    @property
    def reductions(self) -> list[int]:
        written = self.outputs[0].access
        return list(_loops(written.strides, written.jumps)[1])

    @property
    def stored_order(self) -> list[int]:
        """The parallel loops in the order of the first output's axes, outermost first."""
        return sorted(self.parallel, key=lambda loop: -likely(self.outputs[0].access.strides[loop]))

    @property
    def has_jumps(self) -> bool:
        return any(access.jumps for access in self.accesses)

    @property
    def reads(self) -> list[Access]:
        """The inputs that are elements of arrays."""
        return [access for access in self.inputs.values() if access.source and isinstance(access.source.type, _ARRAYS)]

    @property
    def accesses(self) -> list[Access]:
        return [*self.inputs.values(), *(output.access for output in self.outputs)]

    @property
    def cost(self) -> int:
        """About how many instructions the body takes."""
        return sum(map(op_cost, self.ops))

    @property
    def is_contraction(self) -> bool:
        """Whether it reduces over two arrays, and one is used again along a parallel loop that the other follows."""
        reductions, parallel = self.reductions, self.parallel
        reads = [access for access in self.reads if any(map(access.depends_on, reductions))]
        return any(a.depends_on(loop) and not b.depends_on(loop) for loop in parallel for a in reads for b in reads)

    def captures(self) -> list[Value]:
        """The values from outside that the body uses."""
        known = {
            *self.inputs,
            *(output.accumulator for output in self.outputs),
            *(r for op in self.ops for r in op.results),
        }
        used = [value for op in self.ops for value in (*op.operands, *(op.captures() if op.regions else ()))]
        return list({value: None for value in (*used, *(o.value for o in self.outputs)) if value not in known})

    def remapped(self, sizes: Sequence[int], change: Callable[[Access], Access]) -> Nest:
        """The same body with other loops."""
        inputs = {value: change(access) for value, access in self.inputs.items()}
        outputs = [Output(change(x.access), x.value, x.accumulator, x.start) for x in self.outputs]
        return Nest(self.op, tuple(sizes), inputs, self.ops, outputs)

    def over(self, loops: Sequence[int]) -> Nest:
        """The same body with only these loops, in their order, less those of one iteration."""
        kept = [loop for loop in loops if self.sizes[loop] != 1]
        return self.remapped([self.sizes[loop] for loop in kept], lambda access: access.over(kept))

    def split(self, loop: int, inner: int) -> Nest:
        sizes = (*self.sizes[:loop], self.sizes[loop] // inner, inner, *self.sizes[loop + 1 :])
        return self.remapped(sizes, lambda access: access.split(loop, inner))


@functools.lru_cache(maxsize=4096)
def _loops(strides: tuple[int, ...], jumps: tuple[Jump, ...]) -> tuple[list[int], list[int]]:
    """The loops that an access moves with, and the others."""
    loops, moves = range(len(strides)), Access(None, 0, strides, jumps).depends_on
    return [loop for loop in loops if moves(loop)], [loop for loop in loops if not moves(loop)]


def is_array(value: Value) -> bool:
    return isinstance(value.type, _ARRAYS)


@functools.cache
def _cost_by_name(name: str) -> int:
    if name in _FREE:
        return 0
    if name.startswith(("arith.div", "arith.rem")) and name not in _ARITHMETIC_COSTS:
        return 40
    if name.startswith("math.") and name[5:] not in _CHEAP_MATH:
        return _ARITHMETIC_COSTS.get(name, 20)
    return 8 if name in ("tensor.extract", "memref.load") else _ARITHMETIC_COSTS.get(name, 1)


def op_cost(op: Operation) -> int:
    return 40 if op.regions else len(op.operands) if op.name == "stepwell.dot" else _cost_by_name(op.name)


def is_static_view(op: Operation) -> bool:
    """Whether the op only reshapes or slices a tensor, by sizes and offsets that are all known."""
    if op.name not in RESHAPES and op.name != "tensor.extract_slice":
        return False
    return len(op.operands) == 1 and op.operands[0].type.is_static and op.result.type.is_static


def underlying(value: Value) -> Value:
    """The tensor that `value` is a static view of."""
    while value.owner is not None and is_static_view(value.owner):
        value = value.owner.operands[0]
    return value


def look_through_views(access: Access, sizes: Sequence[int]) -> Access:
    """The same elements, found in the tensor that the source is a view of."""
    while access.source is not None and (op := access.source.owner) is not None and is_static_view(op):
        source = op.operands[0]
        if op.name in RESHAPES:
            access = access.on(source)
            continue
        indices = decompose(access, sizes, op["static_sizes"], row_major(op["static_sizes"]))
        if not isinstance(indices, list):
            break
        dense = row_major(source.shape)
        offset = sum(start * stride for start, stride in zip(op["static_offsets"], dense, strict=True))
        strides = tuple(step * stride for step, stride in zip(op["static_strides"], dense, strict=True))
        access = Access(source, offset, strides).at(indices, len(sizes))
    return access


def memref_root(memref: Value) -> Value:
    while (op := memref.made_by("memref.reinterpret_cast", *_MEMREF_VIEWS)) is not None:
        memref = op.operands[0]
    return memref


def _locate(access: Access) -> Access | None:
    """The same elements, found in the dense memref that the source is a view of."""
    offset, base, memref = access.offset, [], access.source
    assert memref is not None
    while isinstance(memref.type, MemRefType) and memref.type.offset is None:
        op = memref.made_by("memref.reinterpret_cast", *_MEMREF_VIEWS)
        if op is None or not isinstance(source := op.operands[0].type, MemRefType) or None in source.strides:
            return None
        is_absolute = op.name == "memref.reinterpret_cast"
        if is_absolute or op.name == "memref.subview":
            for start, stride in zip(mixed(op, "offsets"), (1,) if is_absolute else source.strides, strict=True):
                if isinstance(start, Value):
                    base.append((start, stride or 0))
                else:
                    offset += start * (stride or 0)
        memref = memref_root(memref) if is_absolute else op.operands[0]
    root = memref_root(memref)
    assert isinstance(memref.type, MemRefType) and isinstance(root.type, MemRefType)
    if root.type.has_layout or not root.type.is_static:
        return None
    return access._replace(source=root, offset=offset + (memref.type.offset or 0), base=tuple(base))


@functools.lru_cache(maxsize=4096)
def _walks(
    maps: tuple[AffineMap, ...], types: tuple[Type, ...], sizes: tuple[int, ...]
) -> tuple[list[int], list[Access | None]]:
    """The loops that have more than one iteration, and how they walk each operand."""
    kept, walks = [loop for loop, size in enumerate(sizes) if size != 1], []
    for map_, type_ in zip(maps, types, strict=True):
        strides = type_.strides if isinstance(type_, MemRefType) else row_major(type_.shape)
        walk = None if None in strides else from_map(map_, strides)
        walks.append(walk and walk.over(kept))
    return kept, walks


def _resolve(walk: Access, operand: Value, sizes: Sequence[int]) -> Access | None:
    if isinstance(operand.type, MemRefType):
        return _locate(walk.on(operand))
    return look_through_views(walk.on(operand), sizes)


@functools.lru_cache(maxsize=4096)
def _is_one_to_one(access: Access, sizes: tuple[int, ...]) -> bool:
    reach = 0
    pairs = [(stride, size) for stride, size in zip(access.strides, sizes, strict=True) if stride]
    for stride, size in sorted(pairs, key=lambda pair: (likely(pair[0]), likely(pair[1]))):
        if not surely(stride, reach + 1):
            return False
        reach += stride * (size - 1)
    return not access.jumps


def scalar_of(tensor: Value) -> Value | None:
    """The scalar that fills a tensor, if a fill or a splat constant made it."""
    owner = underlying(tensor).owner
    if owner is None:
        return None
    if isinstance(dense := constant_of(owner.results[0]), Dense) and dense.is_splat:
        return Builder.before(owner).constant(dense.data.item(), dense.type.element)
    scalar = linalg.fill_value(owner) if linalg.is_structured(owner) else None
    if scalar is not None and scalar.owner is not None and scalar.owner.parent_op is owner:
        return Builder.before(owner).clone(scalar.owner).result
    return scalar


def read(op: Operation) -> Nest | None:
    """The nest of a structured op, or None if it has no such form. The nest shares the op's body."""
    if not linalg.is_structured(op) or not all(operand.type.is_static for operand in op.operands):
        return None
    all_sizes = linalg.loop_sizes(op)
    *ops, terminator = op.body.ops
    nested = [each for inner in ops if inner.regions for each in inner.walk()]
    if 0 in all_sizes or not terminator.operands or any(each.name.startswith("linalg.") for each in nested):
        return None
    # A nest on tensors may be moved, so it must not load from memory that a store could change.
    if not all(inner.is_pure or (inner.name == "memref.load" and not op.results) for inner in ops):
        return None
    kept, walks = _walks(linalg.indexing_maps(op), tuple([operand.type for operand in op.operands]), all_sizes)
    sizes = tuple([all_sizes[loop] for loop in kept])
    if op.results and min(map(likely, sizes), default=2) < 2:  # The order of axes is found from their likely strides.
        raise Undecided(f"whether a loop of {min(sizes, key=likely)} has two iterations")
    nest = Nest(op, sizes, {}, [inner for inner in ops if inner.name != "linalg.index"], [])
    for inner in ops:
        if inner.name == "linalg.index":
            nest.inputs[inner.result] = Access(None, 0, tuple(int(loop == inner["dim"]) for loop in kept))
    first_output = len(op.operands) - len(terminator.operands)
    for position, argument in enumerate(linalg.body_arguments(op)):
        is_read = argument is not None and bool(argument.uses)
        if position < first_output and not is_read:
            continue
        walk = walks[position]
        if walk is None or argument is None or (access := _resolve(walk, op.operands[position], sizes)) is None:
            return None
        if position < first_output:
            nest.inputs[argument] = access
            continue
        written, start = access, None
        if op.results:
            result = op.results[position - first_output]
            written = walk.on(result)
            if math.prod(size for loop, size in enumerate(sizes) if written.depends_on(loop)) != result.type.size:
                return None
        if not _is_one_to_one(walk, sizes):
            return None
        if all(written.strides):
            nest.inputs.update({argument: access} if is_read else {})
            nest.outputs.append(Output(written, terminator.operands[position - first_output]))
            continue
        if op.results:
            start = scalar_of(op.operands[position]) or op.operands[position]
        nest.outputs.append(Output(written, terminator.operands[position - first_output], argument, start))
    patterns = {tuple(map(bool, output.access.strides)) for output in nest.outputs}
    return nest if len(patterns) == 1 else None


def producer_indices(
    producer: Nest, number: int, access: Access, sizes: tuple[int, ...]
) -> list[Access] | Split | None:
    """The iteration of the producer that wrote each element that `access` reads."""
    written = producer.outputs[number].access
    if access.base != written.base:
        return None
    shape = [size if stride else 1 for size, stride in zip(producer.sizes, written.strides, strict=True)]
    return decompose(access._replace(offset=access.offset - written.offset), sizes, shape, written.strides)
