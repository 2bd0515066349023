import pytest
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

from examples.models import hub


@pytest.fixture(scope="session")
def download():
    """Fetches a model's files. A test is skipped if the hub cannot be reached or will not serve them."""

    def fetch(model: str, *names: str) -> None:
        try:
            for name in ("config.json", "model.safetensors", *names):
                hub.path(model, name)
        except (LocalEntryNotFoundError, HfHubHTTPError) as error:
            pytest.skip(f"{model} cannot be downloaded: {type(error).__name__}")

    return fetch


@pytest.fixture(scope="session")
def matches_xla():
    """Checks `function(weights, *inputs)`, with its weights bound, to 1e-4 of the largest output."""
    import jax
    import numpy as np

    import stepwell

    def check(function, weights, *inputs) -> None:
        lowered = jax.jit(function, keep_unused=True).lower(weights, *inputs)
        found = stepwell.compile(lowered, bind=dict(enumerate(jax.tree.leaves(weights))), cache=False)(*inputs)
        expected = np.asarray(lowered.compile()(weights, *inputs))
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4 * np.abs(expected).max(), equal_nan=False)

    return check
