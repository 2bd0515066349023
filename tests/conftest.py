import faulthandler
import os
import sys

import numpy as np
import pytest

# No test reads or fills the user's disk cache. Those of the cache itself turn it on, in a folder of their own.
os.environ["STEPWELL_CACHE_BYTES"] = "0"


@pytest.fixture(autouse=True)
def same_numbers_in_any_order():
    """A test's random arrays do not depend on which tests ran before it."""
    if building := sys.modules.get("building"):
        building.RNG.bit_generator.state = np.random.default_rng(0).bit_generator.state


@pytest.fixture
def deadline():
    """Nothing can interrupt a loop inside LAPACK or LLVM, so the process ends."""
    faulthandler.dump_traceback_later(300, exit=True, file=2)
    yield
    faulthandler.cancel_dump_traceback_later()
