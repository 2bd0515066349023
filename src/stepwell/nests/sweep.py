"""A sweep is one pass of a kernel over its data: an op, and an epilogue that takes its results from registers.

A matmul with a bias and an activation is one sweep. A softmax is a maximum, an exponential, a sum and a division.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from stepwell.nests.access import Access, Jump
from stepwell.nests.nest import Nest, producer_indices
from stepwell.nests.reductions import is_associative
from stepwell.sizes import Typical, is_symbolic, likely


@dataclass
class Sweep:
    nests: list[Nest]
    """All over the same loops. Only the first may reduce; the others run once its reduction is done."""
    ahead: tuple[Access, ...] = ()
    """What another sweep will read in the next strip, and this one prefetches."""
    cut: int | None = None
    """If the sweep is one piece of a larger one, the loop along which the last piece is shorter."""

    @property
    def main(self) -> Nest:
        return self.nests[0]

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.main.sizes

    @property
    def accesses(self) -> list[Access]:
        return [access for nest in self.nests for access in nest.accesses]

    @property
    def writes(self) -> list[Access]:
        return [output.access for nest in self.nests for output in nest.outputs]

    @property
    def reads(self) -> list[Access]:
        """What it reads from memory, rather than from its own registers."""
        known: list[Access] = []
        reads = []
        for nest in self.nests:
            reads += [access for access in nest.reads if access not in known]
            known += [output.access for output in nest.outputs]
        return reads

    def remapped(self, sizes: Sequence[int], change: Callable[[Access], Access]) -> Sweep:
        return Sweep([nest.remapped(sizes, change) for nest in self.nests], tuple(map(change, self.ahead)), self.cut)

    def over(self, loops: Sequence[int]) -> Sweep:
        """The same with only these loops."""
        kept = self.remapped([self.sizes[loop] for loop in loops], lambda access: access.over(loops))
        return replace(kept, cut=loops.index(self.cut) if self.cut in loops else None)

    def resized(self, loop: int, size: int) -> Sweep:
        return self.remapped([*self.sizes[:loop], size, *self.sizes[loop + 1 :]], lambda access: access)

    def likely(self) -> Sweep:
        """The same for likely sizes. It is for cost models alone."""
        return self.remapped(
            [Typical(max(2, likely(size))) if is_symbolic(size) else size for size in self.sizes], Access.likely
        )

    def merged(self, outer: int, inner: int) -> Sweep:
        """Run two loops as one. An array that does not continue from one row to the next gets a jump."""
        period = self.sizes[inner]

        def jumping(access: Access) -> Access:
            amount = access.strides[outer] - period * access.strides[inner]
            return access._replace(jumps=(*access.jumps, Jump(inner, period, amount))) if amount else access

        longer = self.remapped(self.sizes, jumping).resized(inner, period * self.sizes[outer])
        return longer.over([loop for loop in range(len(self.sizes)) if loop != outer])

    def may_merge(self, outer: int, inner: int) -> bool:
        reductions = self.main.reductions
        jumping = {jump.loop for access in (*self.accesses, *self.ahead) for jump in access.jumps}
        if outer == inner or {outer, inner} & {*jumping, self.cut} or (outer in reductions) != (inner in reductions):
            return False
        return inner not in reductions or is_associative(self.main) or (outer, inner) in itertools.pairwise(reductions)

    @property
    def is_in_place(self) -> bool:
        """Whether it reads memory that it writes."""
        written = {access.source for access in self.writes}
        accumulates = any(output.accumulator and not output.start for output in self.main.outputs)
        return accumulates or any(access.source in written for access in self.reads)

    def indices(self, access: Access, sizes: tuple[int, ...]) -> list[Access] | None:
        """The iteration of this sweep that wrote each element that another nest reads."""
        for nest in self.nests:
            for number, output in enumerate(nest.outputs):
                if output.access.source is access.source:
                    found = producer_indices(nest, number, access, sizes)
                    return found if isinstance(found, list) else None
        return None

    def matching_loops(self, access: Access, sizes: tuple[int, ...]) -> dict[int, int]:
        """Each loop of this sweep that a loop of the reader follows step for step."""
        pairs = [(loop, index.bare_loop) for loop, index in enumerate(self.indices(access, sizes) or ())]
        readers = [other for _, other in pairs]
        return {
            loop: other
            for loop, other in pairs
            if other is not None and sizes[other] == self.sizes[loop] and readers.count(other) == 1
        }

    def with_epilogue(self, nest: Nest) -> Sweep | None:
        """The sweep with one more nest, if that reads each of its results just as it is made."""
        writes = self.writes
        written = {access.source for access in writes}
        link = next((access for access in nest.reads if access.source in written), None)
        if link is None or nest.reductions or any(output.access.source in written for output in nest.outputs):
            return None
        loops = self.matching_loops(link, nest.sizes)
        if not len(loops) == len(nest.sizes) == len(self.main.parallel):
            return None
        order = [loops.get(loop) for loop in range(len(self.sizes))]
        aligned = nest.remapped(self.sizes, lambda access: access.over(order))
        if any(access.source in written and access not in writes for access in aligned.reads):
            return None
        if any(output.access.source is access.source for output in nest.outputs for access in self.reads):
            return None
        return Sweep([*self.nests, aligned])


def into_sweeps(nests: Sequence[Nest]) -> list[Sweep]:
    sweeps: list[Sweep] = []
    for nest in nests:
        if sweeps and (longer := sweeps[-1].with_epilogue(nest)) is not None:
            sweeps[-1] = longer
        else:
            sweeps.append(Sweep([nest]))
    return sweeps


def shared_loops(sweeps: Sequence[Sweep]) -> list[tuple[int, ...]]:
    """The parallel loops along which no sweep needs another iteration's results, each as its number in every sweep."""
    writers = {access.source: number for number, sweep in enumerate(sweeps) for access in sweep.writes}
    if len(writers) != sum(len(sweep.writes) for sweep in sweeps):
        return []
    edges = []
    for reader, sweep in enumerate(sweeps):
        for access in sweep.reads:
            if (writer := writers.get(access.source, reader)) > reader:
                return []
            if writer != reader:
                edges.append((writer, reader, sweeps[writer].matching_loops(access, sweep.sizes)))
    axes = []
    for candidate in sweeps[-1].main.parallel:
        loops: dict[int, int | None] = {len(sweeps) - 1: candidate}
        for writer, reader, matching in edges[::-1] * 3:
            if reader in loops:
                loops.setdefault(writer, next((own for own, other in matching.items() if other == loops[reader]), None))
            elif (loop := loops.get(writer)) is not None:
                loops[reader] = matching.get(loop)
        axis = tuple(loop for number in range(len(sweeps)) if (loop := loops.get(number)) is not None)
        if len(axis) < len(sweeps) or any(matching.get(axis[w]) != axis[r] for w, r, matching in edges):
            continue
        pairs = list(zip(sweeps, axis, strict=True))
        if all(loop in sweep.main.parallel for sweep, loop in pairs) and not any(
            jump.loop == loop for sweep, loop in pairs for access in sweep.accesses for jump in access.jumps
        ):
            axes.append(axis)
    return axes
