"""Random programs with symbolic sizes. The usual rules make them, from a draft whose shapes may hold symbols."""

import functools
import math
from dataclasses import dataclass

import numpy as np
from differential import rarities
from differential.draft import Draft, Unsuitable, require, u64
from differential.exporting import SIZE_ATTRIBUTES, export, instantiate, symbols_of
from differential.programs import donations
from differential.rules import RULES, grow
from differential.trial import CPUS, Settings

from stepwell import sizes
from stepwell.dialects import func
from stepwell.errors import VerifyError
from stepwell.ir import Builder, Operation, TensorType, erase_dead, verify
from stepwell.ir.types import i8, i32, i64
from stepwell.sizes import Symbol, Undecided, is_symbolic

_NOT_EXPORTED = rarities.call, rarities.through_a_tuple, rarities.computed_shape, rarities.random_bits
_RULES = [rule for rule in RULES if rule not in _NOT_EXPORTED]
_MOST_ELEMENTS = 80_000
_BOUNDS = [(40,), (70,), (300,), (1100,), (5, 40), (9, 70), (20, 20), (35, 70), (3, 200), (3, 9, 35), (4, 18, 18)]
"""The greatest value of each symbol. Only the rules know these: to the compiler, a `?` may be any size."""


class SymbolicDraft(Draft):
    """An argument of symbolic shape is a function that makes the array, given its shape."""

    def __init__(self, random, rules):
        super().__init__(random, rules, ["tiny", "small"])
        self.symbols = [Symbol(number, 1, high, high) for number, high in enumerate(self.choice(_BOUNDS))]

    def between(self, least, greatest):
        if not symbols_of((least, greatest)):
            return super().between(least, greatest)
        require(sizes.surely(greatest, least))
        near = [least + step for step in (1, 2) if sizes.surely(greatest, least + step)]
        return self.choice([least, greatest, (least + greatest) // 2, *near])

    def size(self, most=1 << 30):
        most, n = sizes.greatest(most), sizes.of(self.choice(self.symbols))
        size = self.choice([n] * 8 + [n + 1, n + 3, 2 * n, 4 * n])
        return size if self.chance(0.5) and sizes.greatest(size) <= most else super().size(most)

    def room(self, shape):
        return _MOST_ELEMENTS // max(math.prod(map(sizes.greatest, shape)), 1)

    def argument(self, shape, element, make):
        require(self.room(shape))
        self.arguments.append(make)
        return self.entry.add_argument(TensorType(shape, element))

    def fresh(self, shape, element):
        if not symbols_of(shape):
            return super().fresh(shape, element)
        return self.argument(shape, element, lambda shape: self.array(shape, element))

    def splat(self, value, shape, element):
        if not symbols_of((value, *shape)):
            return super().splat(value, shape, element)
        if not is_symbolic(value):
            return self.broadcast(super().splat(value, (), element), shape, ())
        return self.broadcast(
            self.convert(self.op("stepwell.sizes", to=TensorType((), i32), values=(value,)), element), shape, ()
        )

    def indices(self, shape, limit):
        if symbols_of(shape):
            element = self.choice([i32, i32, i64, i8])
            return self.argument(shape, element, lambda shape: self.index_array(shape, sizes.likely(limit), element))
        return super().indices(shape, sizes.likely(limit))

    def ops(self, name, *operands, to=None, **details):
        symbolic = {key for key, value in details.items() if symbols_of(value)}
        require(symbolic <= set(SIZE_ATTRIBUTES.get(name.removeprefix("stablehlo."), ())))
        require(not (name == "dynamic_slice" and symbolic and operands[1].type.element is u64))  # It is read as an i64.
        results = super().ops(name, *operands, to=to, **details)
        require(all(self.room(x.shape) for x in results))
        return results


def _if_decided(rule, d, x):
    try:
        return rule(d, x)
    except Undecided:
        raise Unsuitable from None


@dataclass
class SymbolicProgram:
    module: Operation
    """With symbols in its types."""
    text: str
    """With `?` in their place."""
    draft: SymbolicDraft
    settings: Settings

    def choose_sizes(self):
        """All 1, two at random, and one with a symbol at 0."""
        d, symbols = self.draft, sizes.symbols_in(size for x in self.draft.entry.arguments for size in x.shape)
        small, large, zero = ({x: d.between(1 + x.high * half // 2, x.high) for x in symbols} for half in (0, 1, 0))
        return [dict.fromkeys(symbols, 1), small, large, zero | {d.choice(symbols): 0}]

    def at(self, values):
        """The static program for these values of the symbols, and its arguments. None if it is not valid."""
        try:
            verify(module := instantiate(self.module, values))
        except VerifyError:
            if all(values.values()):
                raise
            return None
        pairs = zip(self.draft.arguments, module.body.first.body.arguments, strict=True)
        return module, [np.asarray(each(x.shape)) if callable(each) else each for each, x in pairs]


def _finish(d, results):
    d.b.op("func.return", results)
    function = func.new_function(Builder(d.module.body), "main", d.entry, [x.type for x in results])
    erase_dead(function)
    kept = [(x, each) for x, each in zip(d.entry.arguments, d.arguments, strict=True) if x.uses]
    d.entry.arguments, d.arguments = [x for x, _ in kept], [each for _, each in kept]
    used = symbols_of([[x.shape for x in function.types()], [list(op.attributes.values()) for op in function.walk()]])
    for n in map(sizes.of, sorted(used)):  # Each symbol is the size of an argument, or else nothing gives its value.
        if not any(n in x.shape for x in d.entry.arguments):
            d.fresh([n], i8)
    func.set_signature(function, arg_attrs=donations(d, results))


def generate(random):
    rules = random.sample(_RULES, random.choice([3, 5, 8])) if random.random() < 0.5 else _RULES
    d = SymbolicDraft(random, [functools.partial(_if_decided, rule) for rule in rules])
    while not symbols_of(shape := d.shape()):
        pass
    d.pool.append(d.fresh(shape, d.element()))
    grow(d, d.choice([1, 2, 2, 3, 3, 4, 6]))
    results = list(dict.fromkeys([d.pool[-1], *[x for x in d.pool[1:] if not x.uses or d.chance(0.1)][-2:]]))
    _finish(d, results)
    if not any(symbols_of(x.shape) for x in d.entry.arguments):
        return generate(random)
    text = export(d.module, asserts=d.chance(0.6), like_tensorflow=d.chance(0.25))
    return SymbolicProgram(d.module, text, d, Settings(d.choice(CPUS), small_caches=d.chance(0.4)))
