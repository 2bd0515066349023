"""A newcomer's way through the docs: from JAX to files, and from those to the command line and to C."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    return "\n".join(re.findall(rf"^```{language}\n(.*?)^```$", (DOCS / page).read_text(), re.MULTILINE | re.DOTALL))


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_the_commands_run_as_they_stand(tmp_path):
    pytest.importorskip("jax")
    subprocess.run([sys.executable, "-c", blocks("jax.md", "python")], cwd=tmp_path, check=True)
    (tmp_path / "main.c").write_text(blocks("shipping.md", "c"))
    script = "\n".join(blocks(page, "sh") for page in ("jax.md", "cli.md", "shipping.md"))
    command = ["sh", "-ec", f'stepwell() {{ "$PYTHON" -m stepwell "$@"; }}\n{script}']
    printed = subprocess.check_output(command, cwd=tmp_path, env={**os.environ, "PYTHON": sys.executable}, text=True)
    assert printed.splitlines() == ["2x4xf32=[1 2 3 4][5 6 7 8]", *re.findall(r"(?m)^# (.*)", script)]
    assert np.array_equal(np.load(tmp_path / "y.npy"), np.load(tmp_path / "x.npy") + 1)
