"""Calls, branches, loops, tuples, tokens and global variables, of every dialect."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from stepwell.errors import RunError
from stepwell.ir import Block, Operation
from stepwell.reference import numbers
from stepwell.reference.machine import Machine, Meaning, meaning, meanings, uniform
from stepwell.reference.numbers import Array
from stepwell.reference.tensor import mixed, slices

Jump = tuple[Block, list[Any]]


_EXPRESSIONS: dict[str, Meaning] = {
    "stablehlo.composite": lambda m, op, *operands: m.call(op["decomposition"], operands),
    "stablehlo.tuple": lambda m, op, *operands: operands,
    "stablehlo.after_all stablehlo.create_token": lambda m, op, *tokens: np.zeros(0, bool),
    "scf.execute_region stepwell.kernel sdy.named_computation": lambda m, op, *operands: m.region(
        op.regions[0], operands
    ),
    "cf.br": lambda m, op, *operands: (op.successors[0], list(operands)),
    "cf.cond_br": lambda m, op, condition, *operands: _jump(op, 0 if condition else 1, operands),
}
meanings(_EXPRESSIONS)


@meaning("func.call", lanewise=True)
def _call(m: Machine, op: Operation, *operands: Any) -> list[Any]:
    return m.call(op["callee"], operands)


@meaning("stablehlo.optimization_barrier stepwell.optimization_barrier")
@meaning("sdy.sharding_constraint sdy.sharding_group sdy.reshard")
def _identity(m: Machine, op: Operation, *operands: Any) -> list[Any]:
    return list(operands)


@meaning("stablehlo.get_tuple_element")
def _get_tuple_element(m: Machine, op: Operation, members: tuple[Any, ...]) -> Any:
    return members[op["index"]]


@meaning("stablehlo.partition_id stablehlo.replica_id")
def _process_id(m: Machine, op: Operation) -> Array:
    return np.zeros((), op.result.type.dtype)


@meaning("stablehlo.case")
def _case(m: Machine, op: Operation, index: Array) -> list[Any]:
    return m.region(op.regions[int(index) if 0 <= index < len(op.regions) else -1])


@meaning("stablehlo.if scf.if", lanewise=True)
def _if(m: Machine, op: Operation, condition: Array) -> list[Any]:
    region = op.regions[0 if uniform(condition) else 1]
    return m.region(region) if region.blocks else []


@meaning("scf.index_switch")
def _index_switch(m: Machine, op: Operation, index: Array) -> list[Any]:
    cases = list(op["cases"])
    return m.region(op.regions[cases.index(index) + 1 if index in cases else 0])


@meaning("stepwell.choose")
def _choose(m: Machine, op: Operation, number: Any, *options: Any) -> list[Any]:
    return [options[min(max(int(number), 0), len(options) - 1)]]


@meaning("stablehlo.while")
def _stablehlo_while(m: Machine, op: Operation, *initial: Any) -> list[Any]:
    carried = list(initial)
    while m.region(op.regions[0], carried)[0]:
        carried = m.region(op.regions[1], carried)
    return carried


@meaning("scf.while", lanewise=True)
def _while(m: Machine, op: Operation, *initial: Any) -> list[Any]:
    proceed, *passed = m.region(op.regions[0], initial)
    while uniform(proceed):
        proceed, *passed = m.region(op.regions[0], m.region(op.regions[1], passed))
    return passed


@meaning("scf.for", lanewise=True)
def _for(m: Machine, op: Operation, lower: Array, upper: Array, step: Array, *initial: Any) -> list[Any]:
    carried, type_, body = list(initial), op.operands[0].type, op.body
    for i in range(*(uniform(numbers.signed(bound, type_)) for bound in (lower, upper, step))):
        carried = m.block(body, [numbers.narrow(i, type_), *carried])
    return carried


@meaning("scf.parallel")
def _parallel(m: Machine, op: Operation, *operands: Any) -> list[Any]:
    bounds = (m.group(op, name) for name in ("lowerBound", "upperBound", "step"))
    totals, end = m.group(op, "initVals"), op.body.terminator
    for point in itertools.product(*(range(*each) for each in zip(*bounds, strict=True))):
        terms = m.block(op.body, [*map(np.int64, point)])
        totals = [m.region(region, pair)[0] for region, *pair in zip(end.regions, totals, terms, strict=True)]
    return list(totals)


@meaning("scf.forall")
def _forall(m: Machine, op: Operation, *operands: Any) -> list[Any]:
    """The iterations run last to first, which exposes any that depends on an earlier one."""
    bounds = (mixed(m, op, f"static{name}", f"dynamic{name}") for name in ("LowerBound", "UpperBound", "Step"))
    ranges = [reversed(range(*each)) for each in zip(*bounds, strict=True)]
    shared = m.group(op, "outputs")
    results = {argument: np.array(x) for argument, x in zip(op.body.arguments[len(ranges) :], shared, strict=True)}
    for point in itertools.product(*ranges):
        m.block(op.body, [*map(np.int64, point), *shared])
        for insert in op.body.terminator.walk("tensor.parallel_insert_slice"):
            result = results[insert.operand("dest")]
            window = slices(m, insert, result.shape)
            result[window] = m.values[insert.operand("source")].reshape(result[window].shape)
    return list(results.values())


@meaning("cf.switch")
def _switch(m: Machine, op: Operation, flag: Array, *operands: Any) -> Jump:
    values = op["case_values"] or ()
    cases = [int(case) for case in getattr(values, "array", values)]
    return _jump(op, cases.index(int(flag)) + 1 if int(flag) in cases else 0, operands)


def _jump(op: Operation, taken: int, operands: tuple[Any, ...]) -> Jump:
    start = sum(len(block.arguments) for block in op.successors[:taken])
    return op.successors[taken], list(operands[start : start + len(op.successors[taken].arguments)])


@meaning("cf.assert")
def _assert(m: Machine, op: Operation, condition: Array) -> None:
    if not condition:
        raise RunError(op["msg"], op.location)


@meaning("affine.apply affine.min affine.max", lanewise=True)
def _affine(m: Machine, op: Operation, *operands: Array) -> Array:
    map_ = op["map"]
    results = np.array(np.broadcast_arrays(*map_.evaluate(operands[: map_.dims], operands[map_.dims :])), np.int64)
    return results.max(0) if op.name == "affine.max" else results.min(0)


@meaning("ml_program.global_load ml_program.global_load_const")
def _global_load(m: Machine, op: Operation) -> Array:
    name, type_ = op["global"], op.result.type
    if name not in m.state:
        initial = m.symbols[name]["value"]
        m.state[name] = np.zeros(type_.shape, type_.dtype) if initial is None else getattr(initial, "array", initial)
    return np.asarray(m.state[name]).astype(type_.dtype)


@meaning("ml_program.global_store")
def _global_store(m: Machine, op: Operation, x: Array) -> None:
    m.state[op["global"]] = x
