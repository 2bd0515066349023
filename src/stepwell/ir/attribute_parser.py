"""Parses types, attributes and locations."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from stepwell.errors import Origin, Source
from stepwell.ir import affine_parser, literals, types
from stepwell.ir.affine import AffineMap
from stepwell.ir.attributes import UNIT, Dense, DenseArray, DialectAttribute, SymbolRef, TypedFloat, TypedInt
from stepwell.ir.mhlo import modern
from stepwell.ir.scanner import Scanner
from stepwell.ir.types import FunctionType, Type

MAX_RANK = 64

_PLAIN_TYPE = re.compile(r"(?:tensor|vector|memref)<[\w?\[\]]*>")
_INTEGER_TYPE = re.compile(r"([su]?i)([1-9][0-9]{0,2})")
_DIMENSION = re.compile(r"(?:([0-9]{1,18})|\?|\[([0-9]{1,18})\])\s*x")
_NUMBER = re.compile(r"[-+]?(?:0x[0-9A-Fa-f]+|[0-9]+(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)?)")
_ELEMENT = re.compile(rf"{_NUMBER.pattern}|true|false")
_ELEMENTS_BODY = re.compile(r"(?:[^>/]++|//[^\n]*+)*+")
MAX_ALIAS_LENGTH = 1 << 20

_COMMENT = re.compile(r"//[^\n]*")
_ALIAS = re.compile(r"[#!][^\W\d][\w$.\-]*")
_STORAGE = re.compile(r"(ui|si|[iu])([1-9][0-9]?)")
_NAMED_TYPES: dict[str, Type] = {"index": types.index, "none": types.OpaqueType("none"), **types.FLOATS}


class AttributeParser(Scanner):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.aliases: dict[str, Any] = {}
        self._alias_extents: dict[str, tuple[int, int]] = {}
        """How deep and how long each would be, were it written out."""
        self._expanded: int | None = None
        """While an alias is defined: the characters that other aliases add to it."""
        self.resource_uses: list[tuple[str, Dense, int]] = []
        self._known_types: dict[str, Type] = {}

    def define_alias(self, name: str) -> None:
        start, self.deepest, self._expanded = self.position, 0, 0
        self.aliases[name] = self.type() if name[0] == "!" else self.attribute()
        self._alias_extents[name] = self.deepest, self.position - start + self._expanded
        self._expanded = None

    def _alias(self, name: str, start: int) -> Any:
        """An alias counts toward the limits as its text would. Else a few lines could double it beyond all memory."""
        depth, length = self._alias_extents.get(name, (0, 0))
        self.reach(depth - name.startswith("!"), start)  # A type is a level by itself, which is counted already.
        if self._expanded is not None:
            self._expanded += length
            if self._expanded > max(MAX_ALIAS_LENGTH, len(self.text)):
                raise self.error(
                    f"an alias stands for more than {MAX_ALIAS_LENGTH} characters, which is the limit", start
                )
        return self.aliases[name]

    def type(self) -> Type:
        plain = _PLAIN_TYPE.match(self.text, self.position)
        if plain and plain[0] in self._known_types:
            self.advance_to(plain.end())
            return self._known_types[plain[0]]
        with self.nested():
            result = self._type()
        if plain:
            self._known_types[plain[0]] = result
        return result

    def types(self) -> list[Type]:
        return self.separated(self.type)

    def result_types(self) -> list[Type]:
        """What follows `->`: one type, or a list in parentheses."""
        return self.list_of(self.type, "()") if self.peek("(") else [self.type()]

    def function_type(self) -> FunctionType:
        inputs = self.list_of(self.type, "()")
        self.expect("->")
        return FunctionType(inputs, self.result_types())

    def _type(self) -> Type:
        start = self.position
        if self.peek("("):
            return self.function_type()
        if self.peek("!"):
            return self._dialect_type()
        word = self.require(literals.BARE_NAME, "a type")[0]
        if word in _NAMED_TYPES:
            return _NAMED_TYPES[word]
        if integer := _INTEGER_TYPE.fullmatch(word):
            return types.IntegerType(int(integer[2]), integer[1])
        if word == "tuple":
            return types.TupleType(self.list_of(self.type, "<>"))
        if word not in ("complex", "tensor", "memref", "vector"):
            raise self.error(f"expected a type, found '{word}'", start)
        self.expect("<")
        result = self._complex_type() if word == "complex" else self._shaped_type(word)
        self.expect(">")
        return result

    def _complex_type(self) -> Type:
        start = self.position
        part = self.type()
        if not isinstance(part, types.FloatType):
            raise self.error(f"the parts of a complex number must be floats, not {part}", start)
        return types.ComplexType(part)

    def _shaped_type(self, kind: str) -> Type:
        start = self.position
        if self.peek("*"):
            raise self.error(f"a {kind} needs a known rank: write '?' for each unknown size")
        shape, scalable = [], []
        while found := self.match(_DIMENSION):
            shape.append(int(found[1] or found[2] or types.DYNAMIC))
            scalable.append(found[2] is not None)
        element = self.type()
        if len(shape) > MAX_RANK:
            raise self.error(f"the rank {len(shape)} is over the limit of {MAX_RANK}", start)
        if element.element is not element or isinstance(element, FunctionType | types.TupleType):
            raise self.error(f"{element} cannot be the element of a {kind}", start)
        if isinstance(element, types.QuantizedType) and element.axis is not None:
            count = len(element.scales)
            if not 0 <= element.axis < len(shape) or shape[element.axis] not in (count, types.DYNAMIC):
                raise self.error(f"{count} scales need an axis {element.axis} of that size", start)
        if kind == "vector":
            if any(size <= 0 for size in shape) or not (element.is_float or element.is_integer):
                raise self.error("a vector holds integers or floats, and its sizes are positive constants", start)
            return types.VectorType(shape, element, scalable)
        if any(scalable):
            raise self.error("only a vector has scalable dimensions", start)
        if kind == "tensor":
            return types.TensorType(shape, element, str(self.attribute()) if self.accept(",") else None)
        return self._memref_type(shape, element)

    def _memref_type(self, shape: list[int], element: Type) -> Type:
        def item() -> int | None:
            return None if self.accept("?") else self.integer()

        strides: list[int | None] | None = None
        offset: int | None = 0
        while self.accept(","):
            start = self.position
            if self.accept("strided"):
                self.expect("<")
                strides = self.list_of(item)
                if self.accept(","):
                    self.expect("offset", ":")
                    offset = item()
                self.expect(">")
                if len(strides) != len(shape):
                    raise self.error(f"expected {len(shape)} strides, found {len(strides)}", start)
            elif isinstance(layout := self.attribute(), AffineMap) and not layout.is_identity:
                raise self.error("write a memref's layout as strided<[...], offset: ...>", start)
        return types.MemRefType(shape, element, strides, offset)

    def _dialect_type(self) -> Type:
        start = self.position
        name = self.require(_ALIAS, "a type")[0]
        if name == "!quant.uniform":
            return self._quantized_type()
        if self.text.startswith("<", start + len(name)):
            return types.OpaqueType(f"{name}<{self.bracketed_text()}>")
        if "." in name:
            return types.OpaqueType(f"!{modern(name[1:])}")
        if name not in self.aliases:
            raise self.error(f"the type alias {name} is not defined", start)
        alias: Type = self._alias(name, start)
        return alias

    def _quantized_type(self) -> Type:
        def parameters() -> tuple[float, int]:
            return float(self.number(types.f64)), self.integer() if self.accept(":") else 0

        start = self.position
        self.expect("<")
        found = self.require(_STORAGE, "a storage type")
        storage = types.IntegerType(int(found[2]), "ui" if found[1][0] == "u" else "i")
        limits = types.integer_range(storage)
        if self.accept("<"):
            least = self.integer()
            self.expect(":")
            limits = least, self.integer()
            self.expect(">")
        self.expect(":")
        expressed = types.FLOATS[self.one_of(list(types.FLOATS))]
        axis = self.integer() if self.accept(":") else None
        self.expect(",")
        pairs = [parameters()] if axis is None else self.list_of(parameters, "{}")
        self.expect(">")
        scales, zero_points = tuple(scale for scale, _ in pairs), tuple(zero for _, zero in pairs)
        least, greatest = types.integer_range(storage)
        if limits[0] > limits[1] or not all(least <= value <= greatest for value in (*limits, *zero_points)):
            raise self.error(f"the limits, in order, and the zero points must be values of {storage}", start)
        if not scales or not all(0 < scale < np.inf for scale in scales):
            raise self.error("a quantized type needs positive, finite scales", start)
        return types.QuantizedType(storage, expressed, scales, zero_points, axis, limits)

    def number(self, type_: Type) -> Any:
        """A literal of a known type."""
        start = self.position
        return self._convert(self.require(_ELEMENT, "a number")[0], type_, start)

    def _convert(self, text: str, type_: Type, start: int) -> Any:
        try:
            if type_.element is not type_:
                raise ValueError(text)
            with np.errstate(all="ignore"):
                value = literals.number_from_text(text, type_)
                return float(value) if type_.is_float else bool(value) if type_ is types.i1 else value
        except ValueError:
            raise self.error(f"{text[:40]} is not a value of type {type_}", start) from None

    def attribute(self) -> Any:
        start = self.position
        if found := self.match(_NUMBER):
            is_float = "x" not in found[0] and not found[0].lstrip("+-").isdigit()
            type_ = self.type() if self.accept(":") else types.f64 if is_float else types.i64
            value = self._convert(found[0], type_, start)
            return value if type_ is types.i1 else (TypedFloat if type_.is_float else TypedInt)(value, type_)
        if self.peek('"'):
            return self.string()
        if self.peek("@"):
            path = [self.symbol()]
            while self.accept("::"):
                path.append(self.symbol())
            return SymbolRef("::".join(path))
        if self.peek("#"):
            return self._dialect_attribute()
        if self.peek("[") or self.peek("{"):
            with self.nested():
                return tuple(self.list_of(self.attribute)) if self.peek("[") else self.dictionary()
        word = literals.BARE_NAME.match(self.text, start)
        if word and word[0] in _KEYWORD_ATTRIBUTES:
            self.advance_to(word.end())
            return _KEYWORD_ATTRIBUTES[word[0]](self)
        if not word and not self.peek("(") and not self.peek("!"):
            raise self.expected("an attribute")
        return self.type()

    def dictionary(self) -> dict[str, Any]:
        return dict(self.list_of(lambda: (self.name(), self.attribute() if self.accept("=") else UNIT), "{}"))

    def _dialect_attribute(self) -> Any:
        start = self.position
        name = self.require(_ALIAS, "an attribute")[0]
        if self.text.startswith("<", start + len(name)):
            body = self.bracketed_text().strip()
            if name == "#complex.number" and self.accept(":"):  # Its body gives the type too.
                self.type()
            if name == "#mhlo":  # The oldest put an enumeration's case in quotes.
                body = body.strip('"')
            return DialectAttribute(modern(name[1:]), body)
        if name in self.aliases:
            return self._alias(name, start)
        if "." not in name:
            raise self.error(f"the alias {name} is not defined", start)
        return DialectAttribute(name[1:])

    def _dense_array(self) -> DenseArray:
        self.expect("<")
        element = self.type()
        values = self.separated(lambda: self.number(element)) if self.accept(":") else []
        self.expect(">")
        return DenseArray(values, element)

    def untyped_dense(self, type_: Type) -> Dense:
        """A dense constant of a known type, which the text leaves out."""
        is_inline = self.one_of(("dense", "dense_resource")) == "dense"
        return self._dense(type_) if is_inline else self._dense_resource(type_)

    def _elements_type(self, known: Type | None) -> Type:
        self.expect(">")
        if known is not None:
            return known
        self.expect(":")
        start = self.position
        type_ = self.type()
        if not isinstance(type_, types.TensorType | types.VectorType) or not type_.is_static or not type_.element.width:
            raise self.error(f"a constant needs a static tensor or vector of numbers, not {type_}", start)
        return type_

    def _dense(self, known: Type | None = None) -> Dense:
        self.expect("<")
        start = self.position
        blob = self.string() if self.peek('"') else None
        body = "" if blob is not None else _COMMENT.sub("", self.require(_ELEMENTS_BODY, "elements")[0])
        type_ = self._elements_type(known)
        try:
            if blob is not None:
                array = literals.elements_from_bytes(bytes.fromhex(blob.removeprefix("0x")), type_)
            else:
                array = literals.elements_from_texts(_ELEMENT.findall(body), type_)
        except ValueError as error:
            raise self.error(f"these are not elements of {type_}: {str(error)[:80]}", start) from None
        is_splat = array.size == 1 and "[" not in body
        if not is_splat and array.size != type_.size:
            raise self.error(f"{type_} has {type_.size} elements, but the constant has {array.size}", start)
        if blob is None and not _has_shape(body, () if is_splat else type_.shape, type_.is_complex):
            raise self.error(f"the constant is not a list of numbers in the shape of {type_}", start)
        return Dense(type_, array)

    def _dense_resource(self, known: Type | None = None) -> Dense:
        """The blob comes at the end of the file, so the elements are filled in later."""
        self.expect("<")
        start = self.position
        name = self.name()
        type_ = self._elements_type(known)
        dense = Dense(type_, np.zeros((), type_.dtype), resource=True)
        self.resource_uses.append((name, dense, start))
        return dense

    def origin(self) -> Origin:
        """What follows the keyword `loc`."""
        self.expect("(")
        origin = self._origin()
        self.expect(")")
        return origin

    def _origin(self) -> Origin:
        if self.peek("#"):
            return Origin(self.require(_ALIAS, "a location")[0])
        if self.accept("unknown"):
            return Origin()
        with self.nested():
            if self.accept("callsite"):
                self.expect("(")
                callee = self._origin()
                self.expect("at")
                caller = self._origin()
                self.expect(")")
                return Origin(children=(callee, caller))
            if self.accept("fused"):
                if self.peek("<"):
                    self.bracketed_text()
                return Origin(children=tuple(self.list_of(self._origin)))
            name = self.string()
            if not self.accept(":"):
                return Origin(name, children=(self.origin(),) if self.peek("(") else ())
        line, column = self.integer(), self.integer() if self.accept(":") else 0
        if self.accept("to"):
            self.require(_RANGE_END, "the end of the range")
        return Origin(None, name, line, column)


_RANGE_END = re.compile(r"[0-9]*:[0-9]+")
_KEYWORD_ATTRIBUTES: dict[str, Any] = {
    "true": lambda _: True,
    "false": lambda _: False,
    "unit": lambda _: UNIT,
    "array": AttributeParser._dense_array,
    "dense": AttributeParser._dense,
    "dense_resource": AttributeParser._dense_resource,
    "affine_map": affine_parser.parse_map,
    "affine_set": affine_parser.parse_set,
    "loc": AttributeParser.origin,
}


def _has_shape(body: str, shape: tuple[int, ...], is_complex: bool) -> bool:
    """Whether the brackets and commas of a literal are those of the shape."""
    found = "".join(_ELEMENT.sub("0", body).split())
    if 0 in shape:
        return not found.strip("[],")
    expected = "(0,0)" if is_complex else "0"
    for size in reversed(shape):
        expected = f"[{','.join([expected] * size)}]"
    return found == expected
