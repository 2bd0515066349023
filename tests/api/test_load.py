"""Threads and forks that meet a compile, and the pools that modules leave."""

import gc
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import samples
from numpy.testing import assert_allclose

import stepwell

SIZES = (96, 128, 256, 64)
W0, W1, X, EXPECTED = samples.mlp_arrays(*SIZES)


@pytest.mark.parametrize("verify", [False, True])
def test_eight_threads_compile_the_shapes_of_one_module(verify):
    module = stepwell.compile(samples.mlp("?", *SIZES[1:]), bind={0: W0, 1: W1}, verify=verify)
    with ThreadPoolExecutor(8) as callers:
        for n, result in enumerate(callers.map(lambda n: module(X[: 1 + n % 4]), range(32))):
            assert_allclose(result, EXPECTED[: 1 + n % 4], atol=1e-4)
    assert gc.isenabled()


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("activity", ["compile", "load", "verify", "call"])
def test_a_fork_while_another_thread_is_busy(activity, tmp_path):
    module, verified = (stepwell.compile(samples.mlp(*SIZES), threads=4, verify=each) for each in (False, True))
    module.save(tmp_path / "m.swm")
    get = {
        "compile": lambda: stepwell.compile(samples.mlp(*SIZES)),
        "load": lambda: stepwell.load(tmp_path / "m.swm"),
        "verify": lambda: verified,
        "call": lambda: module,
    }[activity]
    done = threading.Event()

    def keep_busy():
        while not done.is_set():
            get()(W0, W1, X)

    def status_of_a_child(delay):
        time.sleep(delay)
        if (child := os.fork()) == 0:
            right = False
            try:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(60)
                right = np.allclose(get()(W0, W1, X), EXPECTED, atol=1e-4) and gc.isenabled()
            finally:
                os._exit(0 if right else 1)
        return os.waitpid(child, 0)[1]

    with ThreadPoolExecutor(1) as other:
        busy = other.submit(keep_busy)
        try:
            for turn in range(6):
                assert status_of_a_child(0.013 * turn) == 0
        finally:
            done.set()
    busy.result()


def test_workers_end_with_the_last_module_that_uses_them(tmp_path):
    def new_threads():
        return len(set(os.listdir("/proc/self/task")) - before)

    stepwell.compile(samples.mlp(*SIZES)).save(tmp_path / "m.swm")
    before = set(os.listdir("/proc/self/task"))
    kept = stepwell.load(tmp_path / "m.swm", threads=43)
    for threads in range(40, 50):
        assert_allclose(stepwell.load(tmp_path / "m.swm", threads=threads)(W0, W1, X), EXPECTED, atol=1e-4)
    for _ in range(1000):  # The system lists a thread for a moment after it has been joined.
        time.sleep(0.01 * (new_threads() > 42))
    assert new_threads() == 42
    assert_allclose(kept(W0, W1, X), EXPECTED, atol=1e-4)
