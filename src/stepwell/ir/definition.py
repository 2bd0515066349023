"""How an op is declared. The parser, the printer and the verifier all follow from the declaration.

    define("tensor.extract", "tensor indices*", "result", traits="pure",
           syntax="$tensor[$indices] attr-dict : type($tensor)",
           infer=lambda op: [op.operands[0].type.element])

In the lists of operands, results and regions, `name*` is any number and `name?` is at most one.
`syntax.py` describes the templates.

Traits:
  pure         no effects of its own; the ops in its regions still count
  structured   pure unless an operand is a memref
  writes       the same, for an op that is not Linalg's: it writes a memref, or returns a changed tensor
  reads        reads or allocates memory: it may go when unused, but two are never merged
  elementwise  acts on each element apart, for scalars, vectors and tensors alike
  commutative  its two operands may swap
  constant     its `value` attribute is its result
  terminator   ends a block
  no_terminator  its blocks need none
  self_contained  its verifier reads no more of its operands than their types, so a copy beside it needs no check
  isolated     its regions see no value from outside
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from stepwell.ir.core import Block, Operation
    from stepwell.ir.parser import Parser, ParseState
    from stepwell.ir.printer import Printer
    from stepwell.ir.types import Type

SEGMENTS = "operandSegmentSizes"
REQUIRED: Any = object()


def _unchanged(value: Any) -> Any:
    return value


class AttributeKind(NamedTuple):
    """How an op's attribute, which passes see as a plain Python value, is spelled in text.

    `decode` takes the attribute as the generic form spells it and returns the plain value, raising ValueError or
    TypeError if it is of the wrong kind; `encode` is its inverse. `parse` and `show` are the short spelling in an
    op's custom syntax, where there is one. An attribute that equals its `default` is not printed.
    """

    description: str = "an attribute"
    decode: Callable[[Any], Any] = _unchanged
    encode: Callable[[Any], Any] = _unchanged
    parse: Callable[[Parser], Any] | None = None
    show: Callable[[Any], str] | None = None
    default: Any = REQUIRED

    def optional(self, default: Any = None) -> AttributeKind:
        return self._replace(default=default)


class Directive(NamedTuple):
    """A piece of custom syntax, written `&name(a, b)` in a template. Both functions get the names as arguments."""

    parse: Callable[..., None]
    """`(parser, state, *names)`"""
    print: Callable[..., None]
    """`(printer, op, *names)`. The attributes that it names are left out of `attr-dict`."""


class Groups:
    """The named operands, results or regions of an op."""

    def __init__(self, declaration: str) -> None:
        words = declaration.split()
        self.names = [word.rstrip("*?") for word in words]
        self.marks = [word[-1] if word[-1] in "*?" else "" for word in words]
        self.variadic = sum(map(bool, self.marks))
        self._spans: dict[tuple[str, int], slice] = {}

    def sizes(self, count: int) -> list[int]:
        """The size of each group when the variadic ones share the spare items equally."""
        each = (count - len(self.names) + self.variadic) // max(self.variadic, 1)
        return [each if mark else 1 for mark in self.marks]

    def span(self, name: str, sizes: Sequence[int]) -> slice:
        position = self.names.index(name)
        start = sum(sizes[:position])
        return slice(start, start + sizes[position])

    def even_span(self, name: str, count: int) -> slice:
        """The span among `count` items, where no attribute gives the sizes of the groups."""
        if (name, count) not in self._spans:
            self._spans[name, count] = self.span(name, self.sizes(count))
        return self._spans[name, count]


@dataclass(eq=False)
class Definition:
    name: str
    operands: Groups = field(default_factory=lambda: Groups("operands*"))
    results: Groups = field(default_factory=lambda: Groups("results*"))
    regions: Groups = field(default_factory=lambda: Groups("regions*"))
    attributes: Mapping[str, AttributeKind] = field(default_factory=dict)
    traits: frozenset[str] = frozenset()
    segmented: bool = False
    syntax: str | None = None
    directives: Mapping[str, Directive] = field(default_factory=dict)
    parse: Callable[[Parser, ParseState], None] | None = None
    print: Callable[[Printer, Operation], None] | None = None
    infer: Callable[[Operation], Sequence[Type]] | None = None
    verify: Callable[[Operation], None] | None = None
    result_name: str | Callable[[Operation], str | Sequence[str] | None] | None = None
    argument_names: Callable[[Operation, Block], Sequence[str] | None] | None = None
    implicit_terminator: str | None = None
    default_dialect: str | None = None


DEFINITIONS: dict[str, Definition] = {}
UNREGISTERED = Definition("unregistered")
"""Stands for any op that no dialect defines. It may have any effect."""


def define(
    name: str, operands: str = "", results: str = "", *, regions: str = "", traits: str = "", **details: Any
) -> Definition:
    """Declare an op. The `details` are the other fields of `Definition`:

    attributes           the kind of each attribute that is the op's own
    segmented            whether `operandSegmentSizes` divides the operands. The default is true for several variadic
                         groups; when it is false, they have equal sizes.
    syntax, directives   a template for the custom form, or else
    parse, print         functions for what follows the op's name. With neither, the op has only the generic form.
    infer                the result types, from the operands and attributes
    verify               raises `op.error(...)` if a constraint is broken
    result_name, argument_names   what MLIR calls the values when it prints them
    implicit_terminator  the op that ends its blocks when the text has none
    default_dialect      the prefix that ops directly in its regions may leave out
    """
    groups = Groups(operands)
    details.setdefault("segmented", groups.variadic > 1)
    definition = Definition(name, groups, Groups(results), Groups(regions), traits=frozenset(traits.split()), **details)
    DEFINITIONS[name] = definition
    return definition
