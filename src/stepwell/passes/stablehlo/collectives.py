"""The pass `stablehlo-collectives`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from stepwell.dialects import func
from stepwell.dialects.stablehlo import applying, constant, single_op
from stepwell.dialects.stablehlo.collectives import channel_id, replica_groups
from stepwell.errors import CompileError
from stepwell.ir import Builder, Context, Operation, Region, TensorType, Value, erase_dead, register_pass
from stepwell.ir.types import IntegerType, i32, i64
from stepwell.mpi_abi import NOBODY
from stepwell.passes.stablehlo.processes import Grid, Groups, Process, are_pairs, reshape, row, transpose

Lowering = Callable[[Operation, Builder, Process], Sequence[Value]]

_MAX_RANKS = 4096
_SCATTER_FROM_BYTES = 16 << 10
"""An all_reduce this large is a reduce_scatter and an all_gather, which sends less but in twice the rounds."""
_MPI_OPS = {
    "stablehlo.add": "op_sum",
    "stablehlo.multiply": "op_prod",
    "stablehlo.and": "op_band",
    "stablehlo.or": "op_bor",
    "stablehlo.xor": "op_bxor",
    "stablehlo.minimum": "op_min",
    "stablehlo.maximum": "op_max",
}
_UNSIGNED = IntegerType(32, "ui"), IntegerType(64, "ui")
_SPAN_PARTITIONS = (
    "stablehlo.all_gather",
    "stablehlo.all_reduce",
    "stablehlo.collective_reduce",
    "stablehlo.reduce_scatter",
)


def _grid(module: Operation) -> Grid:
    """For an abstract mesh JAX declares one partition, so then the mesh's size counts."""
    meshes = max((op["mesh"].size for op in module.body if op.name == "sdy.mesh"), default=1)
    partitions = module.attributes.get("mhlo.num_partitions", 1)
    counts = module.attributes.get("mhlo.num_replicas", 1), meshes if partitions == 1 else partitions
    if not all(isinstance(count, int) and count > 0 for count in counts) or counts[0] * counts[1] > _MAX_RANKS:
        raise module.error(
            f"has {counts[0]} replicas of {counts[1]} partitions, but may have 1 to {_MAX_RANKS} ranks", CompileError
        )
    return Grid(*map(int, counts))


def _ranks(op: Operation, grid: Grid, lists: Groups, covers: bool = False) -> list[list[int]]:
    """Lists of ranks for the op's lists of replicas, partitions or processes, as its channel decides."""
    replicas, partitions = range(grid.replicas), range(grid.partitions)
    is_global, has_channel = op.attributes.get("use_global_device_ids"), channel_id(op) > 0
    by_partition = has_channel and op.name not in _SPAN_PARTITIONS
    count, what = (
        (grid.size, "processes")
        if is_global
        else (grid.partitions, "partitions")
        if by_partition
        else (grid.replicas, "replicas")
    )
    lists = lists or ([range(count)] if "replica_groups" in op.attributes else [])
    named = {member for members in lists for member in members}
    if not named <= set(range(count)) or (covers and len(named) < count):
        advice = "set mhlo.num_replicas and mhlo.num_partitions on the module"
        raise op.error(f"names the {what} {sorted(named)}, but there are {count}: {advice}", CompileError)
    if is_global:
        return [list(members) for members in lists]
    if by_partition:
        return [[r * grid.partitions + p for p in members] for members in lists for r in replicas]
    if has_channel:
        return [[r * grid.partitions + p for p in partitions for r in members] for members in lists]
    return [[r * grid.partitions + p for r in members] for members in lists for p in partitions]


def _groups(op: Operation, process: Process, covers: bool = True) -> Groups:
    return _ranks(op, process.grid, [group for group in replica_groups(op) if group], covers)


