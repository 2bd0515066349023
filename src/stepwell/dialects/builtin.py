"""The cast that a dialect conversion leaves behind. StableHLO's own conversion to Linalg drops signedness with it."""

from __future__ import annotations

from stepwell.ir.definition import define

define(
    "builtin.unrealized_conversion_cast",
    "inputs*",
    "outputs*",
    traits="pure",
    syntax="{?$inputs : type($inputs)?} to type($outputs) attr-dict",
)
