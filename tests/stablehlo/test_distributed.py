"""Collectives on real MPI ranks of this machine, and on one rank without MPI.

The MPI is the one that mpi4py finds. For another, set MPIEXEC and MPI4PY_LIBMPI.
"""

import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from jax import lax
from jax.sharding import PartitionSpec as P

import stepwell
from stepwell.checking.files import Options, Status, check_file
from stepwell.checking.parallel import job_environment, launcher
from stepwell.errors import CompileError

ROOT = Path(__file__).parents[2]
INTERPRET = ROOT.parent / "shared" / "conformance" / "interpret"
needs_mpi = pytest.mark.skipif(launcher() is None, reason="MPI is not installed")


def run(ranks, *arguments):
    command = [launcher(), "-n", str(ranks), sys.executable, *map(str, arguments)]
    job = subprocess.run(
        command, env=job_environment(), stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
    )
    assert not re.search("TIMED OUT|time limit", job.stdout + job.stderr)
    return job


@needs_mpi
@pytest.mark.parametrize(("ranks", "scenario"), [(4, "shard_map"), (4, "uneven_groups"), (3, "ring_and_order")])
def test_ranks_get_the_right_values(ranks, scenario):
    job = run(ranks, Path(__file__).with_name("on_ranks.py"), scenario)
    assert job.returncode == 0, job.stderr


@needs_mpi
@pytest.mark.parametrize(
    ("ranks", "scenario", "message"),
    [
        (1, "exchange", "the program is for 2 ranks, but fewer are running"),
        (3, "exchange", "the program is for 2 ranks, but more are running"),
        (2, "sender_ends", "a rank that this one waits for has ended"),
        (2, "receiver_fails", "rank 1 has ended, but rank 0 still needs it"),
        (3, "member_ends", "rank (1 has ended, but rank 0 still needs it|2 has ended in the middle of a collective)"),
    ],
)
def test_a_failure_ends_the_job(ranks, scenario, message):
    job = run(ranks, Path(__file__).with_name("on_ranks.py"), scenario)
    assert job.returncode != 0
    assert re.search(message, job.stderr)


@needs_mpi
def test_a_failure_before_mpi_starts_ends_the_job():
    failing = ["-n", 1, sys.executable, "-m", "stepwell", "run", Path(__file__)]
    job = run(1, "-c", "from mpi4py import MPI", ":", *failing)
    assert job.returncode != 0
    assert "error: " in job.stderr


@needs_mpi
def test_the_tensor_parallel_example_matches_one_process():
    job = run(2, ROOT / "examples" / "tensor_parallel.py", "--tokens", 5, "--width", 64, "--repeats", 1)
    assert job.returncode == 0, job.stderr
    assert "2 ranks" in job.stdout


@needs_mpi
@pytest.mark.skipif(not INTERPRET.exists(), reason="StableHLO's test files are absent")
def test_check_starts_ranks():
    assert check_file(INTERPRET / "collective_reduce.mlir", Options()).status is Status.PASSED


def test_one_rank_calls_no_mpi():
    def local(x):
        return (
            lax.psum(x, "i") + lax.all_gather(x, "i", tiled=True) + lax.ppermute(x, "i", [(0, 0)]) + lax.axis_index("i")
        )

    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]), ("i",))
    x = np.arange(4, dtype=np.float32)
    module = stepwell.compile(jax.jit(jax.shard_map(local, mesh=mesh, in_specs=P("i"), out_specs=P("i"))).lower(x))
    np.testing.assert_array_equal(module(x), 3 * x)
    assert "MPI" not in module.ir("stablehlo")


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (
            '"stablehlo.all_gather"(%x) {all_gather_dim = 0, replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>}'
            " : (tensor<2xf32>) -> tensor<4xf32>",
            r"names the replicas \[0, 1\], but there are 1",
        ),
        (
            '"stablehlo.send"(%x, %t) {channel_handle = #stablehlo.channel_handle<handle = 1, type = 2>,'
            " is_host_transfer = true} : (tensor<2xf32>, !stablehlo.token) -> !stablehlo.token",
            "'stablehlo.send' is a host transfer",
        ),
    ],
)
def test_what_cannot_be_run_is_refused(op, message):
    with pytest.raises(CompileError, match=message):
        stepwell.compile(f"func.func @main(%x: tensor<2xf32>, %t: !stablehlo.token) {{ {op} \n return }}")
