"""What a call accepts, what it refuses, and what it leaves untouched."""

import ctypes
import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import samples
from numpy.testing import assert_allclose, assert_array_equal

import stepwell
from stepwell.errors import ArgumentError, RunError

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(scope="module")
def add():
    return stepwell.compile(samples.add("2x3xf32"))


@pytest.fixture(scope="module")
def donating():
    return stepwell.compile(samples.DONATING)


def test_a_product_reads_unaligned_arrays_in_place():
    x, w = np.random.default_rng(0).standard_normal((2, 256, 256), np.float32)
    product, askew = stepwell.jit(lambda x, w: x @ w.T + w), (unaligned(x), unaligned(w))
    expected = product(x, w)
    tracemalloc.start()
    found = product(*askew)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(found, expected) and peak < 2 * x.nbytes


def unaligned(array):
    copy = np.ndarray(array.shape, array.dtype, np.zeros(array.nbytes + 1, np.uint8), 1)
    copy[...] = array
    return copy


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


UNUSUAL = {
    "strided": lambda a: np.repeat(a, 2, -1)[..., ::2],
    "reversed": lambda a: a[::-1].copy()[::-1],
    "fortran": np.asfortranarray,
    "unaligned": unaligned,
    "byte-swapped": lambda a: a.astype(a.dtype.newbyteorder()),
    "read-only": read_only,
    "subclass": lambda a: a.copy().view(np.recarray),
    "unpickled": lambda a: pickle.loads(pickle.dumps(a)),
    "dlpack": lambda a: OnlyDLPack(a.copy()),
    "buffer": lambda a: memoryview(a.copy()),
    "list": lambda a: a.tolist(),
}


@pytest.mark.parametrize("kind", UNUSUAL)
def test_unusual_arrays(add, donating, kind):
    result = add(UNUSUAL[kind](X), 10 * X)
    assert type(result) is np.ndarray
    assert_array_equal(result, 11 * X, strict=True)
    x = np.arange(4, dtype=np.float32)
    assert_array_equal(donating(UNUSUAL[kind](x), UNUSUAL[kind](10 * x)), [30, 21, 12, 3])


def test_dlpack_of_types_that_numpy_lacks():
    jnp = pytest.importorskip("jax.numpy")
    x = jnp.array([1.5, -2, 3], jnp.bfloat16)
    result = stepwell.compile(samples.add("3xbf16"))(OnlyDLPack(x), x)
    assert_array_equal(result, np.array([3, -4, 6], ml_dtypes.bfloat16), strict=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X,), r"@main takes 2 arguments \(.*2x3xf32, .*2x3xf32\), but was given 1"),
        ((X, X, X), "but was given 3"),
        ((X, X.T), r"argument 1.* must be float32 of shape \(2, 3\), but is float32 of shape \(3, 2\)"),
        ((X.ravel(), X), r"argument 0.* but is float32 of shape \(6,\)"),
        ((X, X.astype(np.float64)), "argument 1.* but is float64"),
        ((X, X.view(np.int32)), "argument 1.* but is int32"),
        ((X, None), "argument 1.* but is a NoneType"),
        ((X, "text"), "argument 1.* but is a str"),
        ((X, {"a": X}), "argument 1.* but is a dict"),
        ((X, [[1, 2, 3], [4]]), "argument 1.* but is a list that cannot be read"),
    ],
)
def test_wrong_arguments(add, arguments, message):
    with pytest.raises(ArgumentError, match=message):
        add(*arguments)


def test_signless_takes_either_sign_and_unsigned_does_not():
    big = np.array([255, 1], np.uint8)
    assert_array_equal(stepwell.compile(samples.add("2xi8"))(big, big.view(np.int8)), np.int8([-2, 2]), strict=True)
    unsigned = stepwell.compile(samples.add("2xui8"))
    assert_array_equal(unsigned(big, big), np.uint8([254, 2]), strict=True)
    with pytest.raises(ArgumentError, match="must be uint8"):
        unsigned(big, big.view(np.int8))


def test_python_numbers_take_the_type_but_lose_nothing():
    module = stepwell.compile(samples.add("i8"))
    assert_array_equal(module(3, np.int8(4)), np.array(7, np.int8), strict=True)
    for wrong in (1.5, 300, 1 << 70, np.int32(1)):
        with pytest.raises(ArgumentError, match="argument 0"):
            module(wrong, 1)


