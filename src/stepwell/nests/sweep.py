"""A sweep of a kernel is one loop nest: an op, and the elementwise ops that take its results from registers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from stepwell.nests.access import Access
from stepwell.nests.nest import Nest, producer_indices


@dataclass
class Sweep:
    nests: list[Nest]
    """All over the same loops. Only the first may reduce; the others run once its reduction is done."""
    ahead: tuple[Access, ...] = ()
    """What it prefetches for another sweep."""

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
        return Sweep([nest.remapped(sizes, change) for nest in self.nests], tuple(map(change, self.ahead)))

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
