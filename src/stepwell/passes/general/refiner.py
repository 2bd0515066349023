"""Carries known sizes forward through a function, in one walk.

The IR is valid after each step, because a value whose type becomes more static reaches its users through a cast to
the type that it had. A rule looks through the casts of its op's operands, and an op without a rule keeps them.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence

from stepwell.dialects import func, tensor
from stepwell.dialects.constraints import sizes_agree
from stepwell.errors import ArgumentError, VerifyError
from stepwell.ir import DYNAMIC, Block, Builder, MemRefType, Operation, Region, Type, Value, erase_dead

Rule = Callable[[Operation, "Refiner"], Sequence[Value] | None]
"""Changes the op in place, or makes ops before it and returns the values that replace it."""
CASTS = ("tensor.cast", "memref.cast")


def _facts(type_: Type) -> list[int | None]:
    layout = [type_.offset, *type_.strides] if isinstance(type_, MemRefType) else []
    return [*(None if size == DYNAMIC else size for size in type_.shape), *layout]


def knows_as_much(a: Type, b: Type) -> bool:
    """Whether every size, stride and offset that is static in `b` is the same in `a`."""
    return a.rank == b.rank and all(y in (None, x) for x, y in zip(_facts(a), _facts(b), strict=True))


def reshaped(type_: Type, shape: Iterable[int]) -> Type:
    """The type with the sizes that it does not know taken from `shape`."""
    merged = tuple(new if old == DYNAMIC else old for old, new in zip(type_.shape, shape, strict=True))
    if merged == type_.shape:
        return type_
    if isinstance(type_, MemRefType) and type_.has_layout:
        return MemRefType(merged, type_.element, type_.strides, type_.offset)
    return type_.with_shape(merged)


def _are_same(first: int, others: Sequence[int]) -> bool:
    """Of symbolic sizes, this asks that they be."""
    return DYNAMIC not in others and all(sizes_agree(first, size) for size in others)


def _common(declared: Type, types: Sequence[Type]) -> Type:
    """The declared type, with the sizes on which all the types agree."""
    axes = zip(*(type_.shape for type_ in types), strict=True)
    return reshaped(declared, (first if _are_same(first, others) else DYNAMIC for first, *others in axes))


def sharpest(value: Value) -> Value:
    """Look through the casts that only make the value's type less static."""
    while (cast := value.made_by(*CASTS)) and knows_as_much(cast.operands[0].type, value.type):
        value = cast.operands[0]
    return value


def sharpen_operands(op: Operation) -> None:
    op.set_operands(map(sharpest, op.operands))


def retype(value: Value, type_: Type) -> None:
    """Give a result or an argument a more static type."""
    if type_ is value.type:
        return
    old, users, value.type = value.type, list(value.uses), type_
    if users:
        block = value.home
        b = Builder.after(value.owner) if value.owner else Builder(block, block.first, users[0].location)
        value.replace_uses(tensor.cast(b, value, old), users)


def retype_all(values: Sequence[Value], types: Sequence[Type]) -> None:
    for value, type_ in zip(values, types, strict=True):
        retype(value, type_)


def refine_shape(value: Value, shape: Iterable[int]) -> None:
    retype(value, reshaped(value.type, shape))


def pass_as(op: Operation, first: int, types: Sequence[Type]) -> None:
    """Make the operands from the position `first` on have these types."""
    b = Builder.before(op)
    passed = [tensor.cast(b, sharpest(x), type_) for x, type_ in zip(op.operands[first:], types, strict=True)]
    op.set_operands([*op.operands[:first], *passed])


def is_dynamic(op: Operation) -> bool:
    return any(DYNAMIC in value.type.shape for value in (*op.operands, *op.results))


