"""The `ub` dialect: a value that the program promises not to depend on."""

from stepwell.ir import kinds
from stepwell.ir.attributes import DialectAttribute
from stepwell.ir.definition import define

define(
    "ub.poison",
    "",
    "result",
    traits="pure",
    attributes={"value": kinds.ANY.optional(DialectAttribute("ub.poison"))},
    syntax="attr-dict : type($result)",
)
