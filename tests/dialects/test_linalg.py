"""Every named Linalg op in the tables: it means what upstream's does, comes back from a generic, and compiles."""

import itertools
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from trials import assert_same, random_values

import stepwell
from stepwell import ir
from stepwell.dialects import func
from stepwell.dialects.linalg_named import ARITIES, CONTRACTIONS, CONVOLUTIONS, POOLINGS, maps_of_row, window_letters
from stepwell.ir.definition import DEFINITIONS
from stepwell.passes.linalg.generalize import linalg_generalize
from stepwell.passes.linalg.specialize import linalg_specialize

UPSTREAM = shutil.which("iree-opt", path=Path(sys.executable).parent)
ZERO_POINTS = {
    f"{name}_q": " - - ".join(row.rsplit(" ", 1))
    for name, row in CONVOLUTIONS.items()
    if f"linalg.{name}_q" in DEFINITIONS
}
ROWS = CONTRACTIONS | CONVOLUTIONS | POOLINGS | ZERO_POINTS
RETIRED = [name for name in ROWS if "transpose" in name]
"""Upstream now spells these with `indexing_maps`."""


def function_of(name, op, types):
    values = [f"%a{i}" for i in range(len(types))]
    return f"""func.func @{name}({", ".join(map("{}: {}".format, values, types))}) -> {types[-1]} {{
      %0 = {op} ins({", ".join(values[:-1])} : {", ".join(types[:-1])}) outs({values[-1]} : {types[-1]}) -> {types[-1]}
      return %0 : {types[-1]}
    }}\n"""


def example(name, narrow="i8", wide="i32"):
    row, attributes, steps = ROWS[name], "", ()
    if "strides" in DEFINITIONS[f"linalg.{name}"].attributes:
        rank = len(window_letters(row))
        steps = (2, 1, 3)[:rank], (3, 2, 1)[:rank]
        strides, dilations = (f"dense<{list(each)}> : tensor<{rank}xi64>" for each in steps)
        attributes = f"{{strides = {strides}, dilations = {dilations}}}"
    maps = maps_of_row(row, *steps)
    last = [size - 1 for size in itertools.islice(itertools.cycle((2, 3, 4)), maps[0].dims)]
    shapes = ["".join(f"{index + 1}x" for index in map_.evaluate(last)) for map_ in maps]
    types = [f"tensor<{shape}{narrow}>" if shape else wide for shape in shapes[:-1]]
    return function_of(name, f"linalg.{name} {attributes}", [*types, f"tensor<{shapes[-1]}{wide}>"])


def elementwise(kind):
    element = "i32" if "unsigned" in kind else "f32"
    types = [f"tensor<3x{'i1' if kind == 'select' and i == 0 else element}>" for i in range(ARITIES[kind] + 1)]
    return function_of(kind, f"linalg.elementwise <{kind}>", types)


def after(text, *passes):
    module = ir.parse(text)
    ir.verify(module)
    for pass_ in passes:
        pass_(module, ir.Context())
        ir.verify(module)
    return module


@pytest.mark.skipif(UPSTREAM is None, reason="iree-opt is not installed")
def test_maps_and_bodies_are_upstreams():
    text = "".join([*(example(name) for name in ROWS if name not in RETIRED), *map(elementwise, ARITIES)])
    command = [UPSTREAM, "--pass-pipeline=builtin.module(func.func(linalg-generalize-named-ops))"]
    theirs = subprocess.run(command, input=ir.to_text(after(text)), capture_output=True, text=True, check=True).stdout
    theirs = re.sub(r"attrs =  \{linalg.memoized_indexing_maps.*?\}", "", theirs)
    pairs = zip(*(func.functions(after(each, linalg_generalize)) for each in (text, theirs)), strict=True)
    for ours, upstream in pairs:
        if ours["sym_name"] != "reciprocal":  # Upstream hoists the constant 1.
            assert ir.to_text(ours) == ir.to_text(upstream)


@pytest.mark.parametrize("name", [name for name in ROWS if name not in (*RETIRED, *ZERO_POINTS)])
def test_specialize_undoes_generalize(name):
    assert ir.to_text(after(example(name), linalg_generalize, linalg_specialize)) == ir.to_text(after(example(name)))


@pytest.mark.parametrize("name", ROWS)
def test_native_code_matches_the_reference(name):
    is_integer = "unsigned" in name or "- -" in ROWS[name]
    text = example(name) if is_integer else example(name, "f32", "f32")
    rng = np.random.default_rng(0)
    types = after(text).body.first["function_type"].inputs
    arrays = [array for type_ in types for array in random_values(type_, rng, {})]
    assert_same(stepwell.compile(text)(*arrays), stepwell.interpret(text, *arrays), {"tolerance": 2e-6}, name)
