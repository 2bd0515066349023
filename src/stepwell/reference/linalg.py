"""Linalg's structured ops: a body run at each point of a loop nest.

Where the order of the points cannot matter, the body runs once with a lane for each, and a plain sum is left to NumPy.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from stepwell.dialects import linalg
from stepwell.ir import AffineMap, Operation, Value
from stepwell.ir.definition import DEFINITIONS
from stepwell.reference import numbers
from stepwell.reference.machine import Divergent, Factors, Machine, meaning
from stepwell.reference.memref import View, elements
from stepwell.reference.numbers import Array, narrow, widen
from stepwell.reference.sums import contract
from stepwell.reference.tensor import check_bounds

_MOST_LANES = 1 << 22
_PRODUCTS = {"arith.addf": "arith.mulf", "arith.addi": "arith.muli", "complex.add": "complex.mul"}


class _Nest:
    """A structured op as it runs. Its outputs are arrays that it may write."""

    def __init__(self, m: Machine, op: Operation, operands: Sequence[Array]) -> None:
        self.m, self.op, self.maps = m, op, linalg.indexing_maps(op)
        self.first_output = len(linalg.inputs(op))
        self.arrays = [
            np.array(x) if position >= self.first_output and not isinstance(x, View) else np.asarray(elements(x))
            for position, x in enumerate(operands)
        ]
        self.outputs = self.arrays[self.first_output :]
        self.arguments = linalg.body_arguments(op)
        self.sizes = _loop_sizes(self.maps, self.arrays)

    def run(self) -> None:
        if 0 in self.sizes:
            return
        loops = range(len(self.sizes))
        if self.m.is_lanewise(self.op.regions[0]) and not self._reads_what_it_writes():
            spread = [loop for loop in loops if all(_tells_apart(map_, loop) for map_ in self._output_maps())]
            may_diverge = any(op.regions or op.name == "func.call" for op in self.op.body)
            saved = [np.array(output) for output in self.outputs if may_diverge]
            try:
                self._sums_and_steps(spread)
                return
            except Divergent:
                for output, before in zip(self.outputs, saved, strict=True):
                    output[...] = before
        self._steps([])

    def _output_maps(self) -> Sequence[AffineMap]:
        return self.maps[self.first_output :]

    def _reads_what_it_writes(self) -> bool:
        """Whether one point may see what another stored, other than through its own output."""
        loaded = [x.storage for x in self.m.get(self.op.captures()) if isinstance(x, View)]
        for position, output in enumerate(self.outputs, self.first_output):
            for other, (x, map_) in enumerate(zip(self.arrays, self.maps, strict=True)):
                if other != position and np.shares_memory(x, output):
                    same = x.__array_interface__ == output.__array_interface__ and map_ == self.maps[position]
                    if not (same and map_.is_permutation):
                        return True
            if any(np.may_share_memory(x, output) for x in loaded):
                return True
        return False

    def _grids(self, spread: Sequence[int]) -> list[Array]:
        """For each spread loop, its indices along an axis of their own."""
        return list(np.indices([self.sizes[loop] for loop in spread], sparse=True))

    def _load(self, point: Sequence[Array]) -> list[Array]:
        """The body's arguments at the point, or at all the points that its arrays broadcast to."""
        self.m.points[self.op] = point
        loaded = []
        for x, map_, argument in zip(self.arrays, self.maps, self.arguments, strict=True):
            if argument is not None:
                indices = map_.evaluate(point)
                check_bounds(indices, x.shape)
                loaded.append(np.asarray(x[tuple(indices)], x.dtype) if argument.uses else None)
        return loaded

    def _store(self, point: Sequence[Array], results: Sequence[Array | None]) -> None:
        for output, map_, result in zip(self.outputs, self._output_maps(), results, strict=True):
            if result is None:
                continue
            indices = map_.evaluate(point)
            check_bounds(indices, output.shape)
            output[tuple(indices)] = result if indices else result.reshape(())

    def _steps(self, spread: Sequence[int]) -> None:
        """Run the `spread` loops as lanes, and the others in order."""
        ordered = [loop for loop in range(len(self.sizes)) if loop not in spread]
        point = dict(zip(spread, self._grids(spread), strict=True))
        for step in itertools.product(*(np.arange(self.sizes[loop]) for loop in ordered)):
            point.update(zip(ordered, step, strict=True))
            at = [point[loop] for loop in range(len(self.sizes))]
            self._store(at, self.m.block(self.op.body, self._load(at)))

    def _sums_and_steps(self, spread: Sequence[int]) -> None:
        sums = [self._sum(number, spread) for number in range(len(self.outputs))]
        if not sums or any(total is None for total in sums):
            self._steps(spread)
        if any(total is not None for total in sums):
            self._store(self._grids(range(len(self.sizes))), sums)

    def _sum(self, number: int, spread: Sequence[int]) -> Array | None:
        """What an output comes to, if the body only adds a term to it that depends on no output."""
        loops, position = range(len(self.sizes)), self.first_output + number
        summed = [loop for loop in loops if loop not in spread]
        if not summed or any(x.dims() - set(spread) for x in self.maps[position].results):
            return None
        addition, accumulator = self.op.body.terminator.operands[number].owner, self.arguments[position]
        if addition is None or accumulator is None or addition.name not in _PRODUCTS or len(addition.result.uses) > 1:
            return None
        terms = [x for x in addition.operands if x is not accumulator]
        if list(accumulator.uses) != [addition] or len(terms) != 1 or self._follows_an_output(terms[0]):
            return None
        product = terms[0].made_by(_PRODUCTS[addition.name])
        if product is not None and len(product.result.uses) > 1:
            product = None
        is_short = math.prod(self.sizes[loop] for loop in summed) <= self.m.rounding.longest_ordered_sum
        if product is None and (is_short or math.prod(self.sizes) > _MOST_LANES):
            return None
        self.m.values.update(zip(self.op.body.arguments, self._load(self._grids(loops)), strict=True))
        for op in self.op.body.ops[:-1]:
            if op is not addition and op is not product:
                self.m.evaluate(op)
        return self._total(accumulator, product.operands if product else terms, summed)

    def _follows_an_output(self, value: Value) -> bool:
        following = set(self.arguments[self.first_output :])
        for op in self.op.body:
            if following.intersection((*op.operands, *op.captures())):
                following.update(op.results)
        return value in following

    def _total(self, accumulator: Value, factors: Sequence[Value], summed: Sequence[int]) -> Array:
        type_ = accumulator.type
        read = numbers.signed if type_.is_integer else widen
        start, *wide = (read(self.m.values[x], type_) for x in (accumulator, *factors))
        x, y = (z.reshape(z.shape or (1,) * len(self.sizes)) for z in (*wide, np.ones((), start.dtype))[:2])
        kept = [loop for loop in range(len(self.sizes)) if loop not in summed and x.shape[loop] * y.shape[loop] > 1]
        shape = [size if loop in kept else 1 for loop, size in enumerate(self.sizes)]

        def add_up(*pair: Array) -> Array:
            operands: list[Array] = []
            for z in pair:
                z = np.broadcast_to(z, [self.sizes[a] if a in summed else n for a, n in enumerate(z.shape)])
                operands += [z.squeeze(), [axis for axis, size in enumerate(z.shape) if size > 1]]
            return contract(*operands, axes=kept).reshape(shape)  # type: ignore[misc]

        if type_.is_integer:
            return narrow(start + add_up(x, y), type_)
        terms, size = math.prod(self.sizes[loop] for loop in summed) + 1, numbers.finite_size
        return self.m.rounding.total(
            start + add_up(x, y), type_, lambda: size(start) + add_up(size(x), size(y)), terms, Factors(add_up, x, y)
        )


