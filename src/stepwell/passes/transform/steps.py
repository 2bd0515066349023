"""What each op of a transform script does. The rewriting itself is the pipeline's code."""

from __future__ import annotations

import importlib
import inspect
import pkgutil
from collections.abc import Callable, Sequence
from typing import TypeVar

from stepwell import passes
from stepwell.dialects import linalg
from stepwell.errors import CompileError, StepwellError
from stepwell.ir import Block, Builder, Context, Declined, Operation, Region, Rewrite, Value, apply_rewrites, erase_dead
from stepwell.ir.attributes import attribute_key
from stepwell.ir.passes import PASSES, Pass
from stepwell.passes import canonicalize
from stepwell.passes.general.cse import cse, gather_constants
from stepwell.passes.linalg.generalize import generalize
from stepwell.passes.linalg.specialize import specialize
from stepwell.passes.transform import vector_cleanup
from stepwell.passes.transform.tiling import tile
from stepwell.passes.transform.vectorize import vectorize
from stepwell.passes.vector import flatten, masks

T = TypeVar("T")
Handle = list[Operation]
Step = Callable[[Operation, Sequence[Handle], Context], Sequence[Handle]]

STEPS: dict[str, Step] = {}

_INTERFACES: dict[str, Callable[[Operation], bool]] = {
    "LinalgOp": linalg.is_structured,
    "TilingInterface": linalg.is_structured,
    "LoopLikeInterface": lambda op: op.name in ("scf.for", "scf.forall", "scf.while"),
}
_PATTERNS: dict[str, Callable[[], Sequence[Rewrite]]] = {
    "canonicalization": lambda: canonicalize.REWRITES,
    "vector.drop_unit_dims_with_shape_cast": flatten.unit_dimension_rewrites,
    "vector.flatten_vector_transfer_ops": lambda: [flatten.flatten_transfer, *flatten.unit_dimension_rewrites()],
    "vector.lower_masked_transfers": lambda: [masks.unmask_transfer],
    "vector.reduction_to_contract": lambda: vector_cleanup.CONTRACTIONS,
    "vector.transfer_permutation_patterns": lambda: vector_cleanup.PERMUTATIONS,
}


def _step(name: str) -> Callable[[Step], Step]:
    return lambda function: STEPS.setdefault(f"transform.{name}", function)


def _failure(step: Operation, op: Operation, reason: str) -> StepwellError:
    place = f" at {op.location}" if op.location else ""
    return step.error(f"cannot be applied to the '{op.name}'{place}: {reason}", CompileError)


def _applied(step: Operation, op: Operation, function: Callable[[Operation], T | Declined]) -> T:
    outcome = function(op) if op.parent else Declined("it has no place in the program, or is in the handle twice")
    if isinstance(outcome, Declined):
        raise _failure(step, op, outcome.reason)
    return outcome


# Finding ops.


@_step("structured.match")
def _match(step: Operation, handles: Sequence[Handle], _: Context) -> Sequence[Handle]:
    def has_attribute(op: Operation, name: str, wanted: object) -> bool:
        kind, value = op.definition.attributes.get(name), op.attributes.get(name)
        return value is not None and attribute_key(kind.encode(value) if kind else value) == attribute_key(wanted)

    def matches(op: Operation) -> bool:
        return (
            (step["ops"] is None or op.name in step["ops"])
            and (step["interface"] is None or _INTERFACES[step["interface"]](op))
            and (step["filter_result_type"] is None or [x.type for x in op.results] == [step["filter_result_type"]])
            and all(has_attribute(op, name, wanted) for name, wanted in (step["op_attrs"] or {}).items())
        )

    return [list(dict.fromkeys(op for root in handles[0] for op in _innermost_first(root) if matches(op)))]


def _innermost_first(root: Operation) -> list[Operation]:
    inner = (op for region in root.regions for block in region.blocks for op in block)
    return [*(found for op in inner for found in _innermost_first(op)), root]


@_step("get_parent_op")
def _get_parent(step: Operation, handles: Sequence[Handle], _: Context) -> Sequence[Handle]:
    parents = []
    for op in handles[0]:
        fitting = [
            parent
            for parent in op.ancestors()
            if step["op_name"] in (None, parent.name) and (parent.has("isolated") or not step["isolated_from_above"])
        ]
        if len(fitting) < step["nth_parent"]:
            if step["allow_empty_results"]:
                return [[]]
            raise _failure(step, op, "it has no such parent")
        parents.append(fitting[step["nth_parent"] - 1])
    return [list(dict.fromkeys(parents)) if step["deduplicate"] else parents]


@_step("split_handle")
def _split(step: Operation, handles: Sequence[Handle], _: Context) -> Sequence[Handle]:
    (ops,) = handles
    if len(ops) not in (0, len(step.results)):
        raise step.error(f"expects a handle to {len(step.results)} ops, found {len(ops)}", CompileError)
    return [ops[number : number + 1] for number in range(len(step.results))]


@_step("cast")
@_step("merge_handles")
def _merge(step: Operation, handles: Sequence[Handle], _: Context) -> Sequence[Handle]:
    ops = [op for handle in handles for op in handle]
    return [list(dict.fromkeys(ops)) if step.attributes.get("deduplicate") else ops]


# Rewriting structured ops.


