"""The README's and the docs' Python runs as it stands, and their links lead somewhere."""

import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
OPTIONAL = ("torch", "mpi4py")
"""`make test` does not install these. CI runs this file again where they are."""


def python_of(page: Path) -> str:
    return "\n".join(re.findall(r"^```python\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL))


@pytest.mark.parametrize("page", [page for page in PAGES if python_of(page)], ids=lambda page: page.name)
def test_python_blocks_run(page, tmp_path):
    """A page's blocks are one script, so a later one may use an earlier one's names."""
    script = python_of(page)
    for name in OPTIONAL:
        if re.search(rf"^(import|from) {name}\b", script, re.MULTILINE) and not find_spec(name):
            pytest.skip(f"{name} is not installed")
    (tmp_path / "page.py").write_text(script)
    done = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!\w+:)([^)#\s]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_no_message_sends_users_to_a_package_that_is_not_on_pypi():
    advice = re.compile(r"install ['\"]?stepwell\b")
    assert [path.name for path in (ROOT / "src").rglob("*.py") if advice.search(path.read_text())] == []
