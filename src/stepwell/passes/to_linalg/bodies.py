"""A region that needs tensors of its own cannot stay the body of a `linalg.generic`, so that op becomes loops."""

from __future__ import annotations

from stepwell.builders.formulas import Scalar
from stepwell.builders.scalar_loops import load, nest, store, values
from stepwell.dialects import affine, linalg
from stepwell.ir import Builder, Operation, TensorType, Value


def _as_loops(op: Operation, b: Builder) -> list[Value]:
    inputs, maps = linalg.inputs(op), linalg.indexing_maps(op)

    def point(loops: list[Scalar], *outputs: Value) -> list[Value]:
        dims = values(b, *loops)
        for index in linalg.index_ops(op):
            index.replace([dims[index["dim"]]])
        places = [[affine.apply(b, result, dims) for result in map_.results] for map_ in maps]
        elements = [load(b, x, *place) for x, place in zip((*inputs, *outputs), places, strict=True)]
        triples = zip(b.inline(op.body, elements), outputs, places[len(inputs) :], strict=True)
        return [store(b, element, output, *place) for element, output, place in triples]

    return nest(b, [(0, size) for size in linalg.loop_sizes(op)], linalg.outputs(op), point)


def unfold_tensor_bodies(root: Operation) -> None:
    for op in reversed(root.walk("linalg.generic")):
        if op.results and any(isinstance(x.type, TensorType) for inner in op.walk()[1:] for x in inner.results):
            op.replace(_as_loops(op, Builder.before(op)))
