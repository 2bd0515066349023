"""Each kernel is compiled once, for every program and process that needs it."""

import collections
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import samples
from numpy.testing import assert_allclose

import stepwell
from stepwell import cache, pipeline
from stepwell.api.recipe import Recipe
from stepwell.backend import machine, objects
from stepwell.runtime import native

W0, W1, X, EXPECTED = samples.mlp_arrays()
PATIENCE = 120
"""Seconds after which a thread that waits for another gives up, so that a failure is no hang."""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    stepwell.compile(samples.add("2xf32"))(X[0, :2], X[0, :2])  # The runtime's own code is then loaded.
    monkeypatch.setenv("STEPWELL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("STEPWELL_CACHE_BYTES")
    monkeypatch.setattr(cache, "recent_objects", collections.OrderedDict())
    return tmp_path / "cache"


@pytest.fixture
def kernels_made(monkeypatch):
    """Compiles a program, and counts the kernels that were handed to LLVM."""
    texts = []
    monkeypatch.setattr(objects, "Job", lambda text, target: texts.append(text) or machine.Job(text, target))

    def count(action):
        texts.clear()
        action()
        return sum("define hidden i32 @kernel." in text for text in texts)

    return count


def mlp(factor=1, text=None, expected=EXPECTED, **options):
    """Other weights make another module of the same kernels."""

    def run():
        module = stepwell.compile(text or samples.mlp(), bind={0: W0, 1: W1 * np.float32(factor)}, **options)
        assert_allclose(module(X), expected * factor, atol=1e-4)

    return run


def test_programs_share_kernels_in_memory(kernels_made, folder):
    assert kernels_made(mlp(cache=False)) == 2
    assert kernels_made(mlp(2, cache=False)) == 0
    assert kernels_made(mlp(3, "// Every op has moved.\n" + samples.mlp().replace("%1", "%hidden"), cache=False)) == 0
    assert not folder.exists()


def test_and_on_disk(kernels_made):
    assert kernels_made(mlp()) == 2
    cache.recent_objects.clear()
    assert kernels_made(mlp(2)) == 0
    cache.recent_objects.clear()
    assert kernels_made(mlp(3, cache=False)) == 2


def test_a_changed_op_compiles_only_its_kernel(kernels_made):
    mlp()()
    cache.recent_objects.clear()
    assert kernels_made(mlp(1, samples.mlp().replace("tanh", "abs"), np.abs(X @ W0) @ W1)) == 1


@pytest.mark.parametrize("numbers", [("0.0", "-0.0"), ("0x3F800000", "0x3F800001"), ("0x7FC00000", "0xFFC00000")])
def test_constants_that_are_nearly_alike_make_different_kernels(numbers):
    def select(number):
        body = f"""%c = stablehlo.constant dense<{number}> : tensor<9xf32>
          %0 = stablehlo.select %p, %c, %x : tensor<9xi1>, tensor<9xf32>
          return %0 : tensor<9xf32>"""
        module = stepwell.compile(samples.function("%p: tensor<9xi1>, %x: tensor<9xf32>", "tensor<9xf32>", body))
        return module(np.ones(9, bool), X[0, :9]).view(np.uint32)[0]

    bits = [int(number, 16) if "x" in number else np.float32(number).view(np.uint32) for number in numbers]
    assert list(map(select, numbers)) == bits


def test_the_target_and_the_schedule_are_in_the_key(kernels_made):
    def build(text, cpu):
        recipe = Recipe.of(text, None, "x86_64", cpu)
        return kernels_made(lambda: recipe.build(recipe.prepare()))

    recipe = Recipe.of(samples.add("100xf32"), None, "x86_64", "avx2")
    text = recipe.text(recipe.prepare(), "linalg")
    assert [build(text, cpu) for cpu in ("avx2", "avx2", "znver3", "baseline")] == [1, 0, 1, 1]
    assert build(text.replace("tile = [32]", "tile = [16]"), "avx2") == 1


DAMAGE = {
    "empty": lambda data: b"",
    "cut short": lambda data: data[:-40],
    "one bit": lambda data: data[:100] + bytes([data[100] ^ 1]) + data[101:],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_object_is_made_again(kernels_made, folder, damage):
    mlp()()
    whole = {path: path.read_bytes() for path in folder.glob("objects/*.o") if path.stem != native._object()[0]}
    for path, data in whole.items():
        path.write_bytes(DAMAGE[damage](data))
    cache.recent_objects.clear()
    assert kernels_made(mlp(2)) == 2
    assert {path: path.read_bytes() for path in whole} == whole != {}


def test_a_cache_of_no_bytes_writes_nothing(folder, monkeypatch):
    monkeypatch.setitem(os.environ, "STEPWELL_CACHE_BYTES", "0")
    mlp()()
    assert not folder.exists()


@pytest.mark.parametrize("place", ["passes", "llvm"])
def test_two_threads_compile_at_once(place, monkeypatch):
    """Each waits for the other in the middle of its compile, which a lock around that part would not allow."""
    meeting, arrived = threading.Barrier(2, timeout=PATIENCE), set()
    owner, name = (pipeline, "run_passes") if place == "passes" else (machine.Job, "run")
    original = getattr(owner, name)

    def meet(*arguments):
        if threading.get_ident() not in arrived:
            arrived.add(threading.get_ident())
            meeting.wait()
        return original(*arguments)

    monkeypatch.setattr(owner, name, meet)
    monkeypatch.setattr(pipeline, "thread_count", lambda _: 1)  # So that LLVM runs on the callers' own threads.
    with ThreadPoolExecutor(2) as callers:
        for compile_ in [callers.submit(mlp(factor, cache=False)) for factor in (1, 2)]:
            compile_.result()
    assert len(arrived) == 2


def test_a_compile_that_fails_leaves_no_thread_and_no_object(monkeypatch):
    def fail(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(pipeline, "thread_count", lambda _: 4)
        patch.setattr(pipeline.program, "translate", fail)
        mlp()()
    assert not [thread for thread in threading.enumerate() if thread.name == "stepwell-llvm"]
    assert all(cache.recent_objects.values())
    mlp()()
