"""The thread pool, driven by entries written in LLVM IR so that a test decides the tasks."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from stepwell import abi, target
from stepwell.backend.machine import compile_object
from stepwell.errors import RunError
from stepwell.runtime.function import Program
from stepwell.runtime.threads import cpu_quota, thread_count

SLOTS = 1000

# `jobs` times over, `count` tasks each add 1 to their own counter, without atomics, and note their thread.
# With `meet`, each task waits until all have started, which they can only do on threads of their own.
ENTRY = """
declare i64 @pthread_self()
declare i32 @sched_yield()

define internal void @task(ptr %buffers, i64 %index) {
entry:
  %all = load [4 x ptr], ptr %buffers
  %settings = extractvalue [4 x ptr] %all, 0
  %counters = extractvalue [4 x ptr] %all, 1
  %arrivals = extractvalue [4 x ptr] %all, 2
  %threads = extractvalue [4 x ptr] %all, 3
  %counter = getelementptr i64, ptr %counters, i64 %index
  %old = load i64, ptr %counter
  %new = add i64 %old, 1
  store i64 %new, ptr %counter
  %self = call i64 @pthread_self()
  %thread = getelementptr i64, ptr %threads, i64 %index
  store i64 %self, ptr %thread
  %words = load [3 x i64], ptr %settings
  %meet = extractvalue [3 x i64] %words, 2
  %alone = icmp eq i64 %meet, 0
  br i1 %alone, label %done, label %arrive
arrive:
  atomicrmw add ptr %arrivals, i64 1 seq_cst
  br label %wait
wait:
  %turn = phi i32 [ 0, %arrive ], [ %next, %wait ]
  %next = add i32 %turn, 1
  call i32 @sched_yield()
  %arrived = load atomic i64, ptr %arrivals seq_cst, align 8
  %early = icmp ult i64 %arrived, %meet
  %patient = icmp ult i32 %turn, 50000000
  %again = and i1 %early, %patient
  br i1 %again, label %wait, label %done
done:
  ret void
}

