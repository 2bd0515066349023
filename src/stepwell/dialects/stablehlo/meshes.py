"""Meshes of devices, and replica groups that are written as axes of a mesh."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stepwell.dialects.stablehlo.attributes import GROUPS, MAX_TABLE_SIZE, body_of
from stepwell.dialects.stablehlo.constraints import require
from stepwell.ir import DialectAttribute, Operation
from stepwell.ir.definition import AttributeKind

_MESH_AXES = re.compile(r'mesh\s*=\s*(?:@("[^"]*"|[\w$.]+)|(#\w+\.mesh<.*>))\s*,\s*axes\s*=\s*\[(.*)\]', re.DOTALL)
_AXIS = re.compile(r'"([^"]*)"\s*(?:,\s*size\s*)?=\s*(\d{1,9})')
_DEVICES = re.compile(r"device_ids\s*=\s*(?:dense<)?\[([\d,\s]*)\]")
_AXIS_REFERENCE = re.compile(
    r'#stablehlo\.axis_ref<\s*name\s*=\s*"([^"]*)"\s*(?:,\s*sub_axis_info\s*=\s*\((\d{1,9})\)(\d{1,9})\s*)?>'
)


class Axis(NamedTuple):
    """A whole axis of a mesh, or a sub-axis: the middle one, when the axis is reshaped to (before, size, the rest)."""

    name: str
    before: int = 1
    size: int | None = None


@dataclass(frozen=True)
class Mesh:
    """Named axes with their sizes. Devices fill it in row-major order, as `device_ids` lists them if it is given."""

    axes: tuple[tuple[str, int], ...]
    device_ids: tuple[int, ...] = ()

    @staticmethod
    def parse(text: str) -> Mesh:
        """From Shardy's spelling, `["x"=2]`, or StableHLO's, `axes=[<name = "x", size = 2>]`."""
        devices = _DEVICES.search(text)
        axes = tuple((name, int(size)) for name, size in _AXIS.findall(text))
        return Mesh(axes, tuple(map(int, re.findall(r"\d+", devices[1]))) if devices else ())

    @property
    def size(self) -> int:
        return math.prod(size for _, size in self.axes)

    def __str__(self) -> str:
        axes = ", ".join(f'"{name}"={size}' for name, size in self.axes)
        return f"[{axes}], device_ids={list(self.device_ids)}" if self.device_ids else f"[{axes}]"

    def verify(self, op: Operation) -> None:
        is_valid = self.size > 0 and len(dict(self.axes)) == len(self.axes)
        require(op, "", is_valid, "distinct axes of positive size", str(self))
        if self.axes and self.device_ids:
            is_complete = len(self.device_ids) == self.size and sorted(self.device_ids) == list(range(self.size))
            require(op, "", is_complete, "each device once", self.device_ids)

    def groups(self, op: Operation, axes: Sequence[Axis]) -> list[list[int]]:
        """The devices that differ only along `axes` form a group, in which the first of those varies slowest."""
        sizes, spans = dict(self.axes), []
        for name, before, size in axes:
            require(op, "", name in sizes, f"axes of the mesh {self}", f'"{name}"')
            spans.append((name, before, sizes[name] if size is None else before * size))
        pieces: list[tuple[str, int, int]] = []  # The mesh's axes, cut wherever a sub-axis starts or ends.
        for name, size in self.axes:
            cuts = sorted({1, size, *(cut for span in spans if span[0] == name for cut in span[1:])})
            divides = cuts[0] == 1 and cuts[-1] == size and not any(b % a for a, b in itertools.pairwise(cuts))
            require(op, "", divides, f'sub-axes that divide "{name}" of the mesh {self}')
            pieces += [(name, *pair) for pair in itertools.pairwise(cuts)]
        spans = [span for span in spans if span[1] != span[2]]
        require(op, "", len(set(spans) & set(pieces)) == len(spans), "axes that do not overlap")
        shape, used = [end // start for _, start, end in pieces], [pieces.index(span) for span in spans]
        devices = np.array(self.device_ids or range(self.size)).reshape(shape)
        rows = devices.transpose([i for i in range(len(shape)) if i not in used] + used)
        groups: list[list[int]] = rows.reshape(-1, math.prod(shape[i] for i in used)).tolist()
        return groups


def resolve(op: Operation, mesh: str | Mesh) -> Mesh:
    """The mesh that `op` names or spells out."""
    if isinstance(mesh, Mesh):
        return mesh
    definition = op.lookup(mesh, "sdy.mesh")
    if definition is None:
        raise op.error(f"uses @{mesh}, which is not a mesh of this module")
    found: Mesh = definition["mesh"]
    return found


@dataclass(frozen=True)
class MeshAxes:
    """A `#stablehlo.replica_group_mesh_axes<mesh = @mesh, axes = [#stablehlo.axis_ref<name = "x">]>`."""

    attribute: DialectAttribute
    mesh: str | Mesh
    axes: tuple[Axis, ...]

    def groups(self, op: Operation) -> list[list[int]]:
        mesh = resolve(op, self.mesh)
        require(op, "", mesh.size <= MAX_TABLE_SIZE, f"a mesh of at most {MAX_TABLE_SIZE} devices", mesh.size)
        mesh.verify(op)
        return mesh.groups(op, self.axes)


def _decode(value: Any) -> Any:
    if not isinstance(value, DialectAttribute):
        return GROUPS.decode(value)
    found = _MESH_AXES.fullmatch(body_of(value, "stablehlo.replica_group_mesh_axes"))
    if found is None or _AXIS_REFERENCE.sub("", found[3]).replace(",", "").strip():
        raise ValueError(value)
    references = _AXIS_REFERENCE.findall(found[3])
    axes = tuple(Axis(name, int(before), int(size)) if size else Axis(name) for name, before, size in references)
    return MeshAxes(value, found[1].strip('"') if found[1] else Mesh.parse(found[2]), axes)


REPLICA_GROUPS = AttributeKind(
    "a matrix of integers or a #stablehlo.replica_group_mesh_axes<...>",
    _decode,
    lambda groups: groups.attribute if isinstance(groups, MeshAxes) else GROUPS.encode(groups),
)
