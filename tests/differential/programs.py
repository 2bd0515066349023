"""Random valid programs, with their arguments."""

from dataclasses import dataclass

from differential import rarities  # noqa: F401 (adds its rules)
from differential.draft import Draft
from differential.linalg_rules import LINALG_RULES
from differential.memrefs import write_memref_program
from differential.rules import RULES, grow
from differential.trial import CPUS, Settings
from hypothesis import strategies

from stepwell.dialects import func
from stepwell.ir import Builder, Operation, TypedInt, erase_dead, verify
from stepwell.ir.types import i32

_ABOUT_BUFFERS = """binary binary unary concatenate concatenate rotate_halves pad slice_ reshape transpose reverse
dot reduce dynamic_slice dynamic_update_slice dynamic_update_slice loop loop branch branch oddities generic move_slice
for_loop"""
BUFFER_RULES = [{rule.__name__: rule for rule in RULES + LINALG_RULES}[name] for name in _ABOUT_BUFFERS.split()]


@dataclass
class Program:
    module: Operation
    arguments: list
    settings: Settings


def generate(random, with_linalg=True, buffers_only=False):
    """With `buffers_only`, a tiny program of updates and views, to be interpreted once it has its buffers."""
    rules = RULES + LINALG_RULES if with_linalg and random.random() < 0.3 else RULES
    if random.random() < 0.6:  # With few kinds of op, each meets the others and itself more often.
        rules = random.sample(rules, random.choice([3, 5, 8]))
    d = Draft(random, random.sample(BUFFER_RULES, 12), ["tiny"]) if buffers_only else Draft(random, rules)
    results = []
    if with_linalg and d.scale in ("tiny", "small") and d.chance(0.15):
        write_memref_program(d)
    else:
        grow(d, d.choice([1, 2, 3] if d.scale == "huge" else [2, 3, 4, 6, 8, 10, 14]))
        results = [d.recent(), *[x for x in d.pool if not x.uses or d.chance(0.1)][-4:]]
        results = results if d.chance(0.1) else list(dict.fromkeys(results))
    d.b.op("func.return", results)

    module = d.module
    function = func.new_function(Builder(module.body), "main", d.entry, [x.type for x in results])
    erase_dead(function)
    used = [(x, array) for x, array in zip(d.entry.arguments, d.arguments, strict=True) if x.uses or d.chance(0.05)]
    d.entry.arguments = [x for x, _ in used]
    func.set_signature(function, arg_attrs=donations(d, results))
    verify(module)
    settings = Settings(
        cpu=d.choice(CPUS),
        small_caches=d.chance(0.3),
        quantize_activations=d.choice(["i8", "i16"]) if d.chance(0.1) and d.flavour != "special" else None,
        resume_from=d.choice(["stablehlo", "linalg", "vector"]) if d.chance(0.06) else None,
    )
    return Program(module, [array for _, array in used], Settings(interpret=True) if buffers_only else settings)


def donations(d, results):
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
