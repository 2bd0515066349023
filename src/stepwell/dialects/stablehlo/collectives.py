"""The ops that communicate with other processes or the host."""

from __future__ import annotations

from stepwell.dialects.constraints import types_of
from stepwell.dialects.declarations import with_attributes
from stepwell.dialects.stablehlo import expect
from stepwell.dialects.stablehlo.attributes import CHANNEL, PAIRS
from stepwell.dialects.stablehlo.constraints import require, resized, returned
from stepwell.dialects.stablehlo.declare import declare, infers, verifies
from stepwell.dialects.stablehlo.meshes import REPLICA_GROUPS, MeshAxes
from stepwell.ir import DYNAMIC, Operation, TensorType, Type, kinds
from stepwell.ir.types import IntegerType, OpaqueType, token

_GROUPED = {"replica_groups": REPLICA_GROUPS, "channel_handle": CHANNEL.optional()}
_GLOBAL = {**_GROUPED, "use_global_device_ids": kinds.FLAG}
_TRANSFER = {
    "channel_handle": CHANNEL,
    "is_host_transfer": kinds.BOOL.optional(False),
    "source_target_pairs": PAIRS.optional(),
}


def channel_id(op: Operation) -> int:
    handle = op.attributes.get("channel_handle")
    return 0 if handle is None else int(handle.handle)


def replica_groups(op: Operation) -> list[list[int]]:
    """The groups, without the -1 that pads the shorter ones."""
    groups = op["replica_groups"]
    if isinstance(groups, MeshAxes):
        return groups.groups(op)
    return [[member for member in group if member != -1] for group in groups]


def _require_groups(op: Operation, first: int) -> None:
    """The constraints on replica_groups and use_global_device_ids, from the one numbered `first`."""
    require(op, "", op.operands, "one or more operands")
    members = [member for group in replica_groups(op) for member in group]
    expect.unique(op, f"C{first}", "replica_groups", members)
    in_range = all(0 <= member < len(members) for member in members)
    require(op, f"C{first + 2}", in_range, f"replica_groups in [0, {len(members)})", tuple(members))
    if op.attributes.get("use_global_device_ids"):
        require(op, f"C{first + 3}", channel_id(op) > 0, "a positive channel with use_global_device_ids")


def _group_size(op: Operation) -> int:
    """How many processes each group has, if the op alone tells."""
    groups = replica_groups(op)
    require(op, "", len(set(map(len, groups))) <= 1 and all(groups), "groups of one size", str(groups))
    spans_partitions = channel_id(op) > 0 and not op["use_global_device_ids"]
    return DYNAMIC if spans_partitions or not groups else len(groups[0])


