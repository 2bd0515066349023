"""What the compiler made of a profiled program: its text at each stage, and the plan of its arena."""

from __future__ import annotations

from dataclasses import dataclass

from stepwell import pipeline
from stepwell.api.compiling import compiling
from stepwell.ir import MemRefType, Operation, Value, constant_of, symbols, to_text
from stepwell.report.profile import Profile


@dataclass(frozen=True)
class Temporary:
    """A buffer in the arena. `first` and `last` count the function's kernel calls, in the order of its text."""

    type: str
    offset: int
    size: int
    first: int
    last: int


def lower(profile: Profile) -> tuple[dict[str, str], list[Temporary]]:
    """The texts leave out the weights. Each stage is compiled afresh, so it is what `--emit` prints."""
    texts, plan = {}, []
    for stage in ("stablehlo", "linalg", "vector"):
        prepared = profile.prepare()
        with compiling():
            pipeline.lower(prepared.module, profile.recipe.context(), stage)
        texts[stage] = to_text(prepared.module, weights=False)
        if stage == "linalg":
            symbol = next(symbol for symbol, name in prepared.names.items() if name == profile.entry.name)
            plan = temporaries(symbols(prepared.module)[symbol])
    return texts | {stage: profile.recipe.text(profile.prepare(), stage) for stage in ("llvm", "asm")}, plan


def temporaries(function: Operation) -> list[Temporary]:
    """The `memref.view`s of the arena, each from its first use to its last, through whatever views are made of it."""
    views: dict[Value, Operation] = {}
    steps: dict[Operation, list[int]] = {}
    step = 0
    for op in function.walk():
        used = [views[operand] for operand in op.operands if operand in views]
        if op.name == "memref.view" and not used:
            views[op.result] = op
        elif used and not op.regions and len(op.results) == 1 and isinstance(op.result.type, MemRefType):
            views[op.result] = used[0]
        else:
            for view in used:
                steps.setdefault(view, []).append(step)
        step += op.name == "func.call"
    return [
        Temporary(type_.text, int(offset), type_.size * type_.item_bytes, used_at[0], used_at[-1])
        for view, used_at in steps.items()
        if (type_ := view.result.type).is_static and (offset := constant_of(view.operands[1])) is not None
    ]
