"""Runs blocks, one op at a time, by looking each op up in a table.

A tensor, vector or scalar is a NumPy array, which is never changed. A memref is a `memref.View`, and a tuple a tuple.

A region of scalar ops, such as the body of a reduction, can also run on whole arrays, with one *lane* for each time
that it would have run. Ops that allow this are marked `lanewise`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from stepwell.errors import RunError
from stepwell.ir import Block, Operation, Region, Type, Value, VectorType, symbols
from stepwell.reference.numbers import Array, narrow, widen

Meaning = Callable[..., Any]
"""`(machine, op, *operands)` gives the op's result, or a list of its results."""
_Meaning = TypeVar("_Meaning", bound=Meaning)

MEANINGS: dict[str, Meaning] = {}
LANEWISE: set[str] = set()


def meaning(names: str, lanewise: bool = False) -> Callable[[_Meaning], _Meaning]:
    def register(function: _Meaning) -> _Meaning:
        MEANINGS.update(dict.fromkeys(names.split(), function))
        LANEWISE.update(names.split() if lanewise else ())
        return function

    return register


def meanings(table: Mapping[str, Meaning]) -> None:
    """Define the ops whose meaning is one expression. A key may name several."""
    for names, function in table.items():
        meaning(names)(function)


class Divergent(Exception):
    """Lanes disagree on a branch, so each must run alone."""


def uniform(x: Array) -> int:
    """The one value that all lanes have."""
    if np.ndim(x) and (x.size == 0 or (x != x.flat[0]).any()):
        raise Divergent
    return int(x.flat[0])


class Factors(NamedTuple):
    """What a sum of products is made from: it is `bilinear(x, y)`."""

    bilinear: Callable[[Array, Array], Array]
    x: Array
    y: Array


class Rounding:
    """How wide results become values. This one rounds each to its type; others explore what a compiler may do."""

    longest_ordered_sum = 256
    """Up to this many terms, a plain sum is rounded after each, in order. Any other sum is a `total`."""

    boldness = 1
    """The factor by which its errors exceed the usual ones."""

    def hold(self, x: Array, type_: Type) -> Array:
        """A value that is exactly of its type: an argument, a constant or the result of a conversion."""
        return x

    def result(self, exact: Array, type_: Type, operands: Sequence[Array] = (), approximate: bool = False) -> Array:
        """The result of arithmetic on wide `operands`. IEEE does not fix the last bits of an `approximate` one."""
        return narrow(exact, type_)

    def total(
        self, exact: Array, type_: Type, magnitude: Callable[[], Array], terms: int, factors: Factors | None = None
    ) -> Array:
        """A sum, in any order, of so many terms. `magnitude()` is the sum of their finite absolute values."""
        return narrow(exact, type_)


def elementwise(name: str, function: Callable[..., Array], approximate: bool = False) -> None:
    """Define an op as a function of its operands' wide values."""

    @meaning(name, lanewise=True)
    def evaluate(m: Machine, op: Operation, *operands: Array) -> Array:
        wide = [widen(x, value.type) for x, value in zip(operands, op.operands, strict=True)]
        return m.rounding.result(function(*wide), op.results[0].type, wide, approximate)


