"""Threads may work on different modules at once, with no lock between them."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import stepwell.dialects
from stepwell import ir
from stepwell.ir import types
from stepwell.passes.canonicalize import canonicalize
from stepwell.passes.general.cse import cse
from stepwell.passes.general.inline import inline
from stepwell.passes.to_linalg.convert import stablehlo_to_linalg

THREADS = 4
DEMO = Path(stepwell.__file__).parent / "cli" / "demo.mlir"


@pytest.fixture
def at_once():
    """Calls a function in several threads, which start together and take turns as often as Python allows."""
    start, interval = threading.Barrier(THREADS), sys.getswitchinterval()

    def run(function):
        def work(_):
            start.wait()
            return function()

        with ThreadPoolExecutor(THREADS) as pool:
            return list(pool.map(work, range(THREADS)))

    sys.setswitchinterval(1e-6)
    yield run
    sys.setswitchinterval(interval)


def test_threads_that_make_a_new_type_get_the_same_one(at_once):
    first, *others = at_once(lambda: [ir.TensorType((size, 77), types.f32) for size in range(3000)])
    assert all(ours is theirs for other in others for ours, theirs in zip(first, other, strict=True))
    assert [type_.size for type_ in first] == [size * 77 for size in range(3000)]


def test_a_type_stays_unique_while_other_threads_drop_it(at_once):
    def make_and_drop():
        return all(ir.TensorType((n % 3, 78), types.f32) is ir.TensorType((n % 3, 78), types.f32) for n in range(5000))

    assert all(at_once(make_and_drop))


def test_threads_convert_a_program_as_one_thread_does(at_once):
    def convert():
        module = ir.parse(DEMO.read_text())
        for pass_ in (inline, canonicalize, cse, stablehlo_to_linalg):
            ir.verify(module)
            pass_(module, ir.Context())
        return ir.to_text(module)

    assert set(at_once(convert)) == {convert()}


FIRST_USE = """
import sys
from concurrent.futures import ThreadPoolExecutor
import numpy as np
from stepwell import compile, interpret

text = "func.func @main(%x: tensor<i8>) -> tensor<i8> { %y = stablehlo.abs %x : tensor<i8>  return %y : tensor<i8> }"
sys.setswitchinterval(1e-5)
with ThreadPoolExecutor(4) as pool:
    jobs = [lambda x: compile(text, cache=False)(x), lambda x: interpret(text, x)] * 2
    print(*pool.map(lambda job: job(np.int8(-3)), jobs))
"""


def test_threads_may_be_the_first_to_import_the_dialects():
    done = subprocess.run([sys.executable, "-c", FIRST_USE], capture_output=True, text=True, check=False)
    assert (done.stdout, done.stderr) == ("3 3 3 3\n", "")