define i32 @entry(ptr %buffers, ptr %call) {
entry:
  %fields = load [8 x ptr], ptr %call
  %parallel = extractvalue [8 x ptr] %fields, 5
  %pool = extractvalue [8 x ptr] %fields, 6
  %settings = load ptr, ptr %buffers
  %words = load [3 x i64], ptr %settings
  %jobs = extractvalue [3 x i64] %words, 0
  %count = extractvalue [3 x i64] %words, 1
  br label %each
each:
  %job = phi i64 [ 0, %entry ], [ %next, %each ]
  call void %parallel(ptr %pool, ptr @task, ptr %buffers, i64 %count)
  %next = add i64 %job, 1
  %more = icmp ult i64 %next, %jobs
  br i1 %more, label %each, label %done
done:
  ret i32 0
}
"""


def artifact_of(text, *entries):
    nothing = abi.Segment(0, ())
    return abi.Artifact(target.host(), compile_object(text, target.host()), entries, nothing, nothing, (), (), ())


@pytest.fixture(scope="module")
def artifact():
    def words(count, **details):
        return abi.Buffer((count,), "i64", "int64", **details)

    arguments = (words(3), words(SLOTS, written=True), words(1, written=True))
    return artifact_of(ENTRY, abi.Entry("main", "entry", arguments, (words(SLOTS),), 0))


def run(function, jobs, count, meet=False):
    """How often each task ran, and the threads that ran the last job."""
    counters = np.zeros(SLOTS, np.int64)
    threads = function(np.array([jobs, count, count * meet]), counters, np.zeros(1, np.int64))
    return counters.tolist(), set(threads[:count].tolist())


@pytest.mark.parametrize("threads", [2, 3, 16])
@pytest.mark.parametrize("count", [0, 1, 2, 3, 17, SLOTS])
def test_each_task_runs_once(artifact, threads, count):
    counters, _ = run(Program(artifact, threads).function("main"), 500, count)
    assert counters == [500] * count + [0] * (SLOTS - count)


@pytest.mark.parametrize(("size", "counts"), [(3, [3, 3, 3]), (13, [13, 13, 5, 13])])
def test_workers_take_part_even_after_they_have_slept(artifact, size, counts):
    """Of thirteen, most are woken by other workers."""
    function = Program(artifact, size).function("main")
    for count in counts:
        _, threads = run(function, 1, count, meet=True)
        assert len(threads) == count
        assert threading.get_ident() in threads
        time.sleep(0.02)


def test_idle_workers_sleep(artifact):
    def running():
        states = [(task, open(f"/proc/self/task/{task}/stat").read().rpartition(") ")[2][0]) for task in workers]  # noqa: SIM115
        return [task for task, state in states if state != "S"]

    before = set(os.listdir("/proc/self/task"))
    function = Program(artifact, 11).function("main")
    run(function, 10, 50)
    workers = set(os.listdir("/proc/self/task")) - before
    assert len(workers) == 10
    for _ in range(1000):
        if not running():
            return
        time.sleep(0.01)
    pytest.fail(f"the threads {running()} never slept")


def test_a_second_caller_gets_workers_too(artifact):
    """No task of either job ends until all six have started."""
    function, arrivals = Program(artifact, 6).function("main"), np.zeros(1, np.int64)

    def call(_):
        return function(np.array([1, 3, 6]), np.zeros(SLOTS, np.int64), arrivals)[:3].tolist()

    with ThreadPoolExecutor(2) as callers:
        first, second = callers.map(call, range(2))
    assert len({*first, *second}) == 6


@pytest.mark.parametrize(("threads", "calling"), [(2, 8), (7, 4), (24, 20)])
def test_callers_share_a_pool(artifact, threads, calling):
    function = Program(artifact, threads).function("main")
    with ThreadPoolExecutor(calling) as callers:
        for count, (counters, _) in enumerate(callers.map(lambda count: run(function, 300, count), range(64))):
            assert counters == [300] * count + [0] * (SLOTS - count)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_child_of_a_fork_has_workers(artifact):
    function = Program(artifact, 2).function("main")
    run(function, 10, 8)
    child = os.fork()
    if child == 0:
        counters, threads = run(function, 1, 2, meet=True)
        os._exit(0 if counters[:3] == [1, 1, 0] and len(threads) == 2 else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_an_undefined_symbol_is_an_error_and_no_crash():
    text = "declare void @no_such_helper()\ndefine i32 @entry() {\ncall void @no_such_helper()\nret i32 0\n}"
    with pytest.raises(RunError, match="nothing defines no_such_helper"):
        Program(artifact_of(text, abi.Entry("main", "entry", (), (), 0)))


@pytest.mark.parametrize(
    ("contents", "quota"),
    [
        ({"proc/self/cgroup": "0::/a/b", "sys/fs/cgroup/a/b/cpu.max": "max 100000"}, float("inf")),
        ({"proc/self/cgroup": "0::/a/b", "sys/fs/cgroup/a/b/cpu.max": "4 1", "sys/fs/cgroup/a/cpu.max": "3 2"}, 1.5),
        ({"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "200000 100000\n"}, 2),
        (
            {
                "proc/self/cgroup": "3:memory:/x\n2:cpu,cpuacct:/docker/x",
                "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "300000\n",
                "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n",
            },
            3,
        ),
        ({}, float("inf")),
    ],
)
def test_cpu_quota(tmp_path, contents, quota):
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cpu_quota(tmp_path) == quota


def test_the_default_follows_affinity():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert thread_count(None) == 1
    finally:
        os.sched_setaffinity(0, allowed)


@pytest.mark.parametrize(
    ("ranks", "quota", "allowed", "expected"),
    [
        ("4", 8, 64, 2),
        ("4", 2, 64, 1),
        ("2", 7.5, 64, 4),
        ("4", float("inf"), 64, 16),
        ("4", 32, 3, 3),
        ("", 2.5, 64, 3),
    ],
)
@pytest.mark.parametrize("variable", ["MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE"])
def test_ranks_share_the_cpus_and_the_quota(monkeypatch, variable, ranks, quota, allowed, expected):
    monkeypatch.setenv(variable, ranks)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(allowed))
    monkeypatch.setattr("stepwell.runtime.threads.cpu_quota", lambda _: quota)
    assert thread_count(None) == expected
