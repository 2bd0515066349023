"""docs/operations.md names the StableHLO and CHLO ops that are compiled, and the ones that are not."""

import fnmatch
import re
from pathlib import Path

from stepwell.ir.definition import DEFINITIONS
from stepwell.passes.stablehlo import collectives, decompose, dynamic_ops
from stepwell.passes.to_linalg.convert import RULES

PAGE = (Path(__file__).parents[2] / "docs" / "operations.md").read_text()
DEFINED = {name.removeprefix("stablehlo.") for name in DEFINITIONS if name.startswith(("stablehlo.", "chlo."))}
DEFINED.remove("return")
TABLES = [
    *RULES,
    *(name for rule in decompose.REWRITES for name in rule.names),
    *collectives._LOWERINGS,
    *dynamic_ops._OPS,
]
BY_NAME = (
    "after_all create_token tuple get_tuple_element async_start async_done composite"
    " uniform_quantize uniform_dequantize compute_reshape_shape cstr_reshapable"
)
"""The ops that a pass takes without a table."""
COMPILED = {name.removeprefix("stablehlo.") for name in (*TABLES, *BY_NAME.split())}


def section(title):
    return re.search(rf"^## {title}\n(.*?)(?=^## |\Z)", PAGE, re.MULTILINE | re.DOTALL)[1]


def ops_named(text):
    return {
        name for pattern in re.findall(r"`([^`]+)`", text) for name in fnmatch.filter(DEFINED, pattern) or [pattern]
    }


def test_the_tables_list_the_ops_that_are_compiled():
    ops, elementwise = section("What each op becomes").split("### Elementwise ops")
    first_column = " ".join(re.findall(r"^\|([^|]*)\|", ops, re.MULTILINE))
    assert ops_named(first_column + elementwise) - {"lhs_dilation", "cumsum", "<", ">"} == COMPILED


def test_the_limits_list_the_other_ops():
    assert ops_named(section("Limits")) >= DEFINED - COMPILED