def _tells_apart(map_: AffineMap, loop: int) -> bool:
    """Whether points that differ along the loop always have different elements."""
    return any(result.is_linear and result.dims() == {loop} for result in map_.results)


def _loop_sizes(maps: Sequence[AffineMap], arrays: Sequence[Array]) -> list[int]:
    sizes: dict[int, int] = {}
    for map_, x in zip(maps, arrays, strict=True):
        for result, size in zip(map_.results, x.shape, strict=True):
            if result.dim is not None and sizes.setdefault(result.dim, size) != size:
                raise ValueError(f"loop d{result.dim} has the sizes {sizes[result.dim]} and {size}")
    return [sizes[loop] for loop in range(len(sizes))]


@meaning(" ".join(n for n, d in DEFINITIONS.items() if n.startswith("linalg.") and d.regions.names))
def _structured(m: Machine, op: Operation, *operands: Array) -> list[Array]:
    nest = _Nest(m, op, operands)
    nest.run()
    return nest.outputs


@meaning("linalg.softmax")
def _softmax(m: Machine, op: Operation, operand: Array, output: Array) -> Array:
    x, axis = widen(elements(operand), op.operands[0].type), op["dimension"]
    powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    result = m.rounding.result(powers / powers.sum(axis, keepdims=True), op.operands[1].type, [x], approximate=True)
    if isinstance(output, View):
        output.array[...] = result
    return result


@meaning("linalg.index", lanewise=True)
def _index(m: Machine, op: Operation) -> Array:
    return next(m.points[nest] for nest in op.ancestors() if nest in m.points)[op["dim"]]
