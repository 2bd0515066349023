"""What each rank of the tests in test_distributed.py runs: `python on_ranks.py SCENARIO`."""

import ctypes
import os
import sys
import tempfile

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=4"

import numpy as np
from mpi4py import MPI

import stepwell

RANK = MPI.COMM_WORLD.rank


def program(ranks, type_, body):
    return stepwell.compile(f"""!t = {type_}
    module attributes {{mhlo.num_replicas = {ranks} : i32}} {{
      func.func @main(%x: !t) -> !t {{ {body} \n return %r : !t }} }}""")


def permute(size, pairs):
    attribute = f"source_target_pairs = dense<{pairs}> : tensor<{len(pairs)}x2xi64>"
    return program(2, f"tensor<{size}xf32>", f'%r = "stablehlo.collective_permute"(%x) {{{attribute}}} : (!t) -> !t')


def shard_map():
    """Each rank's results are the shards that JAX computes for the device of its number."""
    import jax
    import jax.numpy as jnp
    from jax import lax
    from jax.sharding import Mesh, NamedSharding
    from jax.sharding import PartitionSpec as P

    mesh = Mesh(np.array(jax.devices()).reshape(2, 2), ("x", "y"))

    def local(a, b):
        looped = lax.fori_loop(0, 3, lambda _, v: lax.ppermute(v, ("x", "y"), [(0, 1), (1, 2), (2, 0)]) + 1, a)
        return (
            lax.psum(a @ b, "y") + lax.axis_index("x"),
            lax.all_gather(a, "x", axis=1, tiled=True),
            looped,
            lax.all_to_all(a, ("y", "x"), 0, 1, tiled=True),
            lax.psum_scatter(a, "y", tiled=True).astype(jnp.bfloat16),
            lax.pmax(jnp.tile(a, (64, 8)), ("x", "y")),
        )

    specs = (P("x"), P("x", "y"), P("x", "y"), P(("y", "x")), P("x", "y"), P())
    mapped = jax.shard_map(local, mesh=mesh, in_specs=(P("x", "y"), P("y")), out_specs=specs, check_vma=False)

    def whole(a, b):
        results = mapped(a - a.sum(0), b)
        return *results, results[1].sum(0)

    shardings = [NamedSharding(mesh, spec) for spec in (P(None, ("y", "x")), P("y"), *specs, P("y"))]
    function = jax.jit(whole, in_shardings=tuple(shardings[:2]), out_shardings=tuple(shardings[2:]))
    arrays = [np.random.default_rng(i).integers(-9, 9, (8, 8)).astype(np.float32) for i in range(2)]
    arguments = [jax.device_put(x, sharding) for x, sharding in zip(arrays, shardings, strict=False)]

    def mine(x):
        return np.asarray(next(shard.data for shard in x.addressable_shards if shard.device.id == RANK))

    found = stepwell.compile(function.lower(*arguments).as_text())(*map(mine, arguments))
    for ours, theirs in zip(found, function(*arguments), strict=True):
        np.testing.assert_array_equal(ours, mine(theirs))
    with np.testing.assert_raises_regex(stepwell.StepwellError, "is split over devices"):
        stepwell.jit(jnp.sin)(arguments[0])


def ring_and_order():
    """Large sends around a ring do not wait for each other, and a body sees the members in the group's order."""
    link = "channel_handle = #stablehlo.channel_handle<handle = 0, type = 1>, "
    link += "source_target_pairs = dense<[[0, 1], [1, 2], [2, 0]]> : tensor<3x2xi64>"
    body = f"""%t = stablehlo.create_token : !stablehlo.token
      %s = "stablehlo.send"(%x, %t) {{{link}}} : (!t, !stablehlo.token) -> !stablehlo.token
      %y:2 = "stablehlo.recv"(%s) {{{link}}} : (!stablehlo.token) -> (!t, !stablehlo.token)
      %r = "stablehlo.all_reduce"(%y#0) ({{
      ^bb0(%a: tensor<ui32>, %b: tensor<ui32>):
        %ten = stablehlo.constant dense<10> : tensor<ui32>
        %shifted = stablehlo.multiply %a, %ten : tensor<ui32>
        %digits = stablehlo.add %shifted, %b : tensor<ui32>
        stablehlo.return %digits : tensor<ui32>
      }}) {{replica_groups = dense<[[2, 0, 1]]> : tensor<1x3xi64>}} : (!t) -> !t"""
    found = program(3, "tensor<300000xui32>", body)(np.full(300000, RANK + 1, np.uint32))
    np.testing.assert_array_equal(found, 231)


