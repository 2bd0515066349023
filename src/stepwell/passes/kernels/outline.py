"""Moves each kernel into a function of its own. Identical kernels become one function."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Hashable

import numpy as np

from stepwell.builders.globals import Globals
from stepwell.builders.indices import index_value
from stepwell.dialects import linalg, memref
from stepwell.dialects.fourier import roots
from stepwell.dialects.func import functions, new_function, set_signature
from stepwell.dialects.stepwell import KERNEL, WEIGHTS, WORK, dissolve
from stepwell.ir import (
    UNIT,
    Block,
    Builder,
    Context,
    Dense,
    MemRefType,
    Operation,
    SymbolRef,
    TensorType,
    Type,
    Value,
    constant_of,
    erase_dead,
    register_pass,
)
from stepwell.ir.attributes import attribute_key
from stepwell.ir.types import ComplexType, index, row_major
from stepwell.nests.access import Access
from stepwell.nests.fingerprint import fingerprint
from stepwell.nests.nest import MAKES_BUFFER, Nest, is_array, memref_root, op_cost, read
from stepwell.nests.write import write
from stepwell.sizes import likely


def _identity(root: Value) -> Hashable | None:
    """Memrefs of different identities never overlap, unless both are only read. None if we cannot tell."""
    if root.owner is None:
        holder = root.home.parent_op
        is_parameter = holder is not None and holder.name == "func.func" and root.home is holder.body
        return root if is_parameter else None
    if root.owner.name == "stepwell.words":
        return _identity(memref_root(root.owner.operands[0]))
    if root.owner.name == "memref.get_global":
        return str(root.owner["name"])
    return root if root.owner.name in (*MAKES_BUFFER, "stepwell.choose") else None


def _independent(op: Operation) -> Nest | None:
    """The op's nest, if its iterations may run in any order: none reads an element that another writes."""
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


def _is_private(root: Value, ops: set[Operation]) -> bool:
    """Whether only these ops use an allocation, and it is made anew each time that they run."""
    first = next(iter(ops))
    place = first.parent_op if first.parent_op and first.parent_op.name == KERNEL else first
    pending = [root]
    while pending:
        for user in pending.pop().uses:
            if user.name == "memref.reinterpret_cast":
                pending.append(user.result)
            elif user not in ops:
                return False
    return root.made_by("memref.alloc") is not None and place.parent is root.home


def _kind(nests: list[Nest], main: Nest) -> str:
    """A word for the function's name."""
    reductions = [nest for nest in nests if nest.reductions]
    if any(nest.is_contraction for nest in reductions):
        return "contraction" if len(reductions) == 1 else "contraction_rows"
    if reductions:
        return "reduction" if nests[-1].work < main.work or len(nests) < 3 else "rows"
    return "elementwise" if main.cost else "copy" if main.reads else "fill"


def _work(nests: list[Nest], arguments: Collection[Value]) -> tuple[int, int]:
    """The arithmetic operations, and the bytes of the arguments that are read or written."""
    touched: dict[Value, int] = {}
    for nest in nests:
        for access in nest.accesses:
            if (source := access.source) is not None and source in arguments and is_array(source):
                more = access.footprint(nest.sizes) * source.type.item_bytes
                touched[source] = min(touched.get(source, 0) + more, likely(source.type.nbytes))
    return sum(nest.work * sum(map(_arithmetic, nest.ops)) for nest in nests), sum(touched.values())


def _arithmetic(op: Operation) -> int:
    if op.name == "stepwell.dot":
        return len(op.operands) * 32 // int(op["bits"])
    if op.name == "stepwell.dot_bf16":
        return 3
    is_cast = len(op.operands) == 1 and op.results[0].type is not op.operands[0].type
    return int(op_cost(op) > 0 and not is_cast and all(result.type is not index for result in op.results))


def _with_offsets_outside(b: Builder, nests: list[Nest]) -> list[Nest]:
    """The nests with the offset into each array as a value, so that kernels that differ only in offsets merge."""
    anchors: dict[tuple[Value, tuple[tuple[Value, int], ...]], int] = {}
    for access in (access for nest in nests for access in nest.accesses):
        if access.source is not None and is_array(access.source):
            place = access.source, access.base
            anchors[place] = min(access.offset, anchors.get(place, access.offset), key=likely)
    offsets = {place: index_value(b, place[1], anchor) for place, anchor in anchors.items() if anchor or place[1]}

    def anchored(access: Access) -> Access:
        if access.source is None or (place := (access.source, access.base)) not in offsets:
            return access
        return access._replace(offset=access.offset - anchors[place], base=((offsets[place], 1),))

    return [nest.remapped(nest.sizes, anchored) for nest in nests] if offsets else nests


