"""The pass `stablehlo-flatten`, which removes what carries no data: tuples, tokens and placement hints."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from stepwell.dialects import func
from stepwell.dialects.constraints import types_of
from stepwell.dialects.stablehlo.attributes import OPERAND_ALIAS, OperandAlias
from stepwell.dialects.stablehlo.control import aliased_tensors, leaf_types
from stepwell.dialects.stepwell import ALIAS, OUTPUT
from stepwell.ir import Block, Builder, Context, Operation, Type, TypedInt, Value, register_pass
from stepwell.ir.types import FunctionType, TupleType, i32, token

_HINTS = ("sdy.sharding_constraint", "sdy.reshard")
_HINT_CALLS = (
    "Sharding",
    "LayoutConstraint",
    "annotate_device_placement",
    "SPMDFullToShardShape",
    "SPMDShardToFullShape",
)
_TRANSFERS = ("stablehlo.send", "stablehlo.recv", "stablehlo.infeed", "stablehlo.outfeed")
_TOKEN_MAKERS = ("stablehlo.after_all", "stablehlo.create_token")
_ALIASES = (ALIAS, OUTPUT)


def _is_compound(type_: Type) -> bool:
    return type_ is token or isinstance(type_, TupleType)


def _is_flat(values: Iterable[Value]) -> bool:
    return not any(_is_compound(value.type) for value in values)


class _Flattener:
    def __init__(self) -> None:
        self._leaves: dict[Value, list[Value]] = {}

    def _flat(self, values: Iterable[Value]) -> list[Value]:
        return [leaf for value in values for leaf in self._leaves.get(value, (value,))]

    def _split(self, values: Sequence[Value]) -> list[Value]:
        """New results or arguments in place of those that are tuples or tokens."""
        for value in values:
            if _is_compound(value.type):
                self._leaves[value] = [Value(leaf, value.owner, value.block) for leaf in leaf_types(value.type)]
        return self._flat(values)

    def flatten_block(self, block: Block) -> None:
        block.arguments = self._split(block.arguments)

    def flatten(self, op: Operation) -> None:
        if op.name == "stablehlo.get_tuple_element":
            tuple_ = op.operands[0].type
            assert isinstance(tuple_, TupleType)
            start = len(leaf_types(TupleType(tuple_.members[: op["index"]])))
            self._replace(op, self._flat(op.operands)[start : start + len(leaf_types(op.result.type))])
        elif op.name in ("stablehlo.tuple", *_TOKEN_MAKERS):
            self._replace(op, self._flat(op.operands))
        elif op.name in _TRANSFERS:  # They must have tokens, but their order in the block is all that counts.
            op.set_operands([*self._flat(op.operands), Builder.before(op).value("stablehlo.create_token")])
            self._leaves[op.results[-1]] = []
        else:
            if op.name == "stablehlo.custom_call":
                _renumber_aliases(op)
            op.set_operands(self._flat(op.operands))
            op.results = self._split(op.results)
            if op.name == "stablehlo.custom_call":
                _fit_layouts(op)

    def _replace(self, op: Operation, leaves: list[Value]) -> None:
        if _is_flat(op.results):
            op.result.replace_uses(leaves[0])
        self._leaves[op.result] = leaves
        op.erase()


def _renumber_aliases(call: Operation) -> None:
    """Make them count the tensors that will be left."""
    is_single = len(leaf_types(TupleType(types_of(call.results)))) == 1
    aliases = (OperandAlias(() if is_single else (copy,), source) for copy, source in aliased_tensors(call).items())
    call.attributes["output_operand_aliases"] = tuple(map(OPERAND_ALIAS.encode, aliases))


def _fit_layouts(call: Operation) -> None:
    """Tokens have an empty layout, which goes with them."""
    for name, values in (("operand_layouts", call.operands), ("result_layouts", call.results)):
        if call[name] is not None and len(call[name]) != len(values):
            ranked = iter(layout for layout in call[name] if layout.type.size)
            empty = next((layout for layout in call[name] if not layout.type.size), None)
            call.attributes[name] = tuple(next(ranked, empty) if value.type.rank else empty for value in values)


def _flatten_signature(function: Operation) -> None:
    type_ = function["function_type"]
    inputs, results = (leaf_types(TupleType(types)) for types in (type_.inputs, type_.results))
    if FunctionType(inputs, results) is type_:
        return
    starts = list(itertools.accumulate((len(leaf_types(result)) for result in type_.results), initial=0))

    def spread(old: Type, attributes: dict[str, Any]) -> list[dict[str, Any]]:
        for name in _ALIASES:
            if attributes.get(name) in range(len(type_.results)):
                attributes[name] = TypedInt(starts[attributes[name]], getattr(attributes[name], "type", i32))
        return [attributes] if leaf_types(old) == [old] else [{} for _ in leaf_types(old)]

    func.edit_attributes(function, spread)
    function.attributes["function_type"] = FunctionType(inputs, results)


def _drop_hint(op: Operation) -> None:
    if op.name == "sdy.named_computation":
        op.replace(Builder.before(op).inline(op.body, op.operands))
    elif op.name == "sdy.sharding_group":
        op.erase()
    elif (op.name in _HINTS or op["call_target_name"] in _HINT_CALLS) and types_of(op.operands) == types_of(op.results):
        op.replace(op.operands)


@register_pass("stablehlo-flatten")
def stablehlo_flatten(module: Operation, context: Context) -> None:
    """Spread tuples into their tensors, and drop tokens and hints about placement. Effects keep the order of their ops.

    func.func @f(%t: tuple<tensor<f32>, tensor<i32>>, %token: !stablehlo.token) -> tensor<i32> {
      %0 = stablehlo.get_tuple_element %t[1]
      %1 = sdy.sharding_constraint %0 <@mesh, []>
      return %1

    becomes

    func.func @f(%a: tensor<f32>, %b: tensor<i32>) -> tensor<i32> {
      return %b
    """
    for op in reversed(module.walk(*_HINTS, "sdy.named_computation", "sdy.sharding_group", "stablehlo.custom_call")):
        _drop_hint(op)
    for function in module.walk("func.func"):
        _flatten_signature(function)
    if not any(map(_is_compound, module.types())):
        return
    flattener = _Flattener()
    for op in module.walk():
        if not (_is_flat(op.operands) and _is_flat(op.results)):
            flattener.flatten(op)
        for region in op.regions:
            for block in region.blocks:
                flattener.flatten_block(block)