class Machine:
    def __init__(
        self,
        module: Operation,
        vscale: int = 1,
        rounding: Rounding | None = None,
        externs: Callable[[str], int] | None = None,
        state: dict[str, Any] | None = None,
        watch: Callable[[Operation, list[Any]], None] | None = None,
    ) -> None:
        self.symbols = symbols(module)
        self.vscale = vscale
        self.rounding = rounding or Rounding()
        self.externs = externs
        self.state = {} if state is None else state
        self.watch = watch
        self.values: dict[Value, Any] = {}
        self.mask: Array | None = None
        """The mask of the `vector.mask` that is running."""
        self.points: dict[Operation, Sequence[Array]] = {}
        """Where in its loop nest each Linalg op is."""
        self._plans: dict[Block, list[tuple[Operation, Meaning, list[Value]]]] = {}
        self._lanewise: dict[Region, bool] = {}

    def get(self, values: Sequence[Value]) -> list[Any]:
        return [self.values[value] for value in values]

    def group(self, op: Operation, name: str) -> list[Any]:
        return self.get(op.group(name))

    def shape(self, type_: Type) -> tuple[int, ...]:
        return type_.lanes(self.vscale) if isinstance(type_, VectorType) else type_.shape

    def call(self, name: str, arguments: Sequence[Any]) -> list[Any]:
        function = self.symbols[name]
        if not function.regions[0].blocks:
            raise function.error("has no body to run", RunError)
        caller, self.values = self.values, {}
        try:
            return self.region(function.regions[0], arguments)
        finally:
            self.values = caller

    def region(self, region: Region, arguments: Sequence[Any] = ()) -> list[Any]:
        """Run a region, following its branches, and return what it yields."""
        block = region.entry
        while True:
            results = self.block(block, arguments)
            if not block.terminator.successors:
                return results
            block, arguments = MEANINGS[block.terminator.name](self, block.terminator, *results)

    def block(self, block: Block, arguments: Sequence[Any]) -> list[Any]:
        """Run a block, and return its terminator's operands."""
        values = self.values
        values.update(zip(block.arguments, arguments, strict=True))
        for op, evaluate, spent in self._plans.get(block) or self._plan(block):
            self.evaluate(op, evaluate)
            for value in spent:
                del values[value]
        return self.get(block.terminator.operands)

    def evaluate(self, op: Operation, evaluate: Meaning | None = None) -> None:
        values = self.values
        try:
            results = (evaluate or MEANINGS.get(op.name, _unknown))(self, op, *[values[x] for x in op.operands])
        except (ValueError, IndexError, MemoryError) as error:
            raise op.error(f"cannot run on these operands: {error}", RunError) from error
        if op.results:
            results = results if isinstance(results, list) else [results]
            values.update(zip(op.results, results, strict=True))
            if self.watch is not None:
                self.watch(op, results)

    def _plan(self, block: Block) -> list[tuple[Operation, Meaning, list[Value]]]:
        """Each op with its meaning, and the values that nothing needs after it."""
        *ops, terminator = block.ops
        plan, needed = [], set(terminator.operands)
        for op in reversed(ops):
            last = {x for x in op.operands if x not in needed and x.home is block}
            needed.update(last)
            spent = [x for x in last if all(user.parent is block for user in x.uses)]
            plan.append((op, MEANINGS.get(op.name, _unknown), spent))
        self._plans[block] = plan[::-1]
        return self._plans[block]

    def is_lanewise(self, region: Region) -> bool:
        if region not in self._lanewise:
            self._lanewise[region] = False  # A recursive call sees this, so it is not lanewise.
            self._lanewise[region] = len(region.blocks) <= 1 and all(
                self._is_lanewise(op) for block in region.blocks for op in block.ops[:-1]
            )
        return self._lanewise[region]

    def _is_lanewise(self, op: Operation) -> bool:
        if any(result.shape or isinstance(result.type, VectorType) for result in op.results):
            return op.has("constant")
        regions = self.symbols[op["callee"]].regions if op.name == "func.call" else op.regions
        return op.name in LANEWISE and all(map(self.is_lanewise, regions))

    def lanes(self, region: Region, arguments: Sequence[Array], shape: tuple[int, ...] | None = None) -> list[Array]:
        """Run a region of scalars for each element of the arguments, which broadcast together to `shape`."""
        shape = np.broadcast_shapes(*map(np.shape, arguments)) if shape is None else shape
        types = [value.type for value in region.entry.terminator.operands]
        if self.is_lanewise(region) and 0 not in shape:
            try:
                return [np.broadcast_to(x, shape) for x in self.region(region, arguments)]
            except Divergent:
                pass
        results = [np.empty(shape, type_.dtype) for type_ in types]
        arguments = [np.broadcast_to(x, shape) for x in arguments]
        for point in np.ndindex(shape):
            for result, x in zip(results, self.region(region, [x[(*point, ...)] for x in arguments]), strict=True):
                result[point] = x
        return results


def _unknown(m: Machine, op: Operation, *operands: Any) -> None:
    raise op.error("is not an op that the reference interpreter knows", RunError)
