"""Gather and scatter."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects.constraints import shapes_agree, sizes_agree
from stepwell.dialects.declarations import with_attributes
from stepwell.dialects.stablehlo import expect
from stepwell.dialects.stablehlo.attributes import AXES, GATHER, SCATTER, Axes, GatherDimensions, ScatterDimensions
from stepwell.dialects.stablehlo.constraints import Shape, require
from stepwell.dialects.stablehlo.declare import infers
from stepwell.ir import DYNAMIC, Operation, TensorType, Type, Value, kinds

_FALSE = kinds.BOOL.optional(False)


def _without(shape: Sequence[int], axes: Sequence[int]) -> Shape:
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


def _require_index_vector(op: Operation, labels: Sequence[str], indices: Value, axis: int, targets: Axes) -> None:
    rank = indices.type.rank
    expect.of_kind(op, indices, "su", "indices")
    require(op, labels[0], 0 <= axis <= rank, f"index_vector_dim in [0, {rank}]", axis)
    length = indices.shape[axis] if axis < rank else 1
    require(op, labels[1], sizes_agree(length, len(targets)), f"an operand axis for each of {length} indices", targets)


def _require_batching(
    op: Operation, first: int, shape: Shape, axes: Axes, indices: Value, theirs: Axes, vector: int
) -> None:
    """The five constraints, from the one numbered `first`, that pair batching axes of the operand and the indices."""
    unique, in_range, apart, count, sizes = (f"C{first + i}" for i in range(5))
    expect.unique(op, unique, "the batching axes of the indices", theirs)
    expect.in_range(op, in_range, "the batching axes of the indices", theirs, indices.type.rank)
    require(op, apart, vector not in theirs, "index_vector_dim not to be a batching axis", vector)
    expect.length(op, count, "the batching axes of the indices", theirs, len(axes))
    wanted, found = [shape[axis] for axis in axes], tuple(indices.shape[axis] for axis in theirs)
    require(op, sizes, shapes_agree(wanted, found), f"indices with the batch sizes {wanted}", found)


def _gather_type(op: Operation, sizes: Shape) -> list[Type]:
    operand, indices = op.operands[:2]
    d: GatherDimensions = op["dimension_numbers"]
    rank, dropped = operand.type.rank, (*d.collapsed_slice_dims, *d.operand_batching_dims)
    expect.length(op, "C1", "the offset, collapsed and batching axes", (*d.offset_dims, *dropped), rank)
    _require_index_vector(op, ("C2", "C3"), indices, d.index_vector_dim, d.start_index_map)
    batch = _without(indices.shape, [d.index_vector_dim])
    expect.unique(op, "C4", "offset_dims", d.offset_dims)
    expect.ascending(op, "C4", "offset_dims", d.offset_dims)
    expect.in_range(op, "C5", "offset_dims", d.offset_dims, len(batch) + len(d.offset_dims))
    expect.unique(op, "C6", "collapsed_slice_dims and operand_batching_dims", dropped)
    for first, name in ((7, "collapsed_slice_dims"), (10, "operand_batching_dims")):
        axes = getattr(d, name)
        expect.ascending(op, f"C{first}", name, axes)
        expect.in_range(op, f"C{first + 1}", name, axes, rank)
        is_thin = all(sizes[axis] <= 1 for axis in axes)
        require(op, f"C{first + 2}", is_thin, f"slice_sizes of at most 1 in {name}", sizes)
    _require_batching(
        op, 13, operand.shape, d.operand_batching_dims, indices, d.start_indices_batching_dims, d.index_vector_dim
    )
    expect.unique(op, "C18", "start_index_map and operand_batching_dims", d.start_index_map + d.operand_batching_dims)
    expect.in_range(op, "C19", "start_index_map", d.start_index_map, rank)
    shape = list(batch)
    for axis, size in zip(d.offset_dims, _without(sizes, dropped), strict=True):
        shape.insert(axis, size)
    return [operand.type.with_shape(shape)]


@infers("gather", "operand start_indices", result="C22, C23")
@with_attributes(dimension_numbers=GATHER, slice_sizes=AXES, indices_are_sorted=_FALSE)
def _gather(op: Operation) -> list[Type]:
    type_, sizes = op.operands[0].type, op["slice_sizes"]
    expect.length(op, "C20", "slice_sizes", sizes, type_.rank)
    expect.slice_sizes(op, "C21", type_)
    return _gather_type(op, sizes)


@infers("dynamic_gather", "operand start_indices slice_sizes")
@with_attributes(dimension_numbers=GATHER, indices_are_sorted=_FALSE)
def _dynamic_gather(op: Operation) -> list[Type]:
    rank = op.operands[0].type.rank
    expect.sizes_operand(op, "", "slice_sizes", rank)
    return _gather_type(op, (DYNAMIC,) * rank)


@infers("scatter", "inputs* scatter_indices updates*", "results*", regions="update_computation", result="C24, C25")
@with_attributes(scatter_dimension_numbers=SCATTER, indices_are_sorted=_FALSE, unique_indices=_FALSE)
def _scatter(op: Operation) -> list[Type]:
    inputs, indices, updates = op.group("inputs"), op.operand("scatter_indices"), op.group("updates")
    d: ScatterDimensions = op["scatter_dimension_numbers"]
    require(op, "C5", inputs, "one or more inputs")
    shape, update = expect.common_shape(op, "C1", inputs, "inputs"), expect.common_shape(op, "C3", updates, "updates")
    dropped = (*d.inserted_window_dims, *d.input_batching_dims)
    expect.length(op, "C2", "the window, inserted and batching axes", (*d.update_window_dims, *dropped), len(shape))
    for pair in zip(inputs, updates, strict=True):
        expect.same_elements(op, "C6", pair, "an input and its update")
    expect.unique(op, "C7", "update_window_dims", d.update_window_dims)
    expect.ascending(op, "C7", "update_window_dims", d.update_window_dims)
    expect.in_range(op, "C8", "update_window_dims", d.update_window_dims, len(update))
    expect.unique(op, "C9", "inserted_window_dims and input_batching_dims", dropped)
    for first, name in ((10, "inserted_window_dims"), (12, "input_batching_dims")):
        expect.ascending(op, f"C{first}", name, getattr(d, name))
        expect.in_range(op, f"C{first + 1}", name, getattr(d, name), len(shape))
    _require_batching(
        op, 14, shape, d.input_batching_dims, indices, d.scatter_indices_batching_dims, d.index_vector_dim
    )
    targets = d.scatter_dims_to_operand_dims
    _require_index_vector(op, ("C22", "C19"), indices, d.index_vector_dim, targets)
    expect.unique(op, "C20", "scatter_dims_to_operand_dims and input_batching_dims", targets + d.input_batching_dims)
    expect.in_range(op, "C21", "scatter_dims_to_operand_dims", targets, len(shape))
    points, limits = _without(indices.shape, [d.index_vector_dim]), _without(shape, dropped)
    fits = shapes_agree(_without(update, d.update_window_dims), points) and all(
        limit == DYNAMIC or update[axis] <= limit for axis, limit in zip(d.update_window_dims, limits, strict=True)
    )
    require(op, "C4", fits, f"updates for {list(points)} windows of at most {list(limits)}", updates[0].type)
    return [TensorType(shape, element) for element in expect.accumulators(op, "C23", op.regions[0], inputs)]


@infers("torch_index_select", "operand index")
@with_attributes(dim=kinds.I64, batch_dims=kinds.I64)
def _torch_index_select(op: Operation) -> list[Type]:
    operand, index = op.operands
    expect.of_kind(op, index, "su", "an index")
    rank = operand.type.rank
    axis = op["dim"] + rank if -rank <= op["dim"] < 0 else expect.axis_of(op, "", "dim", rank)
    batch = op["batch_dims"] + index.type.rank * (op["batch_dims"] < 0)
    require(op, "", 0 <= batch <= min(axis, index.type.rank), "batch_dims to be at most dim", op["batch_dims"])
    require(op, "", shapes_agree(operand.shape[:batch], index.shape[:batch]), "one batch shape", index.type)
    return [operand.type.with_shape((*operand.shape[:axis], *index.shape[batch:], *operand.shape[axis + 1 :]))]