class Refiner:
    def __init__(self, rule_for: Callable[[Operation], Rule | None]) -> None:
        self._rule_for = rule_for

    def refine_function(self, function: Operation, is_called: bool) -> None:
        self.refine_regions(function)
        if not is_called:
            returns = [block.terminator for block in function.regions[0].blocks if not block.terminator.successors]
            func.set_signature(function, self.join(returns, function["function_type"].results))
        erase_dead(function)

    def refine_regions(self, op: Operation) -> None:
        for region in op.regions:
            self.refine_region(region)

    def refine_region(self, region: Region) -> None:
        for block in region.blocks:
            self._refine_block(block)

    def _refine_block(self, block: Block) -> None:
        op = block.first
        while op is not None:
            previous, rule = op.previous, self._rule_for(op)
            if rule is None:
                self.refine_regions(op)
            elif (values := self._apply(rule, op)) is not None:
                b = Builder.before(op)
                op.replace([tensor.cast(b, new, old.type) for new, old in zip(values, op.results, strict=True)])
                op = previous.next if previous else block.first
                continue
            op = op.next

    def _apply(self, rule: Rule, op: Operation) -> Sequence[Value] | None:
        try:
            values = rule(op, self)
            if values is None and op.definition.verify is not None:
                op.definition.verify(op)
        except VerifyError as error:
            raise ArgumentError(f"the shapes do not fit the program: {error.message}", error.location) from None
        return values

    def join(self, terminators: Sequence[Operation], declared: Sequence[Type]) -> list[Type]:
        """The most static types that all the terminators can return, which they are then made to."""
        if not terminators:
            return list(declared)
        columns = zip(*([sharpest(x).type for x in end.operands] for end in terminators), strict=True)
        types = [_common(type_, column) for type_, column in zip(declared, columns, strict=True)]
        for end in terminators:
            pass_as(end, 0, types)
        return types

    def refine_branches(self, op: Operation, taken: Region | None) -> Sequence[Value] | None:
        """For an op that runs one of its regions, and returns what that yields."""
        if taken is not None and len(taken.blocks) < 2:
            return Builder.before(op).inline(taken.entry, ()) if taken.blocks else []
        self.refine_regions(op)
        ends = [block.terminator for region in op.regions for block in region.blocks]
        types = self.join([end for end in ends if not end.successors], [result.type for result in op.results])
        retype_all(op.results, types)
        return None

    def refine_loop(self, op: Operation, first: int, enter: Callable[[Operation, list[Type]], None]) -> None:
        """For a loop that carries its operands from the position `first` on, and yields them from its last region.

        `enter` refines the regions and results, given the carried types. Those are first taken to be the initial
        values' types. A copy of the loop is refined, and each size that its body changes becomes dynamic again.
        """
        declared = [operand.type for operand in op.operands[first:]]
        carried = [reshaped(x.type, sharpest(x).shape) for x in op.operands[first:]]
        while carried != declared:
            trial = Builder.before(op).clone(op)
            enter(trial, carried)
            yielded = [sharpest(x).type for x in trial.regions[-1].entry.terminator.operands]
            trial.erase()
            kept = [_common(type_, pair) for type_, *pair in zip(declared, carried, yielded, strict=True)]
            if kept == carried:
                break
            carried = kept
        enter(op, carried)
        pass_as(op, first, carried)
        pass_as(op.regions[-1].entry.terminator, 0, carried)


def has_dynamic_types(root: Operation) -> bool:
    return not all(type_.is_static for type_ in root.types())


def refine_module(
    module: Operation, rules: Callable[[Operation], Rule | None], wanted: Callable[[Operation], bool]
) -> None:
    """Refine each function that has an op of which `wanted` is true."""
    called = {call["callee"] for call in module.walk("func.call")}
    for function in func.functions(module):
        if any(map(wanted, function.walk())):
            Refiner(rules).refine_function(function, function["sym_name"] in called)


def specialize_arguments(function: Operation, shapes: Sequence[Sequence[int] | None]) -> None:
    """Give each argument of a function that nothing calls its shape, unless that is None."""
    for position, (argument, shape) in enumerate(zip(function.body.arguments, shapes, strict=True)):
        type_ = argument.type
        if shape is None or (type_.is_static and tuple(shape) == type_.shape):
            continue
        if len(shape) != type_.rank or reshaped(type_, shape).shape != tuple(shape) or not _within_bounds(type_, shape):
            raise ArgumentError(f"argument {position} is a {type_}, but has the shape {list(shape)}", argument.location)
        refine_shape(argument, shape)
    func.set_signature(function)


def _within_bounds(type_: Type, shape: Sequence[int]) -> bool:
    encoding = getattr(type_, "encoding", None) or ""
    if not encoding.startswith("#stablehlo.") or "bounds" not in encoding:
        return True
    bounds = re.findall(r"\?|[0-9]+", encoding)
    return all(bound == "?" or size <= int(bound) for size, bound in zip(shape, bounds, strict=False))
