"""The passes `outline-layers` and `inline-layers`."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from stepwell.dialects.func import functions, is_public, new_function, set_signature
from stepwell.dialects.stepwell import LAYER, OUTPUT
from stepwell.ir import (
    UNIT,
    Block,
    Builder,
    Context,
    Dense,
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
from stepwell.passes.layers.repeats import LEAST_REPEATS, find_repeats, find_spine, is_movable, readers

_VIEWS = ("broadcast_in_dim", "reshape", "transpose", "slice", "reverse", "constant", "iota")
_CHEAP = {f"stablehlo.{name}" for name in (*_VIEWS, "compare", "select", "convert", "and", "or", "not")}
"""Ops that fusion computes again in each reader, so each layer may have its own copy."""
_MOST_SIDE_OPS = 24
"""The longest chain of ops that is moved into a layer to prepare one operand. A longer one stays outside."""


class _Repeat:
    """One repeat's spine, with the ops beside it that prepare its weights and masks."""

    def __init__(self, spine: Sequence[Operation], taken: set[Operation]) -> None:
        """`taken` is the spine of the whole function."""
        self.spine, self.taken, self.ops = spine, taken, list[Operation]()
        self.inputs: list[Value] = []
        self.weights: list[Value] = []
        self._inside = set(spine)
        self._numbers: dict[Value, int] = {}
        self._key: list[Hashable] = []
        for op in spine:
            self._add(op, 0)
        self.key = tuple(self._key)
        """Equal for repeats that differ only in their inputs and weights."""

    def _is_private(self, op: Operation, depth: int = 0) -> bool:
        """Whether only this repeat needs an op. The recursion is at most _MOST_SIDE_OPS deep."""
        users = [user for result in op.results for user in readers(result) if user not in self._inside]
        return (
            depth < _MOST_SIDE_OPS
            and len(users) < 3
            and all(user.results and is_movable(user) and self._is_private(user, depth + 1) for user in users)
        )

    def _use(self, value: Value, depth: int) -> None:
        op = value.owner
        if value in self._numbers:
            return
        if isinstance(known := constant_of(value), Dense) and not known.is_splat:
            self.weights.append(value)
            self._key.append(("weight", value.type))
        elif op and depth < _MOST_SIDE_OPS and self._belongs_inside(op):
            self._add(op, depth + 1)
        else:
            self.inputs.append(value)
            self._key.append(("input", value.type))
        self._numbers.setdefault(value, len(self._numbers))

    def _belongs_inside(self, op: Operation) -> bool:
        if op in self.taken or op.regions or not is_movable(op):
            return False
        is_index = op.name in ("stablehlo.add", "stablehlo.subtract") and op.result.type.is_integer
        return op.name in _CHEAP or is_index or self._is_private(op)

    def _add(self, op: Operation, depth: int) -> None:
        for operand in (*op.operands, *op.captures()):
            self._use(operand, depth)
        self.ops.append(op)
        self._inside.add(op)
        for inner in op.walk():
            blocks = [block for region in inner.regions for block in region.blocks]
            for value in (*inner.results, *(argument for block in blocks for argument in block.arguments)):
                self._numbers[value] = len(self._numbers)
                self._key.append(value.type)
            self._key.append((inner.name, attribute_key(inner.attributes), *map(self._numbers.get, inner.operands)))

    def outputs(self) -> set[tuple[int, int]]:
        """The results that other ops use, each as its op's position in the spine and its own among the results."""
        spine = set(self.spine)
        return {
            (position, number)
            for position, op in enumerate(self.spine)
            for number, result in enumerate(op.results)
            if not spine.issuperset(readers(result))
        }


def _updated(value: Value) -> Value:
    """What a chain of updates starts from."""
    while op := value.made_by("stablehlo.dynamic_update_slice", "stablehlo.scatter"):
        value = op.operands[value.position]
    return value