def test_one_array_twice(add, donating):
    assert_array_equal(add(X, X), 2 * X)
    x = np.float32([1, 2, 4, 8])
    assert_array_equal(donating(x, x), [9, 6, 6, 9])
    both = np.float32([1, 2, 4, 8, 16])
    assert_array_equal(donating(both[1:], both[:4]), [10, 8, 10, 17])


def test_a_donated_array_becomes_the_result_unless_it_is_read_only(donating):
    x, y = np.zeros(4, np.float32), np.float32([1, 2, 3, 4])
    frozen = read_only(x)
    assert donating(x, y) is x
    assert_array_equal(x, [4, 3, 2, 1])
    assert_array_equal(donating(frozen, y), [4, 3, 2, 1])
    assert not frozen.any()


def test_a_memref_is_changed_in_place():
    body = """  linalg.add ins(%a, %b : memref<3xf32>, memref<3xf32>) outs(%a : memref<3xf32>)
  linalg.add ins(%a, %b : memref<3xf32>, memref<3xf32>) outs(%b : memref<3xf32>)
  return"""
    module = stepwell.compile(samples.function("%a: memref<3xf32>, %b: memref<3xf32>", "", body))
    both = np.float32([1, 10, 2, 20, 3, 30])
    assert module(both[::2], both[1::2]) == ()
    assert_array_equal(both, [11, 21, 22, 42, 33, 63])
    for unchangeable in (read_only(both[:3]), [1, 2, 3]):
        with pytest.raises(ArgumentError, match=r"argument 0.* is changed in place, but it is read-only"):
            module(unchangeable, both[3:])
    with pytest.raises(ArgumentError, match="share memory"):
        module(both[:3], both[2:5])


@pytest.mark.parametrize("size", [5, 50_000, 600_000])
def test_a_result_is_never_overwritten_while_any_view_of_it_lives(size):
    module, x = stepwell.compile(samples.add(f"{size}xf32")), np.ones(size, np.float32)
    holders = (lambda r: r, lambda r: r[1:][::2], memoryview, lambda r: r.view(np.int32).view(np.float32))
    kept = [holder(module(x, i * x)) for i, holder in enumerate(holders)]
    for _ in range(4):
        module(-x, -x)
    assert [set(np.asarray(view).tolist()) for view in kept] == [{1}, {2}, {3}, {4}]


def test_a_large_result_is_aligned_and_reuses_dropped_memory():
    module, x = stepwell.compile(samples.add("50000xf32")), np.ones(50_000, np.float32)
    addresses = {module(x, x).ctypes.data for _ in range(5)}
    assert len(addresses) == 1
    assert addresses.pop() % 64 == 0


def test_functions_by_name():
    module = stepwell.compile(samples.add("f32").replace("main", "sum") + samples.LOOP.replace("main", "loop"))
    assert (module["sum"](1, 2), module["loop"](6)) == (3, 6)
    with pytest.raises(ArgumentError, match="choose one of 'sum', 'loop'"):
        module(1, 2)
    with pytest.raises(ArgumentError, match="no public function 'other'"):
        module["other"]
    assert stepwell.compile(samples.add("f32").replace("main", "only"))(1, 2) == 3


def test_a_failed_check_is_an_error_with_its_place():
    module = stepwell.compile(samples.CHECKED)
    assert module(True) == ()
    with pytest.raises(RunError, match=r'<text>:2:\d+: .*the flag is "off"'):
        module(False)


def test_globals_keep_their_state_and_calls_take_turns():
    module, step = stepwell.compile(samples.COUNTER), np.int32([1, 2])
    with ThreadPoolExecutor(8) as callers:
        totals = list(callers.map(lambda _: module(step).tolist(), range(400)))
    assert sorted(totals) == [[10 + n, 2 * n] for n in range(1, 401)]


def test_a_custom_call_is_bound_to_a_c_function():
    module, x = stepwell.compile(samples.CUSTOM_CALL.replace("triple", "thrice")), np.float32([1, 2, 3])
    with pytest.raises(RunError, match="'thrice', which no C function is bound to"):
        module(x)

    @ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.POINTER(ctypes.POINTER(ctypes.c_float)))
    def thrice(buffers):
        for i in range(3):
            buffers[1][i] = 3 * buffers[0][i]
        return buffers[0][0] < 0

    stepwell.register_custom_call("thrice", thrice)
    del thrice
    assert_array_equal(module(x), [3, 6, 9])
    with pytest.raises(RunError, match="thrice"):
        module(-x)
    with pytest.raises(ArgumentError, match="a ctypes function"):
        stepwell.register_custom_call("thrice", print)


