"""Threads may work on different modules at once, with no lock between them."""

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
