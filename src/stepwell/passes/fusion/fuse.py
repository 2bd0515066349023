"""Fuses elementwise ops, broadcasts and transposes into the ops that read them."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from stepwell.dialects.func import functions
from stepwell.ir import (
    Builder,
    Context,
    Declined,
    Operation,
    TensorType,
    Value,
    apply_rewrites,
    erase_dead,
    reason_of,
    register_pass,
)
from stepwell.nests.access import Access, Split
from stepwell.nests.constants import constants_of
from stepwell.nests.nest import Nest, is_array, is_static_view, producer_indices, read, scalar_of, underlying
from stepwell.nests.write import rewrite_as
from stepwell.passes.fusion.unpacking import select_pieces, sink_select
from stepwell.sizes import likely

_MOST_OPS = 192
_MOST_INPUTS = 24
_CHEAP = 2
"""The cost of a body that is as cheap to run again as its result is to store and load."""
_CHEAP_EXPANSION = 16
"""Likewise, when the inputs are much smaller than the result: a dequantization or a mask."""
_EXPANDING_RATIO = 2 / 3
"""How large, at most, such inputs are for each bit of the result."""
_MOST_REPEATED_COST = 24
"""What one reader may compute again in all. Work that saves no traffic counts `_REPEAT_PENALTY` times."""
_REPEAT_PENALTY = 6
_FEW_POINTS = 64


def _split_to_fit(consumer: Nest, value: Value, producer: Nest) -> list[Access] | None:
    """Split the consumer's loops until each stays within one of the producer's. If that fails, change nothing."""
    trial = consumer
    while isinstance(found := producer_indices(producer, 0, trial.inputs[value], trial.sizes), Split):
        trial = trial.split(*found)
    if found is not None:
        _become(consumer, trial)
    return found


def _become(nest: Nest, other: Nest) -> None:
    nest.sizes, nest.inputs, nest.outputs = other.sizes, other.inputs, other.outputs


def _substitute(nest: Nest, old: Value, new: Value) -> None:
    del nest.inputs[old]
    old.replace_uses(new)
    nest.outputs = [replace(output, value=new) if output.value is old else output for output in nest.outputs]


def _add_input(nest: Nest, like: Value, access: Access) -> Value:
    value = next((value for value, other in nest.inputs.items() if other == access), None) or Value(like.type)
    nest.inputs[value] = access
    return value


def inline(consumer: Nest, value: Value, producer: Nest) -> bool:
    """Compute one of the consumer's inputs in its body. The consumer's op is spoiled, and must be rewritten."""
    indices = _split_to_fit(consumer, value, producer)
    if indices is None:
        return False
    mapping = {
        old: _add_input(consumer, old, access.at(indices, len(consumer.sizes)))
        for old, access in producer.inputs.items()
    }
    consumer.ops = [*(op.clone(mapping) for op in producer.ops), *consumer.ops]
    _substitute(consumer, value, mapping.get(producer.outputs[0].value, producer.outputs[0].value))
    return True


def discard(nest: Nest) -> None:
    """Drop the uses that inlined ops have of values outside."""
    for op in nest.ops:
        op.erase()


class _Recipe(NamedTuple):
    """What it would take to compute a tensor, cheaply, from the smallest data that it comes from."""

    bits: float
    """For each element."""
    cost: int
    is_weights: bool
    """Whether that data is constant, or is integers."""


class _Graph:
    """The nests of a function, and who needs each tensor."""

    def __init__(self, function: Operation, context: Context) -> None:
        self.context = context
        self.nests: list[Nest] = []
        self.readers: dict[Value, dict[Nest, None]] = {}
        self.needed: set[Value] = set()
        """Tensors that must exist in memory, as something other than a nest's input uses them."""
        self.repeated: dict[Nest, int] = {}
        self.recipes: dict[Value, _Recipe] = {}
        self._scalars: dict[Value, Value | None] = {}
        for op in function.walk():
            nest = read(op) if op.results and op.regions else None
            if nest is not None and not nest.has_jumps:
                self._add(nest)
            elif not is_static_view(op):
                self.needed.update(underlying(x) for x in op.operands if isinstance(x.type, TensorType))

    def _add(self, nest: Nest) -> None:
        self.nests.append(nest)
        self.needed.update(underlying(output.start) for output in nest.outputs if output.start)
        first: dict[Access, Value] = {}
        for value, access in list(nest.inputs.items()):
            if first.setdefault(access, value) is not value:
                _substitute(nest, value, first[access])
        for access, value in first.items():
            if (source := access.source) is not None and source.made_by("arith.constant"):
                if source not in self._scalars:
                    self._scalars[source] = scalar_of(source) if isinstance(source.type, TensorType) else source
                if (scalar := self._scalars[source]) is not None:
                    _substitute(nest, value, scalar)
        self._note_reads(nest)
        if len(nest.outputs) == 1 and not nest.reductions and nest.cost <= _CHEAP_EXPANSION:
            self.recipes[nest.op.result] = self._recipe(nest)

    def _recipe(self, nest: Nest) -> _Recipe:
        bits, cost, is_weights = 0.0, nest.cost, False
        for source, share in ((x.source, x.footprint(nest.sizes) / nest.work) for x in nest.reads if x.source):
            width = source.type.element.width
            recipe = self.recipes.get(source)
            if recipe is None or recipe.bits >= width or cost + recipe.cost > _CHEAP_EXPANSION:
                recipe = _Recipe(width, 0, source.type.is_integer or bool(constants_of(source)))
            bits, cost = bits + share * recipe.bits, cost + recipe.cost
            is_weights |= recipe.is_weights and share * recipe.bits >= 1
        return _Recipe(bits, cost, is_weights)

    def _note_reads(self, nest: Nest) -> None:
        for access in nest.inputs.values():
            if access.source is not None:
                self.readers.setdefault(access.source, {})[nest] = None
                if (whole := underlying(access.source)) is not access.source:
                    self.needed.add(whole)

    def reads_of(self, tensor: Value) -> list[tuple[Nest, Value]]:
        readers = self.readers.get(tensor, ())
        return [(nest, value) for nest in readers for value, access in nest.inputs.items() if access.source is tensor]

    def _why_not(self, producer: Nest, consumer: Nest, value: Value, is_only_use: bool) -> Declined | None:
        cost = producer.cost
        if len(consumer.ops) + len(producer.ops) > _MOST_OPS and cost:
            return Declined("the fused body would be too large")
        if len(consumer.inputs) + len(producer.inputs) > _MOST_INPUTS and len(producer.inputs) > 1:
            return Declined("the fused op would read too many arrays")
        if cost == 0:
            return None
        if consumer.op.parent is not producer.op.parent:
            return Declined("the reader is inside a loop or a branch")
        reuse = consumer.work // consumer.inputs[value].footprint(consumer.sizes)
        if is_only_use and (reuse <= 1 or consumer.work <= _FEW_POINTS):
            return None
        recipe = self.recipes.get(producer.op.result)
        expands = recipe is not None and recipe.bits <= _EXPANDING_RATIO * value.type.width
        if reuse > 1:
            if recipe is not None and consumer.is_contraction:
                is_unpacking = value.type.is_integer and recipe.bits <= value.type.width <= 8
                is_widening = expands and recipe.cost == 1 < recipe.bits
                if is_widening or (recipe.is_weights and (expands or is_unpacking)):
                    return None
            return Declined(f"each element would be computed {reuse} times")
        is_unary = sum(access.footprint(producer.sizes) == producer.work for access in producer.reads) <= 1
        is_quantizing = recipe is not None and value.type.width == 8 and recipe.bits >= 32  # Bytes are best stored.
        is_cheap = cost <= (_CHEAP_EXPANSION if expands else _CHEAP if is_unary and not is_quantizing else 0)
        if not is_cheap or self.repeated.get(consumer, 0) + cost > _MOST_REPEATED_COST:
            return Declined("it has other uses, and costs more to compute again than to store")
        self.repeated[consumer] = self.repeated.get(consumer, 0) + (cost if expands else _REPEAT_PENALTY * cost)
        return None

    def fuse(self, producer: Nest) -> bool:
        """Inline a nest into its readers where that pays. Returns whether the nest is still needed."""
        results = producer.op.results
        is_needed = any(result in self.needed for result in results)
        reads = [pair for result in results for pair in self.reads_of(result)]
        if len(results) > 1 or producer.reductions or (is_needed and producer.cost):
            return is_needed or bool(reads)
        for consumer, value in reads:
            declined = self._why_not(producer, consumer, value, len(reads) == 1)
            if declined is None and not inline(consumer, value, producer):
                declined = Declined("the reader's loops do not follow its own")
            self.context.remark("fuse_into_reader", producer.op, reason_of(declined))
            self._note_reads(consumer)
            is_needed |= declined is not None
        return is_needed

    def align(self, producer: Nest) -> None:
        """Give a reduction and an elementwise op that reads it the same loops, so that one kernel can hold both."""
        for consumer, value in self.reads_of(producer.op.results[0])[:1]:
            if consumer.reductions or consumer.points != producer.op.results[0].type.size:
                return
            indices = _split_to_fit(consumer, value, producer) or []
            for loop, number in reversed(list(enumerate(indices))):
                for stride in sorted((x for x in number.strides if likely(x) > 1), key=likely, reverse=True):
                    if producer.sizes[loop] % stride == 0 and producer.sizes[loop] != stride:
                        _become(producer, producer.split(loop, stride))
                        loop += 1

    def store_for_reader(self, producer: Nest) -> None:
        """Store a product in the order that its only reader writes, so that its tile is chosen for that order.

        JAX transposes the gradient of every weight matrix.
        """
        result, output = producer.op.results[0], producer.outputs[0]
        reads = self.reads_of(result)
        if len(producer.outputs) != 1 or len(reads) != 1 or result in self.needed or not producer.is_contraction:
            return
        ((consumer, value),) = reads
        if consumer.reductions or consumer.points != result.type.size or (output.start and is_array(output.start)):
            return
        indices = producer_indices(producer, 0, consumer.inputs[value], consumer.sizes)
        written = consumer.outputs[0].access
        if not isinstance(indices, list) or written.strides.index(1) == indices[producer.stored_order[-1]].bare_loop:
            return
        loops = [index.bare_loop for index in indices]
        if sorted(loop for loop in loops if loop is not None) == list(range(len(consumer.sizes))):
            producer.outputs = [replace(output, access=written.over(loops).on(result))]
            consumer.inputs[value] = written.on(result)