@pytest.mark.parametrize("threads", [1, 2, 32])
def test_eight_python_threads(threads):
    sizes = (96, 128, 256, 64)
    w0, w1, x, expected = samples.mlp_arrays(*sizes)
    module = stepwell.compile(samples.mlp(*sizes), bind={0: w0, 1: w1}, threads=threads)
    with ThreadPoolExecutor(8) as callers:
        for shift, result in enumerate(callers.map(lambda n: module(np.roll(x, n, 0)), range(96))):
            assert_allclose(result, np.roll(expected, shift, 0), atol=1e-4)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_child_of_a_fork_calls_and_compiles():
    sizes = (96, 128, 256, 64)
    *arrays, expected = samples.mlp_arrays(*sizes)
    module, counter = stepwell.compile(samples.mlp(*sizes), threads=2), stepwell.compile(samples.COUNTER)
    module(*arrays)
    child = os.fork()
    if child == 0:
        right = False
        try:
            counter(np.int32([5, 5]))
            right = (
                np.allclose(module(*arrays), expected, atol=1e-4) and stepwell.compile(samples.add("f32"))(1, 2) == 3
            )
        finally:
            os._exit(0 if right else 1)
    assert os.waitpid(child, 0)[1] == 0
    assert counter(np.int32([0, 0])).tolist() == [10, 0]


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def test_a_million_calls_leak_nothing(add):
    y = X.copy()
    add(X, y)
    before, references = resident_bytes(), [sys.getrefcount(each) for each in (y, y.dtype)]
    for _ in range(1_000_000):
        add(X, y)
    assert resident_bytes() - before < 4 << 20
    assert [sys.getrefcount(each) for each in (y, y.dtype)] == references


def test_a_dropped_module_goes_at_once():
    w0, w1, x, _ = samples.mlp_arrays()
    module = stepwell.compile(samples.mlp(), bind={0: w0, 1: w1})
    module(x)
    program = weakref.ref(module["main"].program)
    gc.disable()
    try:
        del module
        assert program() is None
    finally:
        gc.enable()


def test_a_thousand_modules_leak_neither_memory_nor_threads(tmp_path, monkeypatch):
    monkeypatch.setenv("STEPWELL_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("STEPWELL_CACHE_BYTES")
    sizes = (32, 128, 128, 64)
    w0, w1, x, _ = samples.mlp_arrays(*sizes)

    def churn(count):
        for i in range(count):
            stepwell.compile(samples.mlp(*sizes), bind={0: w0, 1: w1}, threads=2, cache=i % 100 != 0)(x)
        gc.collect()
        return resident_bytes(), len(os.listdir("/proc/self/task"))

    (memory, threads), (memory_after, threads_after) = churn(110), churn(1000)
    assert memory_after - memory < 16 << 20
    assert threads_after <= threads


INTERRUPTED = """
import signal, sys, numpy, stepwell
module = stepwell.compile(sys.argv[1])
for _ in range(2):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # as a notebook does before each cell
    try:
        print("ready", flush=True)
        module(1)
    except KeyboardInterrupt:
        print(module(8), flush=True)
goal = numpy.array(1, "i4")
signal.signal(signal.SIGINT, lambda *_: goal.fill(8))  # It does not raise, so the call starts again.
print("ready", flush=True)
print(module(goal), flush=True)
"""


def test_ctrl_c_stops_an_endless_loop():
    with subprocess.Popen(
        [sys.executable, "-c", INTERRUPTED, samples.LOOP], stdout=subprocess.PIPE, text=True
    ) as child:
        watchdog = threading.Timer(120, child.kill)
        watchdog.start()
        for _ in range(3):
            assert child.stdout.readline() == "ready\n"
            threading.Timer(0.3, child.send_signal, [signal.SIGINT]).start()
            assert child.stdout.readline() == "8\n"
        watchdog.cancel()
    assert child.returncode == 0


@pytest.mark.parametrize(("type_", "verify"), [("2xf32", False), ("?xf32", False), ("2xf32", True)])
def test_pickling_says_what_to_do_instead(type_, verify):
    module = stepwell.compile(samples.add(type_), verify=verify)
    for each in (module, module["main"]):
        with pytest.raises(ArgumentError, match="cannot be pickled or copied: write it with `save`"):
            pickle.dumps(each)
