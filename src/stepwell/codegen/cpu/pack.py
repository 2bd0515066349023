"""The pass `pack-operands`: gives each kernel the packed and widened arrays that its schedule asks for."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Mapping

import numpy as np

from stepwell.builders.globals import Globals
from stepwell.codegen.cpu.sweeps.kernel import Kernel, kernel_nests
from stepwell.codegen.cpu.sweeps.panels import Packed, Widened, pack, widen
from stepwell.dialects.func import argument_attributes, functions, set_signature
from stepwell.dialects.stepwell import SCHEDULE, WEIGHTS
from stepwell.ir import UNIT, Builder, Context, Dense, Operation, TensorType, Value, erase_dead, register_pass, splat_of
from stepwell.ir.types import row_major
from stepwell.nests.access import Access
from stepwell.nests.constants import elements
from stepwell.nests.nest import Nest, Output
from stepwell.nests.write import write
from stepwell.sizes import symbols_in


def _in_panels(dense: Dense, walk: Access, packed: Packed) -> Dense:
    """Unless the last panel must be padded, the result is a view: the one copy is made when the module is loaded."""
    sizes = packed.sizes
    array = np.broadcast_to(elements(dense.array, walk, sizes), sizes)
    if spare := -sizes[-1] % packed.width:
        array = np.concatenate([array, np.zeros((*sizes[:-1], spare), array.dtype)], axis=-1)
    array = np.moveaxis(array.reshape(*sizes[:-1], -1, packed.width), -2, packed.position)
    return Dense(TensorType(array.shape, dense.type.element), array, resource=True)


def _copy_into_panels(b: Builder, call: Operation, walk: Access, packed: Packed) -> Value:
    """One copy for the whole panels, and another for the last one if it is short."""
    array, sizes, position = b.value("memref.alloc", [[], []], packed.array.type), packed.sizes, packed.position
    strides = (*walk.strides[:position], walk.strides[-1] * packed.width, *walk.strides[position:])
    accesses = walk._replace(strides=strides), Access(array, 0, row_major(array.shape))
    whole, spare = divmod(sizes[-1], packed.width)
    for first, count, width in ((0, whole, packed.width), (whole, 1, spare)):
        if count and width:
            shape, value = (*sizes[:position], count, *sizes[position:-1], width), Value(array.type.element)
            source, destination = (access.moved(first * access.strides[position]) for access in accesses)
            write(b, Nest(call, shape, {value: source}, [], [Output(destination, value)]).over(range(len(shape))))
    return array


def _copy_widened(b: Builder, call: Operation, source: Value, widened: Widened) -> Value:
    array, value = b.value("memref.alloc", [[], []], widened.array.type), Value(source.type.element)
    cast = widened.cast.clone({widened.cast.operands[0]: value})
    output = Output(Access(array, 0, (1,)), cast.result)
    write(b, Nest(call, array.shape, {value: Access(source, 0, (1,))}, [cast], [output]))
    return array


class _Packer:
    def __init__(self, module: Operation) -> None:
        self.globals = Globals(module)
        self.constants: dict[Hashable, Dense] = {}

    def _make(self, call: Operation, new: Packed | Widened, passed: Mapping[Value, Value]) -> Value:
        """Make the new array for one call. `passed` says what the call gives for each of the kernel's arguments."""
        b = Builder.before(call)
        if isinstance(new, Widened):
            return _copy_widened(b, call, passed[new.source], new)
        walk = new.walk.substituted(passed)
        dense, offsets = (
            self.globals.contents(walk.source) if walk.source else None,
            [splat_of(x) for x, _ in walk.base],
        )
        if dense is None or None in offsets or symbols_in([*new.sizes, *walk.strides, walk.offset]):
            return _copy_into_panels(b, call, walk, new)
        start = walk.offset + sum(offset * factor for offset, (_, factor) in zip(offsets, walk.base, strict=True))
        walk = Access(None, start, walk.strides)
        if (key := (dense.identity, walk, new.sizes, new.position, new.width)) not in self.constants:
            self.constants[key] = _in_panels(dense, walk, new)
        return self.globals.constant(b, self.constants[key])

    def pack(self, function: Operation, calls: list[Operation]) -> None:
        schedule, body = function[SCHEDULE], function.body
        kernel = Kernel(function, kernel_nests(function))
        kernel.fuse(schedule.fuse)
        weights = {value for value, is_constant in kernel.packable().items() if is_constant}
        made: list[Packed | Widened] = [widen(kernel, each) for each in schedule.widen]
        made += [pack(kernel, each) for each in schedule.pack]
        arguments, attributes = list(body.arguments), argument_attributes(function)
        for new in made:
            new.array.block = body
            attributes.append({WEIGHTS: UNIT} if isinstance(new, Packed) and new.walk.source in weights else {})
        for nest in (kernel.sweeps[number].main for number in {x.sweep for x in schedule.widen + schedule.pack}):
            write(Builder.before(nest.op), nest)
            nest.op.erase()
        erase_dead(function)
        wanted = dict(zip([*arguments, *(new.array for new in made)], attributes, strict=True))
        body.arguments = [value for value in wanted if value.uses]
        set_signature(function, arg_attrs=[wanted[value] for value in body.arguments])
        function.attributes[SCHEDULE] = dataclasses.replace(schedule, widen=(), pack=())
        for call in calls:
            passed = dict(zip(arguments, call.operands, strict=True))
            for new in made:
                passed[new.array] = self._make(call, new, passed)
            call.set_operands(passed[value] for value in body.arguments)


@register_pass("pack-operands")
def pack_operands(module: Operation, context: Context) -> None:
    """Store the operands of each kernel as its schedule says.

        y[m, n] += x[m, k] * w[k, n]    ->    y[m, n] += x[m, k] * p[n floordiv 16, k, n mod 16]

    Weights are packed now, in their own type. Any other operand is packed by a copy before each call.
    """
    wanted = [each for each in functions(module) if (schedule := each[SCHEDULE]) and (schedule.pack or schedule.widen)]
    if not wanted:
        return
    packer, calls = _Packer(module), dict[str, list[Operation]]()
    for call in module.walk("func.call"):
        calls.setdefault(call["callee"], []).append(call)
    for function in wanted:
        context.remark("pack_panels", function)
        packer.pack(function, calls.get(function["sym_name"], []))
    erase_dead(module)
    used = {op["name"] for op in module.walk("memref.get_global")}
    for name, op in packer.globals.symbols.items():
        if op.name == "memref.global" and op["constant"] and op["sym_visibility"] == "private" and name not in used:
            op.erase()
