"""Common subexpression elimination."""

from __future__ import annotations

from collections.abc import Hashable

from stepwell.ir import Block, Context, Operation, Region, Value, erase_dead, register_pass
from stepwell.ir.attributes import attribute_key


def _key(op: Operation, local: dict[Value, int]) -> Hashable:
    """Equal for ops that compute the same. `local` numbers the values defined inside the outermost op."""
    operands = [local.get(value, value) for value in op.operands] if local else op.operands
    return (
        op.name,
        frozenset(operands) if "commutative" in op.definition.traits else tuple(operands),
        tuple([result.type for result in op.results]),
        attribute_key(op.attributes) if op.attributes else None,
        tuple([_region_key(region, local) for region in op.regions]) if op.regions else (),
        *op.successors,
    )


def _region_key(region: Region, local: dict[Value, int]) -> Hashable:
    return tuple([_block_key(block, local) for block in region.blocks])


def _block_key(block: Block, local: dict[Value, int]) -> Hashable:
    keys: list[Hashable] = [tuple(argument.type for argument in block.arguments)]
    for argument in block.arguments:
        local[argument] = len(local)
    for op in block:
        keys.append(_key(op, local))
        for result in op.results:
            local[result] = len(local)
    return tuple(keys)


class _Scopes:
    """The pure ops that dominate the current one."""

    def __init__(self) -> None:
        self.known: dict[Hashable, Operation] = {}

    def visit_regions(self, op: Operation, loops: Operation | None) -> None:
        """`loops` is the nearest Linalg op, which a `linalg.index` depends on without naming it."""
        scopes = _Scopes() if op.has("isolated") else self
        for region in op.regions if op.name != "vector.mask" else ():
            outer = len(scopes.known)
            for block in region.blocks:
                scopes.visit(block, op if op.has("structured") else loops)
                if block is region.entry:
                    shared = len(scopes.known)
                scopes.forget(shared)
            scopes.forget(outer)

    def forget(self, count: int) -> None:
        while len(self.known) > count:
            self.known.popitem()

    def visit(self, block: Block, loops: Operation | None) -> None:
        for op in block:
            if op.regions:
                self.visit_regions(op, loops)
            if not op.results or not op.is_pure:
                continue
            key = _key(op, {})
            if op.regions or op.name == "linalg.index":
                key = key, loops
            first = self.known.setdefault(key, op)
            if first is not op:
                op.replace(first.results)


def gather_constants(root: Operation) -> None:
    """Start each block with its scalar constants, once each, as MLIR's rewrite driver does."""
    kept: dict[Block, dict[Hashable, Operation]] = {}
    for op in root.walk("arith.constant"):
        block = op.parent
        if block is None or op.result.type is not op.result.type.element:
            continue
        known = kept.setdefault(block, {})
        last = next(reversed(known.values()), None)
        first = known.setdefault(_key(op, {}), op)
        if first is not op:
            op.replace(first.results)
        elif op.previous is not last:
            block.insert(op.detach(), last.next if last else block.first)


@register_pass("cse")
def cse(module: Operation, context: Context) -> None:
    """Compute once what pure ops compute twice, and erase what nothing needs.

    %a = addi %x, %y;  %b = addi %y, %x;  muli %a, %b    ->    %a = addi %x, %y;  muli %a, %a
    """
    _Scopes().visit_regions(module, None)
    erase_dead(module)
