"""These tests run where the `torch` extra is installed: pytest tests/pytorch"""

from importlib.util import find_spec

collect_ignore_glob = [] if find_spec("torch") else ["test_*.py"]