def _scaled(type_: Type, axis: int, times: int, over: int = 1) -> Type:
    size = type_.shape[axis]
    return resized(type_, axis, DYNAMIC if DYNAMIC in (size, times, over) else size * times // over)


def _require_divisible(op: Operation, label: str, size: int, parts: int) -> None:
    require(op, label, DYNAMIC in (size, parts) or size % parts == 0, f"a size that divides into {parts} parts", size)


def _require_members(op: Operation) -> None:
    members = [member for group in replica_groups(op) for member in group]
    expect.unique(op, "C1", "replica_groups", members)
    require(op, "C2", all(member >= 0 for member in members), "no negative replica_groups", tuple(members))


for _name in ("replica_id", "partition_id"):
    declare(_name, infer=lambda op: [TensorType((), IntegerType(32, "ui"))], syntax="attr-dict : type($result)")


@infers("all_gather", "operands*", "results*", traits="", result="C6")
@with_attributes(all_gather_dim=kinds.I64, **_GLOBAL)
def _all_gather(op: Operation) -> list[Type]:
    _require_groups(op, 2)
    return [
        _scaled(x.type, expect.axis_of(op, "C1", "all_gather_dim", x.type.rank), _group_size(op)) for x in op.operands
    ]


@infers("all_reduce", "operands*", "results*", regions="computation", traits="", result="C6, C7")
@with_attributes(**_GLOBAL)
def _all_reduce(op: Operation) -> list[Type]:
    _require_groups(op, 1)
    return [x.type.with_element(*expect.accumulators(op, "C5", op.regions[0], [x])) for x in op.operands]


@infers("reduce_scatter", "operand", regions="computation", traits="", result="C8, C9")
@with_attributes(scatter_dimension=kinds.I64, **_GLOBAL)
def _reduce_scatter(op: Operation) -> list[Type]:
    _require_groups(op, 3)
    type_ = op.operands[0].type.with_element(*expect.accumulators(op, "C7", op.regions[0], op.operands))
    axis, parts = expect.axis_of(op, "C2", "scatter_dimension", type_.rank), _group_size(op)
    _require_divisible(op, "C1", type_.shape[axis], parts)
    return [_scaled(type_, axis, 1, parts)]


@infers("all_to_all", "operands*", "results*", traits="", result="C9")
@with_attributes(split_dimension=kinds.I64, concat_dimension=kinds.I64, split_count=kinds.I64, **_GROUPED)
def _all_to_all(op: Operation) -> list[Type]:
    parts = op["split_count"]
    require(op, "C4", parts > 0, "a positive split_count", parts)
    _require_groups(op, 5)
    require(op, "C8", all(len(group) == parts for group in replica_groups(op)), f"groups of {parts} processes")
    results = []
    for type_ in types_of(op.operands):
        split = expect.axis_of(op, "C1", "split_dimension", type_.rank)
        _require_divisible(op, "C2", type_.shape[split], parts)
        results.append(
            _scaled(_scaled(type_, split, 1, parts), expect.axis_of(op, "C3", "concat_dimension", type_.rank), parts)
        )
    return results


@infers("collective_permute", "operand", traits="", result="C5")
@with_attributes(source_target_pairs=PAIRS, channel_handle=CHANNEL.optional())
def _collective_permute(op: Operation) -> list[Type]:
    pairs = op["source_target_pairs"]
    expect.unique(op, "C2", "the sources", [source for source, _ in pairs])
    expect.unique(op, "C3", "the targets", [target for _, target in pairs])
    require(op, "C4", all(min(pair) >= 0 for pair in pairs), "no negative source or target")
    return types_of(op.operands)


@infers("collective_broadcast", "operands*", "results*", traits="", result="C3")
@with_attributes(**_GROUPED, has_dynamic_root=kinds.FLAG)
def _collective_broadcast(op: Operation) -> list[Type]:
    _require_members(op)
    return types_of(op.operands[: len(op.operands) - op["has_dynamic_root"]])


@infers("collective_reduce", "operands*", "results*", regions="computation", traits="")
@with_attributes(**_GLOBAL, has_dynamic_root=kinds.FLAG)
def _collective_reduce(op: Operation) -> list[Type]:
    operands = op.operands[: len(op.operands) - op["has_dynamic_root"]]
    _require_members(op)
    return [x.type.with_element(*expect.accumulators(op, "", op.regions[0], [x])) for x in operands]


@infers("cross-replica-sum", "operand", traits="", attributes={"replica_groups": REPLICA_GROUPS})
def _cross_replica_sum(op: Operation) -> list[Type]:
    _require_members(op)
    return types_of(op.operands)


@infers("send", "inputs* token", traits="", tensors=False, attributes=_TRANSFER)
@infers("outfeed", "inputs* token", traits="", tensors=False)
@with_attributes(outfeed_config=kinds.STRING.optional(""))
def _sends(op: Operation) -> list[Type]:
    require(op, "", op.operands[-1].type is token, "a token as its last operand", op.operands[-1].type)
    for operand in op.operands[:-1]:
        require(op, "I1", isinstance(operand.type, TensorType), "tensors to send", operand.type)
    return [token]


@verifies("recv", "token", "results*", traits="", tensors=False, attributes=_TRANSFER)
@verifies("infeed", "token", "results*", traits="", tensors=False)
@with_attributes(infeed_config=kinds.STRING.optional(""), layout=kinds.ANY.optional())
def _verify_receives(op: Operation) -> None:
    require(op, "I1", op.operands[0].type is token, "a token", op.operands[0].type)
    require(op, "", op.results and op.results[-1].type is token, "a token as its last result")
    for result in op.results[:-1]:
        require(op, "", isinstance(result.type, TensorType), "tensors to receive", result.type)


@infers("async_start", "operands*", regions="body", traits="", tensors=False)
def _async_start(op: Operation) -> list[Type]:
    return [OpaqueType(f"!stablehlo.future<{type_}>") for type_ in returned(op.regions[0])]


@verifies("async_done", "operand", traits="", tensors=False)
def _verify_async_done(op: Operation) -> None:
    future = f"!stablehlo.future<{op.result.type}>"
    require(op, "", op.operands[0].type.text == future, f"an operand of {future}", op.operands[0].type)
