"""The pass `stablehlo-refine-shapes`."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects import func
from stepwell.dialects.stablehlo.constraints import compatible
from stepwell.errors import CompileError
from stepwell.ir import DYNAMIC, Builder, Context, Operation, Type, Value, register_pass, symbols
from stepwell.passes.general import refine_types
from stepwell.passes.general.inline import referenced
from stepwell.passes.general.refiner import (
    Refiner,
    Rule,
    has_dynamic_types,
    is_dynamic,
    refine_module,
    refine_shape,
    retype_all,
    sharpen_operands,
)
from stepwell.passes.stablehlo.canonicalize import carry_less, taken_branch
from stepwell.passes.stablehlo.dynamic_ops import static_form
from stepwell.passes.stablehlo.folding import FOLDABLE, fold
from stepwell.passes.stablehlo.size_arithmetic import fold_index_cast, fold_sizes

_DIALECTS = ("stablehlo.", "chlo.")
_KEEP_SHAPE = ("stablehlo.convert", "stablehlo.uniform_quantize", "chlo.constant_like")


def _result_shapes(op: Operation) -> list[tuple[int, ...]]:
    if op.definition.infer is not None:
        return [type_.shape for type_ in op.definition.infer(op)]
    if op.name in _KEEP_SHAPE or op.name == "stablehlo.bitcast_convert":
        shape, declared = op.operands[0].shape, op.result.shape
        return [(*shape[: len(declared)], *declared[len(shape) :])]
    if op.name == "chlo.scan":
        length = op.operands[0].shape[op["dimension"]] if op.group("inputs") else DYNAMIC
        axis, shapes = op["dimension"], [x.shape for x in op.body.terminator.operands]
        count = len(shapes) - len(op.group("inits"))
        return [(*shape[:axis], length, *shape[axis:]) for shape in shapes[:count]] + shapes[count:]
    return [result.shape for result in op.results]


def _plain(op: Operation, refiner: Refiner) -> Sequence[Value] | None:
    b = Builder.before(op)
    sharpen_operands(op)
    refiner.refine_regions(op)
    if (make := static_form(op)) is not None:
        if op.definition.verify is not None:
            op.definition.verify(op)
        if (values := make(op, b)) is not None:
            for value, result in zip(values, op.results, strict=True):
                if not compatible(value.type, result.type):
                    raise op.error(f"is written to give {result.type}, but gives {value.type}")
            return values
    for result, shape in zip(op.results, _result_shapes(op), strict=True):
        refine_shape(result, shape)
    if op.name in FOLDABLE and op.result.type.is_integer and (dense := fold(op)) is not None:
        return [b.value("stablehlo.constant", value=dense)]
    if op.name in FOLDABLE and (folded := fold_sizes(op, b)) is not None:
        return [folded]
    return None


def _branches(op: Operation, refiner: Refiner) -> Sequence[Value] | None:
    return refiner.refine_branches(op, taken_branch(op))


def _while(op: Operation, refiner: Refiner) -> None:
    def enter(loop: Operation, carried: list[Type]) -> None:
        test, body = (region.entry for region in loop.regions)
        retype_all([*test.arguments, *body.arguments, *loop.results], carried * 3)
        refiner.refine_regions(loop)

    carry_less(op, Builder.before(op))  # JAX passes sizes through its loops, and they must stay constants.
    refiner.refine_loop(op, 0, enter)


def _composite(op: Operation, refiner: Refiner) -> Sequence[Value] | None:
    """Each use of a decomposition may have its own shapes, so it is inlined."""
    function = op.lookup(op["decomposition"], "func.func")
    assert function is not None
    if not is_dynamic(op) or len(function.regions[0].blocks) != 1 or _is_recursive(function):
        return None
    return Builder.before(op).inline(function.body, op.operands)


def _index_cast(op: Operation, refiner: Refiner) -> Sequence[Value] | None:
    if (folded := fold_index_cast(op, Builder.before(op))) is not None:
        return [folded]
    return rule(op, refiner) if (rule := refine_types.rule_for(op)) else None


_RULES: dict[str, Rule | None] = {
    "arith.index_cast": _index_cast,
    "stablehlo.case": _branches,
    "stablehlo.composite": _composite,
    "stablehlo.constant": None,
    "stablehlo.if": _branches,
    "stablehlo.return": None,
    "stablehlo.while": _while,
}


def rule_for(op: Operation) -> Rule | None:
    if op.name in _RULES:
        return _RULES[op.name]
    return _plain if op.name.startswith(_DIALECTS) else refine_types.rule_for(op)


def _needs_refining(op: Operation) -> bool:
    return op.name.startswith(_DIALECTS) and (is_dynamic(op) or static_form(op) is not None)


def _reachable(table: dict[str, Operation], roots: Sequence[Operation]) -> set[str]:
    """The symbols that the roots use, directly or through others."""
    found: set[str] = set()
    pending = list(roots)
    while pending:
        names = (referenced(pending.pop()) & table.keys()) - found
        found |= names
        pending += [table[name] for name in names]
    return found


def _is_recursive(function: Operation) -> bool:
    return bool(referenced(function)) and function["sym_name"] in _reachable(symbols(function.module), [function])


def refuse_what_is_left(function: Operation) -> None:
    for op in filter(_needs_refining, function.walk()):
        what = f"@{op['call_target_name']} " if op.name == "stablehlo.custom_call" else ""
        reason = (
            "has a size that changes from one iteration to the next"
            if op.name == "stablehlo.while"
            else "has a size that is not known until the program runs"
        )
        raise op.error(f"{what}{reason}: every size must follow from the shapes of the arguments", CompileError)


@register_pass("stablehlo-refine-shapes")
def stablehlo_refine_shapes(module: Operation, context: Context) -> None:
    """Work out every shape from those of the arguments, check the assertions on them, and use static ops.

    %n = stablehlo.get_dimension_size %x, dim = 0 : (tensor<3xf32>) -> tensor<i32>
    %shape = stablehlo.reshape %n : (tensor<i32>) -> tensor<1xi32>
    %r = stablehlo.dynamic_iota %shape, dim = 0 : (tensor<1xi32>) -> tensor<?xf32>

    becomes

    %r = stablehlo.iota dim = 0 : tensor<3xf32>
    """
    if not any(map(_needs_refining if has_dynamic_types(module) else static_form, module.walk())):
        return
    refine_module(module, rule_for, _needs_refining)
    public = [function for function in func.functions(module) if func.is_public(function)]
    used = _reachable(symbols(module), public)
    for function in func.functions(module):
        if not func.is_public(function) and function["sym_name"] not in used:
            function.erase()
        elif all(argument.type.is_static for argument in function.body.arguments):
            refuse_what_is_left(function)
