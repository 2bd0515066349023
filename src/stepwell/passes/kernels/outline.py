"""Moves each kernel into a function of its own. Identical kernels become one function."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Iterator

from stepwell.builders.indices import index_value
from stepwell.dialects import linalg
from stepwell.dialects.func import functions, new_function
from stepwell.dialects.stepwell import KERNEL, WORK
from stepwell.ir import (
    Block,
    Builder,
    Context,
    MemRefType,
    Operation,
    SymbolRef,
    Value,
    constant_of,
    erase_dead,
    register_pass,
    symbols,
)
from stepwell.ir.attributes import attribute_key
from stepwell.ir.types import index
from stepwell.nests.access import Access
from stepwell.nests.nest import Nest, is_array, memref_root, op_cost, read
from stepwell.nests.write import write

_DISTINCT = ("memref.alloc", "memref.alloca", "memref.get_global")


def _identity(root: Value) -> Hashable | None:
    """Memrefs of different identities never overlap, unless both are only read. None if we cannot tell."""
    if root.owner is None:
        holder = root.home.parent_op
        is_parameter = holder is not None and holder.name == "func.func" and root.home is holder.body
        return root if is_parameter else None
    if root.owner.name == "memref.get_global":
        return str(root.owner["name"])
    return root if root.owner.name in _DISTINCT else None


def _independent(op: Operation) -> Nest | None:
    """The op's nest, if its iterations may run in any order: it reads an element that it writes only as it does so."""
    nest = read(op)
    if nest is None:
        return None
    loaded = [Access(memref_root(x), -1, ()) for x in nest.captures() if isinstance(x.type, MemRefType)]
    writes = [output.access for output in nest.outputs]
    accesses = [*nest.reads, *loaded, *writes]
    identities = [_identity(access.source) for access in accesses if access.source]
    for position, written in enumerate(writes, len(accesses) - len(writes)):
        for other, (access, identity) in enumerate(zip(accesses, identities, strict=True)):
            is_same_element = access == written and other < len(nest.reads) and not nest.reductions
            if other != position and identity in (None, identities[position]) and not is_same_element:
                return None
    return None if None in identities else nest


def _runs(block: Block) -> Iterator[list[Nest]]:
    """The ops of each kernel. Only views and allocations may stand between them."""
    run: list[Nest] = []
    for op in block:
        nest = _independent(op) if linalg.is_structured(op) and not op.results else None
        if nest is None and not op.regions and (op.is_pure or op.name in _DISTINCT):
            continue
        if run and (nest is None or op.attributes.get(KERNEL, -1) != run[0].op.attributes.get(KERNEL, -2)):
            yield run
            run = []
        if nest is not None:
            run.append(nest)


def _is_private(root: Value, ops: set[Operation]) -> bool:
    """Whether only these ops use an allocation, and it is made anew each time that they run."""
    pending = [root]
    while pending:
        for user in pending.pop().uses:
            if user.name == "memref.reinterpret_cast":
                pending.append(user.result)
            elif user not in ops:
                return False
    return root.made_by("memref.alloc") is not None and all(op.parent is root.home for op in ops)