class _Outliner:
    def __init__(self, module: Operation) -> None:
        self.globals = Globals(module)
        self.names: dict[Hashable, str] = {}
        self.parameters: dict[Hashable, list[Type]] = {}
        self.numbers = itertools.count()

    def _define(self, caller: Operation, kind: str, body: Block, work: tuple[int, int], main: Operation) -> Operation:
        name = next(name for number in self.numbers if (name := f"{kind}_{number}") not in self.globals.symbols)
        Builder(body, None, main.location).op("func.return")
        function = new_function(Builder.before(caller), name, body, sym_visibility="private")
        function.attributes |= {KERNEL: UNIT, WORK: tuple(min(amount, 2**62) for amount in work)}
        function.location = main.location
        return function

    def outline(self, caller: Operation, b: Builder, nests: list[Nest]) -> None:
        """Call a function that runs the nests. It makes its own constants and temporaries, and is passed the rest."""
        ops, main = {nest.op for nest in nests}, max(nests, key=lambda nest: nest.work * (1 + nest.cost))
        written = {output.access.source for nest in nests[:-1] for output in nest.outputs}
        moving = {access.source for nest in nests for access in nest.reads if access.base}
        nests = _with_offsets_outside(b, nests)
        offsets = {value for nest in nests for access in nest.accesses for value, _ in access.base}
        own: dict[Value, Operation] = {}
        walked = {
            access.source for nest in nests for access in nest.accesses if access.source and is_array(access.source)
        }
        walked.difference_update(*(nest.captures() for nest in nests))  # Only the size of these matters, not the shape.

        def is_weights(value: Value) -> bool:
            choice = value.made_by("stepwell.choose")
            return value not in moving and self.globals.contents(choice.operands[1] if choice else value) is not None

        def describe(value: Value) -> Hashable:
            is_constant = constant_of(value) is not None and value not in offsets
            if value.owner and (is_constant or (value in written and _is_private(value, ops))):
                own[value] = value.owner
                return value.type, value.owner.name, attribute_key(value.owner.attributes)
            if value in walked and not is_weights(value):
                return value.type.element, value.type.size
            return value.type, is_weights(value)

        key, outside = fingerprint(nests, describe)
        operands = [value for value in outside if value not in own]
        if key not in self.names:
            body = Block(value.type for value in operands)
            inner, mapping = Builder(body, None, main.op.location), dict(zip(operands, body.arguments, strict=True))
            for op in own.values():
                inner.clone(op, mapping)
            for nest in nests:
                inner.location = nest.op.location
                write(inner, nest.remapped(nest.sizes, lambda access: access.substituted(mapping)), mapping)
            function = self._define(caller, _kind(nests, main), body, _work(nests, operands), main.op)
            set_signature(function, arg_attrs=[{WEIGHTS: UNIT} if is_weights(value) else {} for value in operands])
            self.names[key], self.parameters[key] = function["sym_name"], [value.type for value in operands]
        b.location = main.op.location
        operands = [
            x if x.type is type_ else memref.reinterpret_cast(b, x, 0, type_.shape, row_major(type_.shape))
            for x, type_ in zip(operands, self.parameters[key], strict=True)
        ]
        b.op("func.call", operands, (), callee=SymbolRef(self.names[key]))
        for op in ops:
            op.erase()

    def outline_fft(self, caller: Operation, op: Operation) -> None:
        """The function's last argument is a table of the roots of unity, as pairs of floats."""
        b, source = Builder.before(op), op.operands[0].type
        assert isinstance(source.element, ComplexType)
        length = source.shape[op["axis"]]
        pairs = roots(np.arange(length), length, 1 if op["inverse"] else -1).view(np.float64)
        operands = [*op.operands, self.globals.constant(b, Dense(TensorType(pairs.shape, source.element.part), pairs))]
        if (key := (source, attribute_key(op.attributes))) not in self.names:
            body = Block(value.type for value in operands)
            Builder(body).clone(op, dict(zip(operands, body.arguments, strict=True)))
            work = round(5 * likely(source.size) * math.log2(length)), 2 * likely(source.nbytes)  # As is customary.
            self.names[key] = self._define(caller, "fft", body, work, op)["sym_name"]
        b.op("func.call", operands, (), callee=SymbolRef(self.names[key]))
        op.erase()


@register_pass("outline-kernels")
def outline_kernels(module: Operation, context: Context) -> None:
    """Replace each kernel on memrefs with a call. Kernels that are alike share one function.

    stepwell.kernel { fill %t; matmul %x, %w, %t; generic %t, %y }    ->    call @contraction_0(%x, %w, %y)

    A Linalg op that is in no kernel is one by itself.
    """
    outliner = _Outliner(module)
    for function in functions(module):
        if KERNEL in function.attributes:
            continue
        for op in function.walk():
            if op.parent is None or op.results or any(map(linalg.is_structured, op.ancestors())):
                continue
            if op.name == "stepwell.fft":
                outliner.outline_fft(function, op)
            elif op.name == KERNEL or linalg.is_structured(op):
                ops = op.body.ops[:-1] if op.name == KERNEL else [op]
                nests = [nest for each in ops if not each.results and (nest := _independent(each))]
                if nests and len(nests) == len(ops):
                    outliner.outline(function, Builder.before(op), nests)
                if op.name == KERNEL:
                    dissolve(op)
        erase_dead(function)
