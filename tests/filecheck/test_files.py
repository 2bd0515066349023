"""Runs every .mlir file under this folder twice: for its text, and for its values.

Each `// RUN: [not] stepwell opt %s ... [2>&1] | filecheck %s ...` line is run. Then each public function is
interpreted before and after the passes, on the same random arguments, and the results are compared. A part of a file
can adjust that with a line such as `// VALUES: integers=0:4 tolerance=1e-3`, for a narrower range of integer arguments
or a relative tolerance for floats other than the type's own.
"""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from trials import VSCALE, assert_same, random_values

from stepwell import ir, reference
from stepwell.api import prepare
from stepwell.cli import main, opt
from stepwell.dialects import func
from stepwell.dialects.stepwell import RESULT
from stepwell.frontends.sources import Text

FOLDER = Path(__file__).parent
RUN = re.compile(r"// RUN: (not )?stepwell (opt .*?)( 2>&1)? \| filecheck (.*)", re.IGNORECASE)
RUNS = [
    pytest.param(path, line, id=f"{path.relative_to(FOLDER)}:{number}")
    for path in sorted(FOLDER.rglob("*.mlir"))
    for number, line in enumerate(re.findall(r"// RUN:.*", path.read_text()) or ["no RUN line"])
]


def arguments_of(words, path):
    return [word.replace("%s", str(path)) for word in shlex.split(words)]


@pytest.mark.parametrize(("path", "line"), RUNS)
def test_text(path, line):
    fails, command, with_errors, check = RUN.fullmatch(line).groups()
    result = CliRunner().invoke(main, arguments_of(command, path), catch_exceptions=False)
    assert result.exit_code == bool(fails), result.stderr
    text = result.output if with_errors else result.stdout
    checker = [sys.executable, "-m", "filecheck", *arguments_of(check, path)]
    checked = subprocess.run(checker, input=text, capture_output=True, text=True)
    assert checked.returncode == 0, f"{checked.stdout}{checked.stderr}\n{text}"


def observe(module, name, arrays):
    """The results, and then the arguments as the call leaves them."""
    copies = [array.copy() for array in arrays]
    return [*reference.run(module, copies, name, VSCALE), *copies]


@pytest.mark.parametrize(("path", "line"), [run for run in RUNS if "RUN: not " not in run.values[1]])
def test_values(path, line):
    words = shlex.split(RUN.fullmatch(line)[2])
    steps = opt.parse_steps("".join(word.partition("=")[2] for word in words if word.startswith("--passes=")))
    compared = 0
    for part in opt.split(path.read_text()) if "--split-input-file" in line else [path.read_text()]:
        settings = dict(item.split("=") for found in re.findall(r"// VALUES:(.*)", part) for item in found.split())
        before, after = (prepare.parse(Text(path.name, part)) for _ in range(2))
        opt.run_steps(after, steps, ir.Context())
        for function in filter(func.is_public, func.functions(before)):
            name = function["sym_name"]
            pairs = zip(function["function_type"].inputs, func.argument_attributes(function), strict=True)
            given = [type_ for type_, attributes in pairs if RESULT not in attributes]
            for rng in map(np.random.default_rng, range(3)):
                arrays = [array for type_ in given for array in random_values(type_, rng, settings)]
                for found, expected in zip(observe(after, name, arrays), observe(before, name, arrays), strict=True):
                    assert_same(found, expected, settings, f"@{name}")
                    compared += 1
    assert compared
