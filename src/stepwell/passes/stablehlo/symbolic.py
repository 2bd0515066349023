"""Gives a function with `?` sizes symbolic ones, so that it is compiled once for all of them.

Each `?` of an argument starts as a symbol of its own, and shapes are refined as if those were numbers. Where an
assertion or an op needs more to be known, such as that two sizes are equal, the symbols are narrowed to fit and
refining starts again. What is assumed is checked at each call, so a poor guess may refuse a shape, but is never wrong.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from stepwell import sizes
from stepwell.dialects import func
from stepwell.dialects.stepwell import CONDITIONS, VALUE
from stepwell.errors import StepwellError
from stepwell.ir import DYNAMIC, Builder, Operation, TensorType, Value
from stepwell.passes.general.refiner import CASTS, Refiner, Rule, is_dynamic, specialize_arguments
from stepwell.passes.general.scalar_sizes import margin
from stepwell.passes.stablehlo.refine_shapes import refuse_what_is_left, rule_for
from stepwell.passes.stablehlo.size_arithmetic import from_sizes, margins, sizes_of
from stepwell.sizes import Symbol, Undecided, likely

Shapes = tuple[tuple[int, ...], ...]
Fact = tuple[Any, bool]
"""A size that is at least 0 or, with True, just 0."""
Define = Callable[[Operation, Shapes], None]
"""Builds a function's body for its arguments' shapes. An importer has this in the place of a body to refine."""

_MOST_ATTEMPTS = 64
_LENGTH = 192
"""The hint for a sequence's length or an image's side."""
_BATCH_ELEMENTS = 1 << 16
"""A batch is expected to hold about this many elements."""
_SMALL_BATCH, _LARGEST_HINT = 2, 1024


def _substituted(size: Any, changes: dict[Symbol, Any]) -> Any:
    return sizes.evaluate(size, lambda symbol: changes.get(symbol, sizes.of(symbol)))


def _changed(shapes: Shapes, changes: dict[Symbol, Any]) -> Shapes:
    return tuple(tuple(_substituted(size, changes) for size in shape) for shape in shapes)


def _with_hints(shapes: Shapes) -> Shapes:
    """Number the symbols in the order in which they appear. One that only ever leads a shape is taken for a batch."""
    symbols = sizes.symbols_in(size for shape in shapes for size in shape)
    lengths = sizes.symbols_in(size for shape in shapes for size in shape[1:])
    changes = {}
    for number, symbol in enumerate(symbols):
        rows = [shape[1:] for shape in shapes if symbol in sizes.symbols_in(shape[:1])]
        if symbol.low == 0:
            hint = _SMALL_BATCH
        elif symbol in lengths:
            hint = _LENGTH
        elif sizes.symbols_in(size for row in rows for size in row):
            hint = _SMALL_BATCH
        else:
            hint = min(_LENGTH, max(_SMALL_BATCH, _BATCH_ELEMENTS // max(1, *map(math.prod, rows))))
        hint = max(symbol.low, min(max(hint, symbol.hint), symbol.high))
        changes[symbol] = sizes.of(Symbol(number, symbol.low, symbol.high, hint))
    return _changed(shapes, changes)


def _larger_hints(function: Operation) -> dict[Symbol, Any]:
    """The optimiser orders axes by their likely strides, so no symbolic size may be likely to be less than 2."""
    small = (size for type_ in function.types() for size in type_.shape if sizes.is_symbolic(size) and likely(size) < 2)
    symbols = [symbol for symbol in sizes.symbols_in(small) if symbol.hint < min(symbol.high, _LARGEST_HINT)]
    return {symbol: sizes.of(symbol._replace(hint=4 * symbol.hint)) for symbol in symbols}


def _without_common_factors(size: Any) -> Any:
    """Of a size that is to be 0. No symbol is taken for 0 to make it so."""
    for symbol in sizes.symbols_in([size]):
        quotient, rest = sizes.long_division(size, sizes.of(symbol))
        if rest == 0 and sizes.is_symbolic(quotient):
            return _without_common_factors(quotient)
    return size // math.gcd(*size.terms.values())


def _solved(size: Any) -> dict[Symbol, Any] | None:
    """What makes a size 0: one symbol in terms of the others, a multiple in its place, or a bound on it."""
    size = _without_common_factors(size)
    for symbol in sorted(sizes.symbols_in([size]), reverse=True):
        quotient, rest = sizes.long_division(size, sizes.of(symbol))
        if rest == 0 and symbol.low > 0 and sizes.is_symbolic(quotient):
            return _solved(quotient)  # A factor that is not 0 cancels.
        a, b = sizes.split_linear(size, symbol) or (0, 0)
        if a and not sizes.is_symbolic(a) and symbol not in sizes.symbols_in([b]) and b % a == 0:
            return {symbol: -b // a}
    for call in sizes.calls_in(size):
        if call.name == "max":
            for larger, smaller in ((call.x, call.y), (call.y, call.x)):
                if sizes.of(call) - larger in (size, -size):
                    return _bounded(larger - smaller)
        symbol, *others = sizes.symbols_in([call.x, call.y])
        rest = call.x - sizes.of(symbol)
        if call.name == "div" and not others and not sizes.is_symbolic(rest) and call.x % call.y in (size, -size):
            low = max(1, sizes.ceil_div(symbol.low + rest, call.y))
            return {symbol: sizes.of(symbol._replace(low=low, high=(symbol.high + rest) // call.y)) * call.y - rest}
    return None


def _as_difference(size: Any) -> dict[Symbol, Any] | None:
    """For `a - b >= 0`, `a` becomes `b + d`, with a new symbol `d` that may be 0."""
    for symbol in sorted(sizes.symbols_in([size]), reverse=True):
        a, b = sizes.split_linear(size, symbol) or (0, 0)
        if a == 1 and sizes.is_symbolic(b) and symbol not in sizes.symbols_in([b]):
            return {symbol: sizes.of(Symbol(symbol.number + (1 << 16), low=0)) - b}
    return None


def _bounded(size: Any) -> dict[Symbol, Any] | None:
    """The narrower bounds of its one symbol that make a size surely at least 0."""
    symbol, *others = sizes.symbols_in([size])
    values = range(symbol.low, symbol.high + 1)

    def holds(value: int) -> bool:
        return bool(sizes.evaluate(size, lambda _: value) >= 0)

    if others or holds(values[0]) == holds(values[-1]):
        return None
    edge = bisect.bisect_left(values, True, key=lambda value: holds(value) == holds(values[-1]))
    kept = values[edge:] if holds(values[-1]) else values[:edge]
    changes = {symbol: sizes.of(symbol._replace(low=kept[0], high=kept[-1])) if kept[1:] else kept[0]}
    return changes if sizes.surely(_substituted(size, changes), 0) else None


def _narrowed(shapes: Shapes, facts: Sequence[Fact]) -> Shapes:
    """The shapes with as many of the facts built into their symbols as can be."""
    pending = [(*fact, True) for fact in facts]
    while pending:
        size, is_equality, is_given = pending.pop(0)
        if not sizes.is_symbolic(size) or (not is_equality and sizes.surely(size, 0)):
            continue
        # A symbol that is replaced passes its bounds on. Those bring in no further symbol, or this might never end.
        if changes := _solved(size) if is_equality else _bounded(size) or (is_given and _as_difference(size)):
            ((old, new),) = changes.items()
            pending = [(_substituted(fact[0], changes), *fact[1:]) for fact in pending]
            if old.number not in _numbers(new):
                pending += [(new - old.low, False, False), (old.high - new, False, False)]
            shapes = _changed(shapes, changes)
    return _with_hints(shapes)


def _numbers(size: Any) -> list[int]:
    return [symbol.number for symbol in sizes.symbols_in([size])]


def _specialize(function: Operation, shapes: Shapes) -> None:
    """A shape of one dimension for an argument that has none gives its value."""
    attributes, b = func.argument_attributes(function), Builder(function.body, function.body.first, function.location)
    arguments = function.body.arguments
    for argument, shape, each in zip(arguments, shapes, attributes, strict=True):
        if shape and not argument.shape:
            (each[VALUE],) = shape
            is_tensor = isinstance(argument.type, TensorType)
            argument.replace_uses(
                from_sizes(b, shape, argument.type) if is_tensor else b.constant(shape[0], argument.type)
            )
    func.set_signature(function, arg_attrs=attributes)
    specialize_arguments(function, [shape if x.shape else () for x, shape in zip(arguments, shapes, strict=True)])


def _sources(op: Operation | None) -> Iterator[Value]:
    """The small integer values from which an op's sizes are computed."""
    pending, seen = list(op.operands) if op else [], set[Value]()
    while pending:
        value = pending.pop()
        if value not in seen and value.type.is_integer and value.type.is_static and value.type.rank < 3:
            seen.add(value)
            pending += value.owner.operands if value.owner else []
            yield value


