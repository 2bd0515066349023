"""Checks the structure that all ops share, then each op's own constraints."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from stepwell.ir.core import Block, Operation, Region, Value
from stepwell.ir.definition import REQUIRED, SEGMENTS, UNREGISTERED, Groups


def verify(root: Operation) -> None:
    """Raise a VerifyError at the first invalid op."""
    ops = _distinct(root.walk())
    for op in ops:
        _verify_structure(op)
    _verify_dominance(root, set())
    for op in ops:
        if op.definition.verify is not None:
            op.definition.verify(op)
        elif op.definition.infer is not None and list(types := op.definition.infer(op)) != [x.type for x in op.results]:
            raise op.error(f"expects the result type {', '.join(map(str, types))}, found {op.results[0].type}")


def _distinct(ops: list[Operation]) -> list[Operation]:
    """The ops, without each `self_contained` one that is like an earlier one. Copies share their attributes' values."""
    first: dict[Hashable, Operation] = {}
    for op in ops:
        key: Hashable = op
        if "self_contained" in op.definition.traits and not (op.regions or op.successors):
            types = [value.type for value in op.operands + op.results]
            key = (op.name, op.parent, len(op.operands), *types, *op.attributes, *map(id, op.attributes.values()))
        first.setdefault(key, op)
    return list(first.values())


def _verify_count(op: Operation, what: str, groups: Groups, count: int, sizes: Sequence[int] | None = None) -> None:
    if sizes is None and not groups.variadic and count == len(groups.names):
        return
    sizes = groups.sizes(count) if sizes is None else sizes
    if len(sizes) != len(groups.marks) or sum(sizes) != count or not all(map(_fits, sizes, groups.marks)):
        declared = ", ".join(name + mark for name, mark in zip(groups.names, groups.marks, strict=True))
        raise op.error(f"expects the {what} ({declared}), but has {count}")


def _fits(size: int, mark: str) -> bool:
    return size == 1 or (size == 0 and mark != "") or (size > 1 and mark == "*")


def _verify_structure(op: Operation) -> None:
    definition = op.definition
    if op.successors and any(block.parent is not None and block is block.parent.entry for block in op.successors):
        raise op.error("cannot branch to the entry block")
    if definition is UNREGISTERED:
        return
    if definition.segmented and SEGMENTS not in op.attributes:
        raise op.error(f"requires the attribute '{SEGMENTS}'")
    segments = op.attributes[SEGMENTS] if definition.segmented else None
    _verify_count(op, "operands", definition.operands, len(op.operands), segments)
    _verify_count(op, "results", definition.results, len(op.results))
    if op.regions or definition.regions.names:
        _verify_count(op, "regions", definition.regions, len(op.regions))
    for name, kind in definition.attributes.items():
        if kind.default is REQUIRED and name not in op.attributes:
            raise op.error(f"requires the attribute '{name}'")
    if op.has("terminator") and op.next is not None:
        raise op.error("must be the last op of its block")
    for region in op.regions if op.name != "builtin.module" and not op.has("no_terminator") else ():
        for block in region.blocks:
            if block.last is None or not (block.last.has("terminator") or block.last.definition is UNREGISTERED):
                raise op.error("has a block that does not end in a terminator")


def _verify_dominance(op: Operation, visible: set[Value]) -> None:
    if op.has("isolated"):
        visible = set()
    for region in op.regions:
        dominators = _dominators(region)
        for block in region.blocks:
            inherited = (other for other in dominators.get(block, ()) if other is not block)
            defined = [*block.arguments, *(value for other in inherited for value in _definitions(other))]
            visible.update(defined)
            for inner in block:
                if not visible.issuperset(inner.operands):
                    position = next(i for i, operand in enumerate(inner.operands) if operand not in visible)
                    raise inner.error(f"uses operand {position} where it is not defined")
                if inner.regions:
                    _verify_dominance(inner, visible)
                visible.update(inner.results)
                defined += inner.results
            visible.difference_update(defined)


def _definitions(block: Block) -> list[Value]:
    return [*block.arguments, *(result for op in block for result in op.results)]


def _dominators(region: Region) -> dict[Block, set[Block]]:
    """For each block after the entry, the blocks that every path to it passes through."""
    blocks = region.blocks
    if len(blocks) < 2:
        return {}
    predecessors: dict[Block, list[Block]] = {block: [] for block in blocks}
    for block in blocks:
        for successor in block.last.successors if block.last else ():
            predecessors[successor].append(block)
    dominators = {block: set(blocks) for block in blocks} | {blocks[0]: {blocks[0]}}
    changed = True
    while changed:
        changed = False
        for block in blocks[1:]:
            common = set(blocks).intersection(*(dominators[p] for p in predecessors[block])) | {block}
            changed |= common != dominators[block]
            dominators[block] = common
    return dominators