def _where(b: Builder, left: Value, direction: str, right: Value, x: Value, otherwise: Value) -> Value:
    holds = b.value("stablehlo.compare", [left, right], comparison_direction=direction)
    return b.value("stablehlo.select", [holds, x, otherwise])


def _split(b: Builder, x: Value, axis: int, count: int) -> Value:
    """Cut `x` along an axis into rows."""
    if x.shape[axis] % count:
        raise CompileError(f"axis {axis} of {x.type} does not divide among {count} ranks", b.location)
    cut = reshape(b, x, (*x.shape[:axis], count, x.shape[axis] // count, *x.shape[axis + 1 :]))
    return transpose(b, cut, (axis, *range(axis), *range(axis + 1, cut.type.rank)))


def _join(b: Builder, rows: Value, axis: int) -> Value:
    """Concatenate rows along an axis of theirs."""
    count, *shape = rows.shape
    shape[axis] *= count
    return reshape(b, transpose(b, rows, (*range(1, axis + 1), 0, *range(axis + 1, rows.type.rank))), shape)


def _scatter(b: Builder, process: Process, groups: Groups, x: Value, axis: int) -> Value:
    """Send each member its part of `x`, and stack the parts received."""
    return process.trade(b, groups, _split(b, x, axis, len(groups[0])))


def _combine(b: Builder, process: Process, groups: Groups, rows: Value, body: Region) -> Value:
    """Reduce the rows in their order, so that all ranks get the same bits."""
    rows = b.value("stablehlo.convert", [rows], rows.type.with_element(body.entry.arguments[0].type.element))
    total, size = row(b, rows, 0), process.group_size(b, groups)
    axes = tuple(range(total.type.rank))
    for i in range(1, rows.shape[0]):
        combined = b.op("stablehlo.map", [total, row(b, rows, i)], regions=[body.clone()], dimensions=axes).result
        total = _where(b, size, "GT", constant(b, i, size.type), combined, total)
    return total


def _exact_reduction(x: Value, body: Region) -> tuple[str, str] | None:
    """MPI's names for the type and the op, if no order could change the result.

    MPI combines in an order of its own, which rounds floats differently. Sums of unsigned integers wrap, as ours do.
    """
    element, name = x.type.element, single_op(body)
    if name not in _MPI_OPS or element is not body.entry.arguments[0].type.element:
        return None
    is_comparison = name in ("stablehlo.minimum", "stablehlo.maximum")
    if element not in ((i32, i64) if is_comparison else (i32, i64, *_UNSIGNED)):
        return None
    return f"{'' if is_comparison else 'u'}int{element.width}_t", _MPI_OPS[name]


def _reduced(b: Builder, process: Process, groups: Groups, x: Value, body: Region) -> Value:
    if not are_pairs(groups) and (names := _exact_reduction(x, body)):
        return process.reduce(b, groups, x, *names)
    count = len(groups[0])
    is_even = all(len(group) == count for group in groups) and x.type.size % count == 0
    if count <= 2 or not is_even or x.type.nbytes < _SCATTER_FROM_BYTES:
        return _combine(b, process, groups, process.gather(b, groups, x), body)
    part = _combine(b, process, groups, _scatter(b, process, groups, reshape(b, x, [x.type.size]), 0), body)
    return reshape(b, process.gather(b, groups, part), x.shape)


def _all_gather(op: Operation, b: Builder, process: Process) -> list[Value]:
    return [_join(b, process.gather(b, _groups(op, process), x), op["all_gather_dim"]) for x in op.operands]


def _all_reduce(op: Operation, b: Builder, process: Process) -> list[Value]:
    return [_reduced(b, process, _groups(op, process), x, op.regions[0]) for x in op.operands]


def _cross_replica_sum(op: Operation, b: Builder, process: Process) -> list[Value]:
    body = applying(b, "stablehlo.add", op.result.type.element)
    return [_reduced(b, process, _groups(op, process), op.operands[0], body)]


def _reduce_scatter(op: Operation, b: Builder, process: Process) -> list[Value]:
    groups = _groups(op, process)
    return [
        _combine(
            b, process, groups, _scatter(b, process, groups, op.operands[0], op["scatter_dimension"]), op.regions[0]
        )
    ]


def _all_to_all(op: Operation, b: Builder, process: Process) -> list[Value]:
    groups = _groups(op, process)
    return [
        _join(b, _scatter(b, process, groups, x, op["split_dimension"]), op["concat_dimension"]) for x in op.operands
    ]


def _root(op: Operation, b: Builder, number: int) -> Value:
    """The position in its group of the root for one operand."""
    if not op["has_dynamic_root"]:
        return constant(b, 0, TensorType((), i32))
    roots = reshape(b, op.operands[-1], [op.operands[-1].type.size])
    return b.value("stablehlo.convert", [row(b, roots, number)], TensorType((), i32))


def _collective_broadcast(op: Operation, b: Builder, process: Process) -> list[Value]:
    groups, results = _groups(op, process, covers=False), []
    if not op["has_dynamic_root"] and not are_pairs(groups):
        return [process.broadcast(b, groups, x) for x in op.operands]
    size = process.group_size(b, groups)
    for number, x in enumerate(op.operands[: len(op.results)]):
        taken = row(b, process.gather(b, groups, x), _root(op, b, number))
        results.append(_where(b, size, "GT", constant(b, 0, size.type), taken, constant(b, 0, x.type)))
    return results


def _collective_reduce(op: Operation, b: Builder, process: Process) -> list[Value]:
    groups, results = _groups(op, process), []
    for number, x in enumerate(op.operands[: len(op.results)]):
        total = _reduced(b, process, groups, x, op.regions[0])
        results.append(
            _where(b, process.position(b, groups), "EQ", _root(op, b, number), total, constant(b, 0, total.type))
        )
    return results


def _links(op: Operation | None, process: Process) -> tuple[list[int], list[int]]:
    """Each rank's target, and each rank's source."""
    if op is not None and op.attributes.get("is_host_transfer"):
        raise op.error(
            "is a host transfer, which is not supported: pass the data as an argument or a result", CompileError
        )
    if op is not None and op["source_target_pairs"] is None:
        raise op.error("needs source_target_pairs, to tell which ranks it connects", CompileError)
    pairs = [] if op is None else _ranks(op, process.grid, op["source_target_pairs"])
    targets, sources = {pair[0]: pair[1] for pair in pairs}, {pair[1]: pair[0] for pair in pairs}
    if op is not None and not len(targets) == len(sources) == len(pairs):
        raise op.error("expects each rank to have at most one source and one target", CompileError)
    ranks = range(process.grid.size)
    return [targets.get(rank, NOBODY) for rank in ranks], [sources.get(rank, NOBODY) for rank in ranks]


def _collective_permute(op: Operation, b: Builder, process: Process) -> list[Value]:
    targets, sources = _links(op, process)
    return [process.exchange(b, op.operands[0], targets, op.result.type, sources)]


def _transfer(b: Builder, process: Process, send: Operation | None, receive: Operation | None) -> list[Value]:
    """A send, a receive, or both at once. The channel goes first, so that data is never taken for another's."""
    targets, sources = _links(send, process)[0], _links(receive, process)[1]
    channels = [channel_id(op) if op else 0 for op in (send, receive)]
    number = TensorType((), i32)
    found = process.exchange(b, constant(b, channels[0], number), targets, number, sources)
    expected = process.own(b, [0 if source == NOBODY else channels[1] for source in sources])
    agrees = b.value("tensor.extract", [b.value("stablehlo.compare", [found, expected], comparison_direction="EQ")])
    b.op("cf.assert", [agrees], msg="two ranks must use the channels between them in the same order")
    sent, wanted = send.operands[:-1] if send else [], receive.results[:-1] if receive else []
    nothing = constant(b, 0, number.with_shape([0]))
    received = [
        process.exchange(b, (sent[i:] or [nothing])[0], targets, (wanted[i:] or [nothing])[0].type, sources)
        for i in range(max(len(sent), len(wanted)))
    ]
    return [*received[: len(wanted)], b.value("stablehlo.create_token")]


def _send(op: Operation, b: Builder, process: Process) -> list[Value]:
    """A receive that comes next is made at the same time, or else ranks that all send first would wait for ever."""
    following = op.next
    while following is not None and following.is_pure:
        following = following.next
    if following is None or following.name != "stablehlo.recv":
        return _transfer(b, process, op, None)
    results = _transfer(b, process, op, following)
    following.replace(results)
    return results[-1:]


def _process_id(op: Operation, b: Builder, process: Process) -> list[Value]:
    grid = process.grid
    ids = [divmod(rank, grid.partitions)[op.name == "stablehlo.partition_id"] for rank in range(grid.size)]
    return [b.value("stablehlo.convert", [process.own(b, ids)], op.result.type)]


_LOWERINGS: dict[str, Lowering] = {
    "stablehlo.all_gather": _all_gather,
    "stablehlo.all_reduce": _all_reduce,
    "stablehlo.all_to_all": _all_to_all,
    "stablehlo.collective_broadcast": _collective_broadcast,
    "stablehlo.collective_permute": _collective_permute,
    "stablehlo.collective_reduce": _collective_reduce,
    "stablehlo.cross-replica-sum": _cross_replica_sum,
    "stablehlo.partition_id": _process_id,
    "stablehlo.recv": lambda op, b, process: _transfer(b, process, None, op),
    "stablehlo.reduce_scatter": _reduce_scatter,
    "stablehlo.replica_id": _process_id,
    "stablehlo.send": _send,
}


def _make_synchronous(done: Operation) -> None:
    start = done.operands[0].made_by("stablehlo.async_start")
    if start is not None and len(start.body.arguments) == len(start.operands) and len(start.result.uses) == 1:
        done.replace(Builder.before(start).inline(start.body, start.operands))
        start.erase()


def _lower(function: Operation, process: Process) -> None:
    for op in function.walk(*_LOWERINGS):
        if op.parent is not None:
            values = _LOWERINGS[op.name](op, Builder.before(op), process)
            for value, result in zip(values, op.results, strict=True):
                if value.type is not result.type:
                    raise op.error(
                        f"is written to give {result.type}, but on these ranks gives {value.type}", CompileError
                    )
            op.replace(values)
    erase_dead(function)


@register_pass("stablehlo-collectives")
def stablehlo_collectives(module: Operation, context: Context) -> None:
    """Make the program that each rank runs on its own shards, with calls of MPI in place of the collectives.

    %r = stablehlo.all_reduce %x, replica_groups = [[0, 1, 2]], applying add

    becomes

    %rows = MPI_Allgather(%x, among [0, 1, 2])
    %r = stablehlo.map(stablehlo.map(%rows[0], %rows[1]), %rows[2]) applying add

    With one rank, nothing is sent and MPI is not needed.
    """
    if not module.walk(*_LOWERINGS, "sdy.mesh", "sdy.manual_computation", "stablehlo.async_done"):
        return
    from stepwell.passes.stablehlo.shards import localize  # Few programs need it, and importing takes time.

    for done in module.walk("stablehlo.async_done"):
        _make_synchronous(done)
    grid, called = _grid(module), {call["callee"] for call in module.walk("func.call")}
    for function in func.functions(module):
        process = Process(function, grid)
        is_entry = (
            func.is_public(function) and function["sym_name"] not in called and len(function.regions[0].blocks) == 1
        )
        localize(function, process, is_entry)
        _lower(function, process)
        if is_entry and grid.size > 1 and function.body.terminator.name == "func.return":
            process.rank()
    for mesh in module.walk("sdy.mesh"):
        mesh.erase()