def _used_as_sizes(function: Operation, op: Operation | None) -> list[int]:
    """The integer arguments from which an op's sizes are computed."""
    scalars = (x for x in _sources(op) if x.block is function.body and not x.shape)
    return sorted(x.position for x in scalars if not x.type.is_unsigned and x.type.element.width >= 32)


def _ask_signs(op: Operation | None) -> None:
    """A quotient folds only once its dividend is known not to be negative, so ask that of those that the op needs."""
    for division in filter(None, (x.made_by("stablehlo.divide", "stablehlo.remainder") for x in _sources(op))):
        dividends = sizes_of(division.operands[0])
        for size in dividends.ravel().tolist() if dividends is not None else ():
            if not sizes.surely(size, 0) and likely(size) >= 0:
                raise Undecided(f"whether {size} >= 0", size)


class _Narrow(Exception):
    """Refining must start again, with the first of these shapes that works."""

    def __init__(self, choices: list[Shapes]) -> None:
        self.choices = choices


class _Attempt:
    def __init__(self, shapes: Shapes, define: Define | None) -> None:
        self.shapes, self.define, self.facts, self._built_in = shapes, define, list[Fact](), 0

    def _assertion(self, op: Operation, refiner: Refiner) -> Sequence[Value] | None:
        condition = op.operands[0].owner if op.operands else None
        if condition is None or (facts := margins(condition)) is None:
            _ask_signs(op)
            return (rule_for(op) or (lambda *_: None))(op, refiner)
        self.facts += facts
        return []

    def _scalar_assertion(self, op: Operation, refiner: Refiner) -> Sequence[Value] | None:
        if (fact := margin(op.operands[0])) is None:
            return (rule_for(op) or (lambda *_: None))(op, refiner)
        self.facts.append(fact)
        return []

    def _build_facts_in(self) -> None:
        if self._built_in < len(self.facts) and (narrower := _narrowed(self.shapes, self.facts)) != self.shapes:
            raise _Narrow([narrower])
        self._built_in = len(self.facts)

    def _rule_for(self, op: Operation) -> Rule | None:
        is_certain = op.parent_op is not None and op.parent_op.name == "func.func"
        if op.name == "cf.assert" and is_certain:
            return self._scalar_assertion
        if op.name == "stablehlo.custom_call" and op["call_target_name"] == "shape_assertion":
            return self._assertion if is_certain else rule_for(op)
        if not all(result.type.is_integer and result.type.is_static for result in op.results):
            self._build_facts_in()  # Exporters put their assertions first, so they are all learnt at once.
        return rule_for(op)

    def run(self, function: Operation) -> None:
        try:
            if self.define:
                self.define(function, self.shapes)
            else:
                _specialize(function, self.shapes)
                Refiner(self._rule_for).refine_function(function, is_called=False)
            unknown = next((op for op in function.walk() if is_dynamic(op) and op.name not in CASTS), None)
            _ask_signs(unknown)
        except Undecided as question:
            self._build_facts_in()
            raise _Narrow(list(self._answers(question))) from question
        if used := _used_as_sizes(function, unknown):
            free = (sizes.of(Symbol(-1 - position)) for position in used)
            shapes = tuple((next(free),) if position in used else shape for position, shape in enumerate(self.shapes))
            raise _Narrow([_with_hints(shapes)])
        refuse_what_is_left(function)
        if changes := _larger_hints(function):
            raise _Narrow([_with_hints(_changed(self.shapes, changes))])
        conditions = [x for size, is_equality in self.facts for x in ((size, -size) if is_equality else (size,))]
        function.attributes[CONDITIONS] = tuple(conditions)

    def _answers(self, question: Undecided) -> Iterator[Shapes]:
        """The shapes under which a question has an answer. That for typical sizes is tried first."""
        if question.size is not None:
            answers = [question.size] if question.is_equality else [question.size, -question.size - 1]
            for size in sorted(answers, key=lambda size: likely(size) < 0):
                if (narrower := _narrowed(self.shapes, [(size, question.is_equality)])) != self.shapes:
                    yield narrower


def make_symbolic(function: Operation, shapes: Shapes, define: Define | None = None) -> None:
    """Refine a function that calls no other and that nothing calls. A size of DYNAMIC in `shapes` becomes symbolic.

    Symbols that `shapes` already has must have negative numbers.
    """
    numbers = iter(range(sum(map(len, shapes))))
    first = tuple(
        tuple(sizes.of(Symbol(next(numbers))) if size == DYNAMIC else size for size in shape) for shape in shapes
    )
    pending, failure = [_with_hints(first)], Exception()
    for _ in range(_MOST_ATTEMPTS):
        if not pending:
            break
        trial = Builder.before(function).clone(function)
        try:
            _Attempt(pending.pop(), define).run(trial)
        except _Narrow as narrow:
            pending += reversed(narrow.choices)
            failure = Undecided(str(narrow.__cause__))
        except StepwellError as error:
            failure = error
        else:
            function.erase()
            return
        trial.erase()
    raise failure
