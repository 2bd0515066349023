"""Replaces calls by the bodies of the functions that they call."""

from __future__ import annotations

from collections.abc import Iterator

from stepwell.dialects.func import functions, is_public
from stepwell.dialects.stepwell import KERNEL
from stepwell.errors import CompileError
from stepwell.ir import Builder, Context, Operation, SymbolRef, register_pass

MAX_OPS = 5_000_000
"""How large a function may grow by inlining."""


def _inlined_size(root: Operation, callees: dict[str, Operation]) -> int:
    """How many ops a function will have. A function that it reaches must not call itself."""
    sizes: dict[Operation, int] = {}
    path: dict[Operation, Iterator[Operation]] = {root: iter(root.walk("func.call"))}
    while path:
        function = next(reversed(path))
        call = next(path[function], None)
        if call is None:
            del path[function]
            ops = function.walk()
            called = (callees.get(op["callee"]) for op in ops if op.name == "func.call")
            sizes[function] = len(ops) + sum(sizes[callee] for callee in called if callee)
        elif (callee := callees.get(call["callee"])) in path:
            raise call.error(f"makes @{call['callee']} recursive, which cannot be compiled: use a loop", CompileError)
        elif callee is not None and callee not in sizes:
            path[callee] = iter(callee.walk("func.call"))
    return sizes[root]


def _inline_call(call: Operation, callee: Operation) -> list[Operation]:
    """Replace the call, and return the calls that the copied body makes."""
    b, previous = Builder.before(call), call.previous
    if len(callee.regions[0].blocks) == 1:
        results = b.inline(callee.body, call.operands)
    else:
        region = callee.regions[0].clone()
        for argument, operand in zip(region.entry.arguments, call.operands, strict=True):
            argument.replace_uses(operand)
        region.entry.arguments = []
        for end in (block.terminator for block in region.blocks):
            if end.name == "func.return":
                Builder.before(end).op("scf.yield", end.operands)
                end.erase()
        results = b.op("scf.execute_region", (), [value.type for value in call.results], regions=[region]).results
    calls = []
    op = previous.next if previous else b.block.first
    while op is not None and op is not call:
        if op.regions or op.name == "func.call":
            calls += op.walk("func.call")
        op = op.next
    call.replace(results)
    return calls


def referenced(op: Operation) -> set[str]:
    """The symbols that the op and the ops inside it name."""
    ops = op.walk()
    names = {inner["callee"] for inner in ops if inner.name == "func.call"}
    pending = [attribute for inner in ops for attribute in inner.attributes.values()]
    while pending:
        attribute = pending.pop()
        if isinstance(attribute, SymbolRef):
            names.add(attribute)
        elif isinstance(attribute, (tuple, dict)):
            pending += attribute.values() if isinstance(attribute, dict) else attribute
    return names


@register_pass("inline")
def inline(module: Operation, context: Context) -> None:
    """Inline every call, other than of a kernel, and drop the private functions that nothing needs.

    %y = call @square(%x)    ->    %y = arith.mulf %x, %x
    """
    defined = functions(module)
    if len(defined) == 1 and not defined[0].walk("func.call"):
        return
    callees = {function["sym_name"]: function for function in defined if KERNEL not in function.attributes}
    has_entry = any(map(is_public, defined))
    unused = {op["sym_name"]: op for op in module.body if op.name == "func.func" and has_entry and not is_public(op)}
    pending = [op for op in module.body if op.attributes.get("sym_name") not in unused]
    while pending:
        root = pending.pop()
        if root.name == "func.func" and (calls := root.walk("func.call")):
            if _inlined_size(root, callees) > MAX_OPS:
                raise root.error(f"has more than {MAX_OPS} ops once its calls are inlined", CompileError)
            while calls:
                call = calls.pop()
                if call["callee"] in callees:
                    calls += _inline_call(call, callees[call["callee"]])
        if unused:
            pending += [unused.pop(name) for name in sorted(referenced(root)) if name in unused]
    for function in unused.values():
        function.erase()
