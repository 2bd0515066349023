"""Random valid StableHLO programs, with their arguments."""

from differential.draft import Draft, Program
from differential.rules import grow
from hypothesis import strategies

from stepwell.dialects import func
from stepwell.ir import Block, Builder, Operation, Region, TypedInt, erase_dead, verify
from stepwell.ir.types import i32


def generate(random):
    d = Draft(random)
    grow(d, d.choice([2, 3, 4, 6, 8, 10, 14]))
    results = [d.recent(), *[x for x in d.pool if not x.uses or d.chance(0.1)][-4:]]
    results = results if d.chance(0.1) else list(dict.fromkeys(results))
    d.b.op("func.return", results)

    module = Operation("builtin.module", regions=[Region(Block())])
    function = func.new_function(Builder(module.body), "main", d.entry, [x.type for x in results])
    erase_dead(function)
    used = [(x, array) for x, array in zip(d.entry.arguments, d.arguments, strict=True) if x.uses or d.chance(0.05)]
    d.entry.arguments = [x for x, _ in used]
    func.set_signature(function, arg_attrs=_donations(d, results))
    verify(module)
    return Program(module, [array for _, array in used], "baseline" if d.chance(0.12) else None)


def _donations(d, results):
    free, attributes = dict(enumerate(results)), []
    for argument in d.entry.arguments:
        numbers = [number for number, x in free.items() if x.type is argument.type]
        attributes.append({})
        if numbers and d.chance(0.4):
            number = d.choice(numbers)
            del free[number]
            attributes[-1]["tf.aliasing_output"] = TypedInt(number, i32)
    return attributes


def programs():
    return strategies.randoms(use_true_random=True).map(generate)
