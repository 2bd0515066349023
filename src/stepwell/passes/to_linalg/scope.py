"""The state of a conversion: which new value stands for each old one.

New ops are built apart from the old, which stay as they are. So a rule can ask the old op whether a type was unsigned,
and a region can be converted as often as it is needed.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from stepwell.dialects import tensor
from stepwell.dialects.stablehlo import single_op
from stepwell.ir import Block, Builder, Dense, Operation, Region, TensorType, Type, Value, constant_of, splat_of
from stepwell.ir.attributes import attribute_key
from stepwell.ir.types import ComplexType, FloatType, FunctionType, IndexType, IntegerType, wrap_integer
from stepwell.passes.to_linalg import scalars
from stepwell.passes.to_linalg.scalars import signless

Rule = Callable[[Operation, Builder, "Scope"], Value | Sequence[Value]]
"""Builds the values that stand for an op's results."""

_KEEP_THE_ELEMENT = ("stablehlo.reshape", "stablehlo.broadcast_in_dim", "stablehlo.transpose")
_NUMBERS = (IntegerType, IndexType, FloatType, ComplexType)


class Unconvertible(Exception):
    """Raised by a rule, with the reason."""


def is_source(op: Operation) -> bool:
    return op.name.startswith(("stablehlo.", "chlo."))


def signless_attribute(attribute: Any) -> Any:
    """The attribute with its types made signless. A constant keeps its memory."""
    if isinstance(attribute, FunctionType):
        return FunctionType(map(signless, attribute.inputs), map(signless, attribute.results))
    if isinstance(attribute, Type):
        return signless(attribute)
    if not isinstance(attribute, Dense) or (type_ := signless(attribute.type)) is attribute.type:
        return attribute
    data = attribute.data
    if type_.element.width in (1, 2, 4, 8, 16, 32, 64):
        return Dense(type_, data.view(type_.dtype), attribute.resource)
    return Dense(type_, np.frompyfunc(lambda n: wrap_integer(int(n), type_), 1, 1)(data), attribute.resource)


def only_element(b: Builder, x: Value) -> Value:
    """The element of a tensor that has one, or of a splat constant."""
    if (number := splat_of(x)) is not None:
        return b.constant(number, x.type.element)
    return b.value("tensor.extract", [x, [b.constant(0) for _ in x.shape]])


def _form(op: Operation, operands: Sequence[Value]) -> Hashable:
    """Equal for ops that a repeatable rule converts in the same way."""
    form: list[Hashable] = [op.name, attribute_key(op.attributes), *map(single_op, op.regions)]
    for value in op.operands + op.results:
        form.append(value.type)
    first: dict[Value, int] = {}
    for operand in operands:
        known = constant_of(operand)
        form += first.setdefault(operand, len(first)), attribute_key(known) if known and known.is_splat else None
    return tuple(form)


