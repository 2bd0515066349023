"""Orders updates after the reads of what they overwrite, so that they can happen in place."""

from __future__ import annotations

from stepwell.dialects.func import functions
from stepwell.ir import Block, Context, Operation, Value, register_pass
from stepwell.nests.nest import is_static_view

_UPDATES = ("tensor.insert_slice", "tensor.insert", "vector.transfer_write")


def _users(value: Value, block: Block) -> list[Operation]:
    """The ops of the block that use a value or a static view of it, or that hold an op that does."""
    found, pending = [], [value]
    while pending:
        for user in pending.pop().uses:
            pending += user.results if is_static_view(user) else []
            found += [op for op in (user, *user.ancestors()) if op.parent is block]
    return found


@register_pass("delay-updates")
def delay_updates(module: Operation, context: Context) -> None:
    """Move an update of a tensor below the other uses of that tensor, when nothing needs its result sooner.

    %new = insert %x into %old;  %y = extract %old    ->    %y = extract %old;  %new = insert %x into %old
    """
    for function in functions(module):
        positions: dict[Block, dict[Operation, float]] = {}
        for op in reversed(function.walk(*_UPDATES)):
            block, destination = op.parent, op.operands[1]
            if block is None or not op.results or len(destination.uses) == 1 or destination.made_by("tensor.empty"):
                continue
            if block not in positions:
                positions[block] = {each: position for position, each in enumerate(block)}
            position = positions[block]
            last = max(_users(destination, block), key=position.__getitem__)
            needed = min((position[user] for user in _users(op.result, block)), default=0)
            if position[op] < position[last] < needed:
                block.insert(op.detach(), last.next)
                assert op.next is not None
                position[op] = (position[last] + position[op.next]) / 2
