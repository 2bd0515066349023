"""Computes a scatter's updates inside its loop, when they are gathered one by one anyway."""

from __future__ import annotations

from stepwell.builders.formulas import Scalar
from stepwell.builders.scalar_loops import load
from stepwell.dialects import tensor
from stepwell.dialects.stepwell import LABEL
from stepwell.ir import (
    Builder,
    Context,
    Declined,
    Operation,
    Outcome,
    Value,
    apply_rewrites,
    erase_dead,
    register_pass,
    rewrite,
)
from stepwell.ir.types import row_major
from stepwell.nests.access import Access
from stepwell.nests.nest import RESHAPES, is_array, read
from stepwell.nests.write import clone_body

_MOST_COST = 20
"""A gather and a few more instructions, which fit in the time that the scatter waits for memory."""


def _is_in_scatter(op: Operation, producer: Operation) -> bool:
    """In a scatter's loop that runs once each time the producer does, and so reads each update once."""
    outermost = next((outer for outer in op.ancestors() if outer.parent is producer.parent), None)
    return op.name == "tensor.extract" and outermost is not None and outermost.attributes.get(LABEL) == "scatter"


@rewrite("linalg.generic")
def gather_inside_scatter(op: Operation, b: Builder) -> Outcome:
    if len(op.results) != 1 or not any(inner.name == "tensor.extract" for inner in op.body):
        return None
    updates = op.result
    while len(updates.uses) == 1 and (user := next(iter(updates.uses))).name in RESHAPES:
        updates = user.result
    readers = list(updates.uses)
    if not readers or not all(_is_in_scatter(reader, op) for reader in readers):
        return None
    nest = read(op)
    if nest is None or len(nest.sizes) != 1 or nest.reductions or nest.has_jumps or nest.cost > _MOST_COST:
        return Declined("the updates are not one short formula of their position")
    flat = {x.source: tensor.reshape(b, x.source, [x.source.type.size]) for x in nest.reads if x.source}

    def element(b: Builder, access: Access, position: Scalar) -> Value:
        if access.source is not None and not is_array(access.source):
            return access.source
        place = position * access.strides[0] + access.offset
        return place.value if access.source is None else load(b, flat[access.source], place)

    for reader in readers:
        inner = Builder.before(reader)
        position = Scalar.of(inner, inner.constant(0))
        for index, stride in zip(reader.operands[1:], row_major(updates.shape), strict=True):
            position += Scalar.of(inner, index) * stride
        inputs = {value: element(inner, access, position) for value, access in nest.inputs.items()}
        reader.replace(clone_body(inner, nest, inputs))
    return op


@register_pass("linalg-fuse-into-scatters")
def linalg_fuse_into_scatters(module: Operation, context: Context) -> None:
    """Make one loop of a gather and the scatter that reads it, as in the product of a sparse matrix and a vector.

    %u = generic { a[k] * x[j[k]] };  for k { y[i[k]] += %u[k] }    ->    for k { y[i[k]] += a[k] * x[j[k]] }
    """
    if any(loop.attributes.get(LABEL) == "scatter" for loop in module.walk("scf.for")):
        apply_rewrites(module, [gather_inside_scatter], context)
        erase_dead(module)