class Scope:
    def __init__(self, rules: Mapping[str, Rule], repeatable: Collection[str]) -> None:
        """The rule of a `repeatable` op asks no more of an operand than its type, and its value if it is a splat."""
        self.rules, self.repeatable = rules, repeatable
        self._made: dict[Hashable, tuple[list[Value], list[Operation], Sequence[Value]]] = {}
        """For each form of op, the operands that its rule was first given, the ops that it made, and its results."""
        self.values: dict[Value, Value] = {}
        self.blocks: dict[Block, Block] = {}
        self.failures: dict[Operation, str] = {}
        self.all_scalar = True
        """Whether no `call` has had to fall back on tensors."""

    def __getitem__(self, old: Value) -> Value:
        return self.values[old]

    def all(self, old: Sequence[Value]) -> list[Value]:
        return [self.values[value] for value in old]

    def convert(self, b: Builder, op: Operation) -> None:
        b = Builder(b.block, b.point, op.location or b.location)
        results: Value | Sequence[Value]
        try:
            if op.name in self.repeatable and all(map(single_op, op.regions)) and not self.failures:
                results = self._repeat_rule(b, op)
            else:
                results = self._apply_rule(b, op) if is_source(op) else self._copy(b, op)
        except Unconvertible as reason:
            self.failures[op] = str(reason)
            results = self._copy(b, op)
        if isinstance(results, Value):
            self.values[op.results[0]] = results
        else:
            self.values.update(zip(op.results, results, strict=True))

    def obstacle(self, op: Operation) -> str | None:
        """Why no rule takes a StableHLO op as it stands."""
        if op.name not in self.rules and op.name != "stablehlo.return":
            return "is not supported"
        for value in op.operands + op.results:
            type_ = value.type
            if not type_.is_static:
                return f"needs static shapes, found {type_}"
            if not isinstance(type_, TensorType) or not isinstance(type_.element, _NUMBERS):
                return f"needs tensors of numbers, found {type_}"
        return None

    def _repeat_rule(self, b: Builder, op: Operation) -> Sequence[Value]:
        """Layers repeat, and to copy what a rule made of an earlier op is quicker than to apply it again."""
        operands = self.all(op.operands)
        form = _form(op, operands)
        if form not in self._made:
            inner = b.at_end(Block())
            built = self._apply_rule(inner, op)
            results = [built] if isinstance(built, Value) else built
            self._made[form] = operands, [b.insert(each.detach()) for each in inner.block], results
            return results
        earlier, ops, results = self._made[form]
        mapping = dict(zip(earlier, operands, strict=True))
        for each in ops:
            b.insert(each.clone(mapping, b.location))
        return [mapping[result] for result in results]

    def _apply_rule(self, b: Builder, op: Operation) -> Value | Sequence[Value]:
        if op.name == "stablehlo.return":
            return b.op("func.return", self.all(op.operands), ()).results
        if reason := self.obstacle(op):
            raise Unconvertible(reason)
        if not any(result.type.size for result in op.results) and op.is_pure:
            return [tensor.empty(b, result.shape, signless(result.type.element)) for result in op.results]
        return self.rules[op.name](op, b, self)

    def _copy(self, b: Builder, op: Operation) -> Sequence[Value]:
        """An op of another dialect changes only its types."""
        operands, types = self.all(op.operands), [signless(result.type) for result in op.results]
        if op.name == "stepwell.sizes":
            return [b.value("tensor.from_elements", [b.constant(x, types[0].element) for x in op["values"]], types[0])]
        if op.name in ("builtin.unrealized_conversion_cast", "tensor.bitcast") and [x.type for x in operands] == types:
            return operands
        attributes = {name: signless_attribute(attribute) for name, attribute in op.attributes.items()}
        regions = [self.region(region, b) for region in op.regions]
        successors = [self.blocks[block] for block in op.successors]
        return b.insert(Operation(op.name, operands, types, attributes, regions, successors, op.location)).results

    def region(self, region: Region, b: Builder) -> Region:
        order = region.reachable() if len(region.blocks) > 1 else region.blocks
        for block in order:
            self.blocks[block] = twin = Block(signless(argument.type) for argument in block.arguments)
            for old, new in zip(block.arguments, twin.arguments, strict=True):
                self.values[old] = new
                new.location = old.location
        for block in order:
            inner = b.at_end(self.blocks[block])
            for op in block:
                self.convert(inner, op)
        return Region(*(self.blocks[block] for block in order))

    def inline(self, b: Builder, region: Region, tensors: Sequence[Value]) -> list[Value]:
        """What a region returns for these tensors."""
        self.values.update(zip(region.entry.arguments, tensors, strict=True))
        *ops, terminator = region.entry.ops
        for op in ops:
            self.convert(b, op)
        return self.all(terminator.operands)

    def call(self, b: Builder, region: Region, elements: Sequence[Value], wanted: Sequence[Value] = ()) -> list[Value]:
        """What a region on tensors of rank 0 returns for these elements, or else the `wanted` values inside it.

        It is computed on scalars wherever it can be.
        """
        known = dict(zip(region.entry.arguments, elements, strict=True))

        def element(old: Value) -> Value:
            return known[old] if old in known else only_element(b, self.values[old])

        *ops, terminator = region.entry.ops
        for op in ops:
            single = is_source(op) and all(value.type.size == 1 for value in (*op.operands, *op.results))
            if single and scalars.supports(op):
                known[op.result] = scalars.emit(b, op, [element(operand) for operand in op.operands])
            elif single and op.name in _KEEP_THE_ELEMENT:
                known[op.result] = element(op.operands[0])
            elif single and op.has("constant"):
                constant = signless_attribute(op["value"])
                known[op.result] = b.constant(constant.data.item(), constant.type.element)
            else:
                self.all_scalar = False
                for old in (*op.operands, *op.captures()):
                    if old in known:
                        self.values[old] = b.value("tensor.from_elements", [known[old]], signless(old.type))
                self.convert(b, op)
        return [element(operand) for operand in wanted or terminator.operands]
