"""Runs a program on random inputs, in the reference interpreter or as native code."""

import shutil
import sys
from pathlib import Path

import numpy as np

import stepwell
import stepwell.dialects
from stepwell import reference
from stepwell.ir import DYNAMIC, parse, verify
from stepwell.ir.types import i1, index
from stepwell.reference.entry import find_function

DYNAMIC_SIZE = 3
IREE_OPT = shutil.which("iree-opt", path=Path(sys.executable).parent)


def load(text):
    module = parse(text)
    verify(module)
    return module


def random_arguments(module, seed=0):
    """Floats are small multiples of a quarter, so their sums and products are exact in any order."""
    rng = np.random.default_rng(seed)

    def make(type_):
        shape = [DYNAMIC_SIZE if size == DYNAMIC else size for size in type_.shape]
        if type_.element in (index, i1):
            return rng.integers(0, 3 if type_.element is index else 2, shape).astype(type_.dtype)
        if type_.is_float:
            return np.asarray(rng.integers(-8, 9, shape) / 4).astype(type_.dtype)
        return rng.integers(-(2**31), 2**31, shape).astype(type_.dtype)

    return [make(type_) for type_ in find_function(module, None)["function_type"].inputs]


def interpreted(module, arguments, vscale=1):
    """The results, then the arguments as the call leaves them."""
    arguments = [x.copy() for x in arguments]
    return [*reference.run(module, arguments, vscale=vscale), *arguments]


def native(compiled, arguments):
    arguments = [x.copy() for x in arguments]
    results = compiled(*arguments)
    return [*(results if isinstance(results, tuple) else [] if results is None else [results]), *arguments]


def assert_same(found, expected):
    assert len(found) == len(expected)
    for x, y in zip(found, expected, strict=True):
        assert (x.shape, x.dtype) == (y.shape, y.dtype)
        if x.dtype == np.float32:
            np.testing.assert_allclose(x, y, rtol=1e-6, atol=0)
        else:
            assert x.tolist() == y.tolist()


def check_native(text, expected_from=None, seeds=4):
    """The compiled text gives what the reference gives for it, or for `expected_from`."""
    module, compiled = load(expected_from or text), stepwell.compile(text, cache=False)
    for seed in range(seeds):
        arguments = random_arguments(module, seed)
        assert_same(native(compiled, arguments), interpreted(module, arguments))
