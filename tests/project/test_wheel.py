"""The wheel holds all that the demo needs."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]

DEMO = """
import sys
from importlib.metadata import distributions

for name in ("jax", "jaxlib", "scipy", "torch", "mpi4py", "iree", "huggingface_hub"):
    sys.modules[name] = None  # Importing it now fails.
import stepwell

assert stepwell.__file__.startswith(sys.argv[1]), stepwell.__file__
(wheel,) = distributions(path=[sys.argv.pop()])
sys.argv.append("demo")
wheel.entry_points["stepwell"].load()()
"""


def test_the_demo_runs_from_the_wheel_outside_the_checkout_and_without_the_extras(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    command = [sys.executable, "-c", DEMO, tmp_path / "site"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "matches NumPy" in done.stdout