def all_reduce(name, x, op, element, groups):
    scalar, shape = f"tensor<{element}>", f"tensor<{len(groups)}x{len(groups[0])}xi64>"
    return f"""%{name} = "stablehlo.all_reduce"(%{x}) ({{
      ^bb0(%a: {scalar}, %b: {scalar}):
        %c = stablehlo.{op} %a, %b : {scalar}
        stablehlo.return %c : {scalar}
      }}) {{replica_groups = dense<{groups}> : {shape}}} : (tensor<40x{element}>) -> tensor<40x{element}>"""


def uneven_groups():
    """MPI's own reductions and broadcast, where rank 1 is by itself or in no group. Then the same from a C library."""
    ops = {"add": np.add, "multiply": np.multiply, "minimum": np.minimum, "maximum": np.maximum}
    ops |= {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
    elements = {"i32": np.int32, "i64": np.int64, "ui32": np.uint32, "f32": np.float32}
    cases = [(op, "i32") for op in ops] + [("add", "i64"), ("minimum", "i64"), ("maximum", "ui32"), ("add", "f32")]
    lines = [all_reduce(f"r{n}", x, op, x, [[3, 0, 2], [1, -1, -1]]) for n, (op, x) in enumerate(cases)]
    lines.append(
        f'%r{len(cases)} = "stablehlo.collective_broadcast"(%f32) '
        "{replica_groups = dense<[[2, 0, 3]]> : tensor<1x3xi64>} : (tensor<40xf32>) -> tensor<40xf32>"
    )
    types = ", ".join(f"tensor<40x{x}>" for _, x in [*cases, ("", "f32")])
    module = stepwell.compile(f"""module attributes {{mhlo.num_replicas = 4 : i32}} {{
      func.func @main({", ".join(f"%{x}: tensor<40x{x}>" for x in elements)}) -> ({types}) {{
        {" ".join(lines)}
        return {", ".join(f"%r{n}" for n in range(len(lines)))} : {types} }} }}""")

    bits = np.random.default_rng(0).integers(-(2**63), 2**63, (4, 40))
    data = {name: bits.astype(dtype) for name, dtype in elements.items()}
    group, arguments = [1] if RANK == 1 else [3, 0, 2], [x[RANK] for x in data.values()]
    expected = [ops[op].reduce(data[x][group], dtype=elements[x]) for op, x in cases]
    expected.append(data["f32"][2] * (RANK != 1))
    for _ in range(2):
        np.testing.assert_equal(list(module(*arguments)), expected)

    ctypes.CDLL(MPI.__file__, ctypes.RTLD_GLOBAL)  # As if the program were linked with this MPI.
    with tempfile.TemporaryDirectory() as folder:
        module.export(f"{folder}/model.so")
        library = ctypes.CDLL(f"{folder}/model.so")
    workspace, results = np.zeros(1 << 20, np.uint8), [np.ones_like(x) for x in expected]
    context = np.array([workspace.ctypes.data, 0, 0, 0, 0])
    assert library.model_main(*(ctypes.c_void_p(x.ctypes.data) for x in (context, *arguments, *results))) == 0
    np.testing.assert_equal(results, expected)


def member_ends():
    module = program(3, "tensor<40xi32>", all_reduce("r", "x", "add", "i32", [[0, 1, 2]]))
    for _ in range(1 + (RANK != 1)):
        module(np.zeros(40, np.int32))


def exchange():
    permute(4, [[0, 1], [1, 0]])(np.zeros(4, np.float32))


def sender_ends():
    module = permute(4, [[1, 0]])
    for _ in range(2 - RANK):
        module(np.zeros(4, np.float32))


def receiver_fails():
    permute(1 << 20, [[0, 1]])(np.zeros(1 << 20 if RANK == 0 else 1, np.float32))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
