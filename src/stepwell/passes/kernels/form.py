"""Decides which ops share a kernel."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field

from stepwell.codegen.cpu.choose.strips import plan_strip
from stepwell.dialects.func import functions
from stepwell.dialects.stepwell import enclose
from stepwell.ir import Block, Context, Declined, Operation, Value, reason_of, register_pass
from stepwell.nests.fingerprint import fingerprint
from stepwell.nests.nest import Nest, is_static_view, read, underlying
from stepwell.nests.sweep import into_sweeps

_MOST_NESTS = 20
_MOST_EPILOGUE_COST = 160
_FEW_STRIPS = 4
_SMALL_POINTS = 1 << 15

_Decisions = dict[Hashable, int | Declined]


@dataclass(eq=False)
class _Group:
    nests: list[Nest]
    ops: list[Operation] = field(default_factory=list)
    """The nests' ops, their fills, and the views of their results."""
    axes: int = 0
    is_open: bool = True


class _Former:
    """A group stays open until an op outside it needs one of its results."""

    def __init__(self, block: Block, context: Context, decisions: _Decisions) -> None:
        self.context, self.decisions = context, decisions
        self.position = {op: position for position, op in enumerate(block)}
        self.groups: dict[Value, _Group] = {}
        self.closed: list[_Group] = []

    def _axes(self, nests: list[Nest], groups: list[_Group]) -> int | Declined:
        """Whether the nests may be one kernel: how many parallel loops its strips would share, or 0 for one sweep."""
        if len(nests) > _MOST_NESTS:
            return Declined("the kernel would be too long")
        sweeps = into_sweeps(nests)
        if any(sum(nest.cost for nest in sweep.nests[1:]) > _MOST_EPILOGUE_COST for sweep in sweeps):
            return Declined("the body would be too large")
        if len(sweeps) == 1:
            return 0
        if not any(sweep.main.reductions and not sweep.main.is_contraction for sweep in sweeps):
            return Declined("they have no reduction along rows, and the reader is no epilogue")
        strip = plan_strip(sweeps, self.context.target)
        if isinstance(strip, Declined):
            return strip
        if any(nest.is_contraction for nest in nests) and len(strip.loops) < max(group.axes for group in groups):
            return Declined("the kernel would lose a parallel loop")
        if strip.count < _FEW_STRIPS and max(nest.work for nest in nests) > _SMALL_POINTS * _FEW_STRIPS:
            return Declined("there are too few rows to share among threads")
        return len(strip.loops)

    def _open_groups(self, values: list[Value]) -> list[_Group]:
        found = (self.groups.get(underlying(value)) for value in values)
        return list({group: None for group in found if group is not None and group.is_open})

    def _add(self, nest: Nest) -> None:
        op, sources = nest.op, [access.source for access in nest.reads if access.source]
        opaque = [x for x in sources if underlying(x) is not x] + [o.start for o in nest.outputs if o.start]
        fills = [
            fill
            for x in op.operands[-len(op.results) :]
            if (fill := x.made_by("linalg.fill")) and len(x.uses) == 1 and fill in self.position
        ]
        for fill in fills:
            self.groups[fill.result].is_open = False
        self.close(self._open_groups([*opaque, *op.captures()]))
        candidates = sorted(self._open_groups(sources), key=lambda group: -self.position[group.nests[-1].op])
        joined = _Group([nest], [*fills, op])
        for groups in [candidates] * (len(candidates) > 1) + [[group] for group in candidates]:
            nests = sorted((n for group in groups for n in group.nests), key=lambda n: self.position[n.op])
            key = max(group.axes for group in groups), fingerprint([*nests, nest], lambda value: value.type)[0]
            if key not in self.decisions:
                self.decisions[key] = self._axes([*nests, nest], groups)
            axes = self.decisions[key]
            self.context.remark("join_kernel", op, reason_of(axes))
            if not isinstance(axes, Declined):
                joined = _Group([*nests, nest], [*(each for group in groups for each in group.ops), *joined.ops], axes)
                candidates = [group for group in candidates if group not in groups]
                break
        self.close(candidates)
        self.groups.update({result: joined for each in joined.nests for result in each.op.results})

    def close(self, groups: list[_Group]) -> None:
        for group in groups:
            group.is_open = False
        self.closed += groups

    def run(self) -> None:
        for op in self.position:
            if op.results and op.regions and (nest := read(op)) is not None:
                self._add(nest)
            elif not is_static_view(op):
                self.close(self._open_groups([*op.operands, *(op.captures() if op.regions else ())]))
            else:
                for group in self._open_groups(op.operands):
                    group.ops.append(op)
        self.close(self._open_groups(list(self.groups)))
        taken: set[Operation] = set()
        for group in reversed(self.closed):  # A fill belongs to the reduction that it starts.
            ops = sorted((op for op in group.ops if op not in taken), key=self.position.__getitem__)
            taken.update(ops)
            while ops and not ops[-1].regions:
                ops.pop()
            if ops:
                enclose(ops)


@register_pass("form-kernels")
def form_kernels(module: Operation, context: Context) -> None:
    """Enclose the ops that will run as one kernel: a contraction and its epilogue, or a chain of ops on the same rows.

    fill; matmul; generic { gelu(x + bias) }    ->    stepwell.kernel { fill; matmul; generic }
    """
    decisions = _Decisions()
    for function in functions(module):
        for op in function.walk():
            if op.name == "func.func" or op.name.startswith("scf."):
                for block in (block for region in op.regions for block in region.blocks):
                    _Former(block, context, decisions).run()
