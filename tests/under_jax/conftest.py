import pytest

import stepwell.jax


@pytest.fixture(scope="module")
def enabled():
    with stepwell.jax.enable(strict=True):
        yield


@pytest.fixture
def compiled():
    """Gives the name and engine of each program that the test has compiled so far, single ops aside."""
    start = len(stepwell.jax.report())
    return lambda: [(x.name, x.engine) for x in stepwell.jax.report()[start:] if "single op" not in (x.reason or "")]
