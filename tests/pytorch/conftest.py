"""These tests run where the `torch` extra is installed: pytest tests/pytorch"""

import gc
from importlib.util import find_spec

import pytest

from stepwell.api import builds as api_builds
from stepwell.api import entry

collect_ignore_glob = [] if find_spec("torch") else ["test_*.py"]


@pytest.fixture(autouse=True, scope="session")
def _quick_collections():
    """PyTorch's import leaves millions of objects, which each full collection would go through."""
    import torch._dynamo  # noqa: F401

    gc.freeze()


@pytest.fixture(autouse=True)
def _fresh_start():
    import torch

    torch._dynamo.reset()
    torch.manual_seed(0)


@pytest.fixture
def compiles(monkeypatch):
    """For each module that the back end has compiled, its text and how many weights were bound."""
    found, compile_ = [], entry.compile

    def recording(source, **options):
        found.append((source.text, len(options.get("bind", ()))))
        return compile_(source, **options)

    monkeypatch.setattr(entry, "compile", recording)
    return found


@pytest.fixture
def builds(monkeypatch):
    """The shapes of each build of a function with dynamic shapes that has been started."""
    found, build = [], api_builds.build

    def recording(recipe, variants=None):
        found.extend([variants] if variants else [])
        return build(recipe, variants)

    monkeypatch.setattr(api_builds, "build", recording)
    return found