class _Kernel:
    """A run of nests, with everything from outside turned into a parameter."""

    def __init__(self, nests: list[Nest]) -> None:
        self.nests, self.b = nests, Builder.before(nests[-1].op)
        self.body = Block()
        self.operands: list[Value] = []
        self.inner: dict[Value, Value] = {}
        self.setup: list[Operation] = []
        """The constants and temporaries that the kernel makes for itself."""
        ops, anchors = {nest.op for nest in nests}, dict[Hashable, int]()
        arrays = [access for nest in nests for access in nest.accesses if access.source and is_array(access.source)]
        for access in arrays:
            place = access.source, access.base
            anchors[place] = min(access.offset, anchors.get(place, access.offset))
        written = {output.access.source for nest in nests[:-1] for output in nest.outputs}
        for value in dict.fromkeys(x for nest in nests for x in (*(a.source for a in nest.accesses), *nest.captures())):
            if value is None:
                continue
            if value.owner and (constant_of(value) is not None or (value in written and _is_private(value, ops))):
                self.setup.append(value.owner.clone(self.inner))
            else:
                self.inner[value] = self._parameter(value)
        # Offsets are parameters, so that kernels that differ only in them are merged.
        self.offsets = {
            key: (anchors[key], self._parameter(index_value(self.b, access.base, anchors[key])))
            for key, access in {(access.source, access.base): access for access in arrays}.items()
            if access.base or anchors[key]
        }
        self.local = [nest.remapped(nest.sizes, self._localize) for nest in nests]

    def _parameter(self, value: Value) -> Value:
        self.operands.append(value)
        return self.body.add_argument(value.type)

    def _localize(self, access: Access) -> Access:
        if access.source is None:
            return access
        anchor, offset = self.offsets.get((access.source, access.base), (0, None))
        base = ((offset, 1),) if offset else ()
        return access._replace(source=self.inner[access.source], offset=access.offset - anchor, base=base)

    def key(self) -> Hashable:
        numbers: dict[Value | None, int] = {}

        def number(value: Value | None) -> int:
            return numbers.setdefault(self.inner.get(value, value) if value else None, len(numbers))

        def op_key(op: Operation) -> Hashable:
            results = tuple((number(result), result.type) for result in op.results)
            if op.regions:
                return op
            return op.name, attribute_key(op.attributes), tuple(map(number, op.operands)), results

        def access_key(x: Access) -> Hashable:
            return number(x.source), x.offset, x.strides, x.jumps, tuple(number(value) for value, _ in x.base)

        parts: list[Hashable] = [(number(argument), argument.type) for argument in self.body.arguments]
        parts += map(op_key, self.setup)
        for nest in self.local:
            parts += [nest.sizes, *((number(value), access_key(access)) for value, access in nest.inputs.items())]
            parts += [*(number(output.accumulator) for output in nest.outputs), *map(op_key, nest.ops)]
            parts += [(access_key(output.access), number(output.value)) for output in nest.outputs]
        return tuple(parts)

    @property
    def main(self) -> Nest:
        return max(self.nests, key=lambda nest: nest.points * (1 + nest.cost))

    @property
    def kind(self) -> str:
        reductions = [nest for nest in self.nests if nest.reductions]
        if any(nest.is_contraction for nest in reductions):
            return "contraction" if len(reductions) == 1 else "contraction_rows"
        if reductions:
            return "reduction" if self.nests[-1].points < self.main.points or len(self.nests) < 3 else "rows"
        return "elementwise" if self.main.cost else "copy" if self.main.reads else "fill"

    def define(self, b: Builder, name: str) -> None:
        inner = Builder(self.body, None, self.main.op.location)
        for op in self.setup:
            inner.insert(op)
        touched: dict[Value, int] = {}
        for nest in self.local:
            inner.location = nest.op.location
            write(inner, nest, self.inner)
            for access in nest.accesses:
                if (source := access.source) is not None and source.owner is None and is_array(source):
                    read_bytes = access.footprint(nest.sizes) * source.type.item_bytes
                    touched[source] = min(touched.get(source, 0) + read_bytes, source.type.nbytes)
        inner.op("func.return")
        flops = sum(nest.points * sum(map(_arithmetic, nest.ops)) for nest in self.nests)
        _define(b, name, self.body, self.kind, (flops, sum(touched.values())), self.main.op)


def _arithmetic(op: Operation) -> int:
    if op.name == "stepwell.dot":
        return len(op.operands) * 32 // int(op["bits"])
    is_cast = len(op.operands) == 1 and op.results[0].type is not op.operands[0].type
    return int(op_cost(op) > 0 and not is_cast and all(result.type is not index for result in op.results))


def _define_fft(b: Builder, name: str, op: Operation) -> None:
    source, body = op.operands[0].type, Block([operand.type for operand in op.operands])
    inner = Builder(body, None, op.location)
    inner.clone(op, dict(zip(op.operands, body.arguments, strict=True)))
    inner.op("func.return")
    flops = round(5 * source.size * math.log2(source.shape[op["axis"]]))  # The customary count.
    _define(b, name, body, "fft", (flops, 2 * source.nbytes), op)


def _define(b: Builder, name: str, body: Block, kind: str, work: tuple[int, int], main: Operation) -> None:
    function = new_function(b, name, body, sym_visibility="private")
    function.attributes |= {KERNEL: kind, WORK: tuple(min(amount, 2**62) for amount in work)}
    function.location = main.location


@register_pass("outline-kernels")
def outline_kernels(module: Operation, context: Context) -> None:
    """Replace each kernel's ops with a call. Thirty identical layers make one set of functions.

    fill %t; matmul %x, %w, %t; generic %t, %y    ->    call @contraction_0(%x, %w, %y)
    """
    known: dict[Hashable, str] = {}
    taken, numbers = symbols(module), itertools.count()

    def new_name(kind: str) -> str:
        return next(name for n in numbers if (name := f"{kind}_{n}") not in taken)

    for function in functions(module):
        if KERNEL in function.attributes:
            continue
        for op in function.walk():
            if op.parent is None or linalg.is_structured(op):
                continue
            for nests in [run for region in op.regions for block in region.blocks for run in _runs(block)]:
                kernel = _Kernel(nests)
                if (key := kernel.key()) not in known:
                    known[key] = new_name(kernel.kind)
                    kernel.define(Builder.before(function), known[key])
                kernel.b.location = kernel.main.op.location
                kernel.b.op("func.call", kernel.operands, (), callee=SymbolRef(known[key]))
                for nest in nests:
                    nest.op.erase()
        for op in (op for op in function.walk("stepwell.fft") if not op.results):
            if (key := (op.operands[0].type, attribute_key(op.attributes))) not in known:
                known[key] = new_name("fft")
                _define_fft(Builder.before(function), known[key], op)
            Builder.before(op).op("func.call", op.operands, (), callee=SymbolRef(known[key]))
            op.erase()
        erase_dead(function)
