"""The common kinds of attribute, for op declarations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from stepwell.ir.affine import AffineMap
from stepwell.ir.attributes import UNIT, Dense, DenseArray, DialectAttribute, SymbolRef, TypedFloat, TypedInt
from stepwell.ir.definition import AttributeKind
from stepwell.ir.literals import symbol_text
from stepwell.ir.types import Type, i1, i32, i64

if TYPE_CHECKING:
    from stepwell.ir.parser import Parser

_DYNAMIC_INDEX = -(2**63)


def instance_of(*classes: type) -> Callable[[Any], Any]:
    """A `decode` that only checks the class."""

    def decode(value: Any) -> Any:
        if not isinstance(value, classes):
            raise TypeError(value)
        return value

    return decode


def integer(type_: Type) -> AttributeKind:
    return AttributeKind(
        "an integer", lambda v: int(instance_of(int)(v)), lambda v: TypedInt(v, type_), lambda p: p.integer(), str
    )


def floating(type_: Type) -> AttributeKind:
    return AttributeKind("a float", lambda v: float(instance_of(float)(v)), lambda v: TypedFloat(v, type_))


def integers(value: Any) -> tuple[int, ...]:
    """Decode `array<i64: ...>`, `[...]`, or the `dense<...>` that older programs use."""
    if isinstance(value, Dense) and value.type.rank <= 1 and value.type.size <= 1 << 16:
        value = tuple(value.array.reshape(-1).tolist())
    return tuple(int(instance_of(int)(item)) for item in instance_of(tuple)(value))


def show_list(values: Sequence[Any]) -> str:
    return f"[{', '.join(str(value).lower() for value in values)}]"


def integer_list(encode: Callable[[Any], Any]) -> AttributeKind:
    """A tuple of integers, spelled `[1, 2]` in custom syntax."""
    return AttributeKind("a list of integers", integers, encode, lambda p: tuple(p.list_of(p.integer)), show_list)


def enumeration(cases: str, encode: Callable[[str], Any]) -> AttributeKind:
    """One of the words in `cases`, held as a `str`. `encode` gives a word's generic spelling."""
    words = cases.split()
    by_spelling = {encode(word): word for word in words}

    def decode(value: Any) -> str:
        if not isinstance(value, int | str | DialectAttribute) or value not in by_spelling:
            raise ValueError(value)
        return by_spelling[value]

    def parse(parser: Parser) -> str:
        return parser.one_of(words)

    return AttributeKind(f"one of {', '.join(words)}", decode, encode, parse, str)


def tuple_of(kind: AttributeKind) -> AttributeKind:
    return AttributeKind(
        f"a list, each item {kind.description}",
        lambda values: tuple(map(kind.decode, instance_of(tuple)(values))),
        lambda values: tuple(map(kind.encode, values)),
    )


ANY = AttributeKind()
BOOL = AttributeKind("true or false", lambda v: bool(instance_of(int)(v)), bool)
FLAG = AttributeKind("a unit attribute", lambda v: v is not False, lambda _: UNIT, default=False)
I32 = integer(i32)
I64 = integer(i64)
STRING = AttributeKind("a string", instance_of(str))
NAME = AttributeKind("a string", instance_of(str), str, lambda p: str(p.symbol()), symbol_text)
"""The name that an op defines: a string, spelled `@name` in custom syntax."""
VISIBILITY = enumeration("public private nested", str).optional()
SYMBOL = AttributeKind("a symbol", instance_of(SymbolRef), SymbolRef)
TYPE = AttributeKind("a type", instance_of(Type))
DENSE = AttributeKind("a dense constant", instance_of(Dense))
DICT = AttributeKind("a dictionary", instance_of(dict))
MAP = AttributeKind("an affine map", instance_of(AffineMap))
I64_ARRAY = integer_list(lambda values: DenseArray(values, i64))
I32_ARRAY = integer_list(lambda values: DenseArray(values, i32))
I64_LIST = integer_list(lambda values: tuple(map(int, values)))
BOOL_ARRAY = AttributeKind(
    "a list of booleans", lambda v: tuple(map(bool, integers(v))), lambda v: DenseArray(map(bool, v), i1)
)
MIXED = AttributeKind(
    "a list of integers",
    lambda values: tuple(None if v == _DYNAMIC_INDEX else v for v in integers(values)),
    lambda values: DenseArray((_DYNAMIC_INDEX if v is None else v for v in values), i64),
)
"""Offsets, sizes or strides, with None for each one that an operand gives."""