@register_pass("linalg-fuse")
def linalg_fuse(module: Operation, context: Context) -> None:
    """Compute elementwise ops, broadcasts and transposes inside the ops that read them.

        %b = broadcast %bias;  %s = add %x, %b;  %y = tanh %s    ->    %y = generic(%x, %bias) { tanh(x + bias) }

    Ops are visited last to first, so by the time one is reached, its readers have been fused with one another.
    """
    for function in functions(module):
        is_changed = False
        for op in function.walk(*select_pieces.names):
            if isinstance(whole := select_pieces(op, Builder.before(op)), Value):
                op.replace([whole])
                is_changed = True
        if is_changed:
            erase_dead(function)
        graph = _Graph(function, context)
        kept = []
        for nest in reversed(graph.nests):
            if graph.fuse(nest):
                kept.append(nest)
                continue
            for access in nest.inputs.values():
                if access.source is not None:
                    graph.readers[access.source].pop(nest, None)
            discard(nest)
            nest.op.erase()
        for nest in kept:
            if nest.reductions:
                graph.align(nest)
                graph.store_for_reader(nest)
        for nest in kept:
            if nest.op.name != "linalg.fill" or not nest.op.operands[1].made_by("tensor.empty"):
                op = rewrite_as(nest)
                if nest.reductions and any(inner.name == "arith.select" for inner in nest.ops):
                    apply_rewrites(op, [sink_select], context)
                discard(nest)
        if graph.nests:
            erase_dead(function)
