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

import ml_dtypes
import numpy as np
import pytest
from click.testing import CliRunner

from stepwell import ir, reference
from stepwell.api import prepare
from stepwell.cli import main, opt
from stepwell.dialects import func
from stepwell.dialects.stepwell import RESULT
from stepwell.frontends.sources import Text
from stepwell.ir import types

FOLDER = Path(__file__).parent
RUN = re.compile(r"// RUN: (not )?stepwell (opt .*?)( 2>&1)? \| filecheck (.*)", re.IGNORECASE)
RUNS = [
    pytest.param(path, line, id=f"{path.relative_to(FOLDER)}:{number}")
    for path in sorted(FOLDER.rglob("*.mlir"))
    for number, line in enumerate(re.findall(r"// RUN:.*", path.read_text()) or ["no RUN line"])
]
DYNAMIC_SIZE = 7
VSCALE = 2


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


def random_values(type_, rng, settings):
    """Arrays for one argument: one for each member of a tuple, and none for a token."""
    if isinstance(type_, types.TupleType):
        return [array for member in type_.members for array in random_values(member, rng, settings)]
    if type_ is types.token:
        return []
    scalable = getattr(type_, "scalable", [False] * type_.rank)
    pairs = zip(type_.shape, scalable, strict=True)
    shape = [DYNAMIC_SIZE if size == ir.DYNAMIC else size * VSCALE**scales for size, scales in pairs]
    if type_.is_float or type_.is_complex:
        values = rng.normal(size=shape) + (1j * rng.normal(size=shape) if type_.is_complex else 0)
        return [np.asarray(values).astype(type_.dtype)]
    least, greatest = types.integer_range(getattr(type_.element, "storage", type_))
    if "integers" in settings or type_.element is types.index:
        low, high = map(int, settings.get("integers", "0:2").split(":"))
        least, greatest = max(least, low), min(greatest, high - 1)
    values = rng.integers(least, greatest, shape, np.int64 if least < 0 else np.uint64, endpoint=True)
    return [np.asarray(values).astype(type_.dtype)]


def assert_same(found, expected, settings, name):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape), name
    if found.dtype.kind == "b" or "int" in found.dtype.name:
        np.testing.assert_array_equal(found, expected, err_msg=name)
        return
    tolerance = float(settings.get("tolerance", 4 * ml_dtypes.finfo(found.dtype).eps))
    found, expected = (
        array.astype(np.complex128 if found.dtype.kind == "c" else np.float64) for array in (found, expected)
    )
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * largest, err_msg=name)


def observe(module, name, arrays):
    """The results, and then the arguments as the call leaves them."""
    copies = [array.copy() for array in arrays]
    return [*reference.run(module, copies, name, VSCALE), *copies]


@pytest.mark.parametrize(("path", "line"), [run for run in RUNS if "RUN: not " not in run.values[1]])
def test_values(path, line):
    steps = opt.parse_steps(
        re.search(r"--passes=(.*?)(?: --| 2>&1| \|)|$", line)[1].strip("'\"") if "--passes" in line else ""
    )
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