@_step("structured.specialize")
@_step("structured.generalize")
def _rename(step: Operation, handles: Sequence[Handle], _: Context) -> Sequence[Handle]:
    """An op that already has the form is passed through."""
    to_named = step.name.endswith("specialize")

    def convert(op: Operation) -> Operation | Declined:
        if not linalg.is_structured(op):
            return Declined("it is not a structured op")
        if (op.name == "linalg.generic") != to_named:
            return op
        made = (specialize if to_named else generalize)(op, Builder.before(op))
        if not isinstance(made, Operation):
            return made if isinstance(made, Declined) else Declined("it has no other form")
        op.replace(made.results)
        return made

    return [[_applied(step, op, convert) for op in handles[0]]]


@_step("structured.tile_using_for")
def _tile(step: Operation, handles: Sequence[Handle], _: Context) -> Sequence[Handle]:
    def sizes(op: Operation) -> list[int | Value]:
        b, flags = Builder.before(op), step["scalable_sizes"] or [False] * len(step["static_sizes"])
        return [
            b.value("arith.muli", [b.constant(size), b.value("vector.vscale")]) if scalable and size else size
            for size, scalable in zip(step["static_sizes"], flags, strict=True)
        ]

    tiled = [_applied(step, op, lambda op: tile(op, sizes(op), step["static_interchange"])) for op in handles[0]]
    return [[each.op for each in tiled], *([each.loops[n] for each in tiled] for n in range(len(step.results) - 1))]


@_step("structured.vectorize")
def _vectorize(step: Operation, handles: Sequence[Handle], _: Context) -> Sequence[Handle]:
    counts = step["static_vector_sizes"]
    sizes = list(zip(counts, step["scalable_sizes"] or [False] * len(counts), strict=True))
    for op in handles[0]:
        _applied(step, op, lambda op: vectorize(op, sizes))
    return []


@_step("structured.vectorize_children_and_apply_patterns")
def _vectorize_children(step: Operation, handles: Sequence[Handle], context: Context) -> Sequence[Handle]:
    """The ops that cannot be vectorised stay, and a remark says why."""
    rewrites = [*canonicalize.REWRITES, *vector_cleanup.SLICES]
    if not step["disable_transfer_permutation_map_lowering_patterns"]:
        rewrites += vector_cleanup.PERMUTATIONS
    if not step["disable_multi_reduction_to_contract_patterns"]:
        rewrites += vector_cleanup.CONTRACTIONS
    for root in dict.fromkeys(handles[0]):
        if not root.has("isolated"):
            raise _failure(step, root, "it is not isolated from above, as a function or a module is")
        for op in filter(linalg.is_structured, root.walk()):
            if op.parent is not None:
                declined = vectorize(op, flatten_depthwise=step["flatten_1d_depthwise_conv"])
                context.remark("vectorize", op, declined.reason if declined else None)
        apply_rewrites(root, rewrites, context)
        gather_constants(root)
    return handles


# Running passes.


def _run_on(step: Operation, op: Operation, pass_: Pass, context: Context, **options: object) -> None:
    """A pass takes a module, so a function is moved into a temporary one, with the other symbols declared."""
    if op.name == "builtin.module":
        pass_(op, context, **options)
        return
    home, place = op.parent, op.next
    if op.name != "func.func" or home is None:
        raise _failure(step, op, "a pass runs on a module or a function")
    module = Operation("builtin.module", regions=[Region(Block())], location=op.location)
    others = [_declaration(other) for other in home if other is not op]
    visibility = op.attributes.pop("sym_visibility", None)
    for member in (*others, op.detach()):
        module.body.insert(member)
    try:
        pass_(module, context, **options)
    finally:
        op.attributes["sym_visibility"] = visibility
        for member in module.body:
            if member not in others:
                home.insert(member.detach(), place)


def _declaration(op: Operation) -> Operation:
    if op.name != "func.func":
        return op.clone()
    return Operation(op.name, attributes={**op.attributes, "sym_visibility": "private"}, regions=[Region()])


@_step("apply_registered_pass")
def _apply_pass(step: Operation, handles: Sequence[Handle], context: Context) -> Sequence[Handle]:
    for found in pkgutil.walk_packages(passes.__path__, f"{passes.__name__}."):
        importlib.import_module(found.name)
    pass_ = PASSES.get(step["pass_name"])
    if pass_ is None:
        raise step.error(
            f"names the unknown pass '{step['pass_name']}': see `stepwell opt --list-passes`", CompileError
        )
    options = {name.replace("-", "_"): value for name, value in step["options"].items()}
    for name in options.keys() - list(inspect.signature(pass_.function).parameters)[2:]:
        raise step.error(f"gives '{pass_.name}' the option '{name}', which it does not have", CompileError)
    for op in dict.fromkeys(handles[0]):
        _run_on(step, op, pass_, context, **options)
    return handles


@_step("apply_cse")
def _apply_cse(step: Operation, handles: Sequence[Handle], context: Context) -> Sequence[Handle]:
    for op in handles[0]:
        cse(op, context)
    return []


@_step("apply_dce")
def _apply_dce(step: Operation, handles: Sequence[Handle], _: Context) -> Sequence[Handle]:
    for op in handles[0]:
        erase_dead(op)
    return []


@_step("apply_patterns")
def _apply_patterns(step: Operation, handles: Sequence[Handle], context: Context) -> Sequence[Handle]:
    names = [inner.name.removeprefix("transform.apply_patterns.") for inner in step.walk()[1:]]
    for op in handles[0]:
        apply_rewrites(op, [rule for name in names for rule in _PATTERNS[name]()], context)
        if step["apply_cse"]:
            cse(op, context)
    return []
