"""while, if, case and barriers."""

from __future__ import annotations

from stepwell.ir import Builder, Operation, Region, Value
from stepwell.ir.types import index
from stepwell.passes.to_linalg.scalars import signless
from stepwell.passes.to_linalg.scope import Rule, Scope, only_element


def _branch(b: Builder, scope: Scope, region: Region) -> Region:
    return b.region((), "scf.yield", lambda inner: scope.inline(inner, region, ()))


def while_(op: Operation, b: Builder, scope: Scope) -> list[Value]:
    def test(inner: Builder, *carried: Value) -> list[Value]:
        return [only_element(inner, scope.inline(inner, op.regions[0], carried)[0]), *carried]

    inits = scope.all(op.operands)
    types = [init.type for init in inits]
    before = b.region(types, "scf.condition", test)
    after = b.region(types, "scf.yield", lambda inner, *carried: scope.inline(inner, op.regions[1], carried))
    return b.op("scf.while", inits, types, regions=[before, after]).results


def if_(op: Operation, b: Builder, scope: Scope) -> list[Value]:
    condition, types = only_element(b, scope[op.operands[0]]), [signless(result.type) for result in op.results]
    return b.op("scf.if", [condition], types, regions=[_branch(b, scope, region) for region in op.regions]).results


def case(op: Operation, b: Builder, scope: Scope) -> list[Value]:
    """The last branch is taken for any index out of range, so it is the default."""
    choice = b.value("arith.index_cast", [only_element(b, scope[op.operands[0]])], index)
    *numbered, default = (_branch(b, scope, region) for region in op.regions)
    types, cases = [signless(result.type) for result in op.results], tuple(range(len(numbered)))
    return b.op("scf.index_switch", [choice], types, regions=[default, *numbered], cases=cases).results


def optimization_barrier(op: Operation, b: Builder, scope: Scope) -> list[Value]:
    return [b.value("stepwell.optimization_barrier", [x]) for x in scope.all(op.operands)]


RULES: dict[str, Rule] = {
    "stablehlo.case": case,
    "stablehlo.if": if_,
    "stablehlo.optimization_barrier": optimization_barrier,
    "stablehlo.while": while_,
}