def _define(b: Builder, name: str, repeats: Sequence[_Repeat], outputs: Sequence[tuple[int, int]]) -> None:
    """An argument that a result updates, such as a key-value cache, is donated to that result."""
    first = repeats[0]
    body = Block([index, *(value.type for value in first.inputs)])
    inner, mapping = b.at_end(body), dict(zip(first.inputs, body.arguments[1:], strict=True))
    for weights in zip(*(repeat.weights for repeat in repeats), strict=True):
        options = [inner.clone(x.owner).result for x in (weights if len(set(weights)) > 1 else weights[:1]) if x.owner]
        chosen = inner.value("stepwell.choose", [body.arguments[0], options], weights[0].type) if options[1:] else None
        mapping[weights[0]] = chosen or options[0]
    for op in first.ops:
        inner.clone(op, mapping)
    results = [mapping[first.spine[position].results[number]] for position, number in outputs]
    inner.op("func.return", results)
    function = new_function(b, name, body, [value.type for value in results], sym_visibility="private")
    function.attributes[LAYER] = UNIT
    donated = {_updated(result): number for number, result in enumerate(results)}
    set_signature(function, arg_attrs=[{OUTPUT: donated[x]} if x in donated else {} for x in body.arguments])


@register_pass("outline-layers")
def outline_layers(module: Operation, context: Context) -> None:
    """Make one function of the layers that a network repeats, so that they are converted, fused and bufferized once.

        %1 = f(%0 @ %w0);  %2 = f(%1 @ %w1);  ...
    ->  %1 = call @layer(%c0, %0);  %2 = call @layer(%c1, %1);  ...
        func @layer(%n, %x) { f(%x @ choose(%n, %w0, %w1, ...)) }
    """
    taken = set(symbols(module))
    for function in filter(is_public, functions(module)):
        alike: dict[Hashable, list[_Repeat]] = {}
        runs = list(find_repeats(function.body)) if len(function.regions[0].blocks) == 1 else []
        spines = set(find_spine(function.body)) if runs else set()
        for repeat in (_Repeat(spine, spines) for run in runs for spine in run):
            alike.setdefault(repeat.key, []).append(repeat)
        replaced: list[tuple[Value, Value, set[Operation]]] = []
        for repeats in (repeats for repeats in alike.values() if len(repeats) >= LEAST_REPEATS):
            name = next(name for number in range(len(taken) + 1) if (name := f"layer_{number}") not in taken)
            taken.add(name)
            outputs = sorted(set().union(*(repeat.outputs() for repeat in repeats)))
            _define(Builder.before(function), name, repeats, outputs)
            context.remark("outline_layer", repeats[0].spine[0])
            for number, repeat in enumerate(repeats):
                b, old = Builder.after(repeat.spine[-1]), [repeat.spine[at].results[n] for at, n in outputs]
                call = b.op(
                    "func.call", [b.constant(number), *repeat.inputs], [x.type for x in old], callee=SymbolRef(name)
                )
                replaced += [(x, y, set(repeat.spine)) for x, y in zip(old, call.results, strict=True)]
        for value, result, inside in replaced:
            value.replace_uses(
                result, [user for user, op in zip(value.uses, readers(value), strict=True) if op not in inside]
            )
        if replaced:
            erase_dead(function)


def _keep_chosen(choice: Operation) -> None:
    number, *options = choice.operands
    choice.replace([options[constant_of(number)]])
    for option in options:
        if option.owner and option.owner.parent and not option.uses:
            option.owner.erase()


@register_pass("inline-layers")
def inline_layers(module: Operation, context: Context) -> None:
    """Put each call of a layer's kernels in the place of the call of the layer, with that repeat's weights.

    call @layer(%c1, %x, %y)    ->    %w1 = memref.get_global @w1;  call @contraction_0(%x, %w1, %y)
    """
    layers = {function["sym_name"]: function for function in functions(module) if LAYER in function.attributes}
    options = {x for layer in layers.values() for op in layer.walk("stepwell.choose") for x in op.operands[1:]}
    bodies = {
        name: [op for op in layer.body.ops[:-1] if options.isdisjoint(op.results)] for name, layer in layers.items()
    }
    for call in (call for call in module.walk("func.call") if call["callee"] in layers) if layers else ():
        b, mapping = Builder.before(call), dict(zip(layers[call["callee"]].body.arguments, call.operands, strict=True))
        for op in bodies[call["callee"]]:
            if op.name == "stepwell.choose":
                option = op.operands[1 + constant_of(call.operands[0])].owner
                assert option is not None
                mapping[op.result] = b.clone(option).result
            else:
                for choice in b.clone(op, mapping).walk("stepwell.choose"):  # In a loop or a branch.
                    _keep_chosen(choice)
        call.erase()
    for layer in layers.values():
        layer.erase()
