"""Sizes that are known only when a function is called: polynomials over symbols, such as `384 * s0 * s1`.

A `Size` stands wherever an int would: in a shape, a stride or an offset. Arithmetic on it is exact, and gives a plain
int when the symbols cancel. `==` asks whether two are the same polynomial. `<` and the others answer only what can be
proved from the symbols' bounds, and otherwise raise `Undecided`, as does any use as a Python number. So no pass can
specialise on a size by accident. A cost model asks `likely` instead, and a rewrite that may decline asks `surely`.
"""

from __future__ import annotations

import ast
import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, NoReturn

LARGEST = 2**31 - 1
"""No symbol is larger, as JAX computes sizes in i32."""
_MOST_ELIMINATED = 4


class Undecided(Exception):
    """The answer depends on the sizes. It would be yes if `size` were at least 0, or with `is_equality`, just 0."""

    def __init__(self, question: str, size: Any = None, is_equality: bool = False) -> None:
        super().__init__(question)
        self.size, self.is_equality = size, is_equality


class Symbol(NamedTuple):
    number: int
    """Its place among the sizes that a call passes."""
    low: int = 1
    high: int = LARGEST
    hint: int = 1
    """A typical value, for the cost models."""


class Call(NamedTuple):
    """`max(x, y)`, or `div(x, y)`, which rounds down and takes a `y` below 1 for 1."""

    name: str
    x: Any
    y: Any


Atom = Symbol | Call
Monomial = tuple[Atom, ...]


class Size:
    """`sum(coefficient * product of atoms)`. Type checkers see an int, so that code is written once for both."""

    __slots__ = ("_hash", "hint", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self._hash = hash(frozenset(terms.items()))
        self.hint: int = sum(factor * math.prod(map(_hint, monomial)) for monomial, factor in terms.items())

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Size) and self._hash == other._hash and self.terms == other.terms

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, Size | int):
            return NotImplemented
        return _sum(self, other) if other else self

    def __mul__(self, other: Any) -> Any:
        return _product(self, other) if isinstance(other, Size | int) else NotImplemented

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Any:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __floordiv__(self, other: Any) -> Any:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: Any) -> Any:
        return _floor_divide(other, self)

    def __mod__(self, other: Any) -> Any:
        return self - self // other * other

    def __rmod__(self, other: Any) -> Any:
        return other - other // self * self

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __abs__(self) -> Any:
        return self if surely(self, 0) else -self if surely(0, self) else maximum(self, -self)

    def __ge__(self, other: Any) -> bool:
        if surely(self, other) or surely(other, self + 1):
            return surely(self, other)
        raise Undecided(f"whether {self} >= {other}", self - other)

    def __lt__(self, other: Any) -> bool:
        return not self >= other

    def __gt__(self, other: Any) -> bool:
        return self.__ge__(other + 1)

    def __le__(self, other: Any) -> bool:
        return not self >= other + 1

    def __index__(self, *_: object) -> NoReturn:
        raise Undecided(f"the value of {self}")

    __float__ = __truediv__ = __rtruediv__ = __index__

    def _text(self, symbol: Callable[[Symbol], str]) -> str:
        def atom(x: Atom) -> str:
            if isinstance(x, Symbol):
                return symbol(x)
            return f"{x.name}({', '.join(z._text(symbol) if isinstance(z, Size) else str(z) for z in x[1:])})"

        terms = sorted(self.terms.items(), key=_term_order, reverse=True)
        products = ([str(factor)] * (factor != 1 or not atoms) + list(map(atom, atoms)) for atoms, factor in terms)
        return " + ".join(map("*".join, products)).replace("+ -", "- ")

    def __str__(self) -> str:
        return self._text(lambda symbol: f"s{symbol.number}")

    def __repr__(self) -> str:
        """What `parse` reads."""
        return self._text(lambda symbol: f"s{tuple(symbol)}")


def _hint(atom: Atom) -> int:
    return atom.hint if isinstance(atom, Symbol) else int(_CALLS[atom.name](likely(atom.x), likely(atom.y)))


@functools.lru_cache(maxsize=4096)
def _atom_order(atom: Atom) -> tuple[int, str]:
    """An atom comes after those that it holds."""
    return len(text := repr(atom)) * isinstance(atom, Call), text


def _term_order(term: tuple[Monomial, int]) -> tuple[int, list[tuple[int, str]]]:
    return len(term[0]), [_atom_order(atom) for atom in reversed(term[0])]


def _terms(size: Any) -> dict[Monomial, int]:
    return size.terms if isinstance(size, Size) else {(): int(size)}


def _total(terms: Iterable[tuple[Monomial, int]]) -> Any:
    merged: dict[Monomial, int] = {}
    for monomial, factor in terms:
        merged[monomial] = merged.get(monomial, 0) + factor
    merged = {monomial: factor for monomial, factor in merged.items() if factor}
    return Size(merged) if any(merged) else merged.get((), 0)


@functools.lru_cache(maxsize=4096)
def _sum(x: Any, y: Any) -> Any:
    return _total([*_terms(x).items(), *_terms(y).items()])


@functools.lru_cache(maxsize=4096)
def _product(x: Any, y: Any) -> Any:
    pairs = ((a + b, m * n) for a, m in _terms(x).items() for b, n in _terms(y).items())
    return _total((tuple(sorted(atoms, key=_atom_order)), factor) for atoms, factor in pairs)


def of(atom: Atom) -> Any:
    return Size({(atom,): 1})


@functools.lru_cache(maxsize=4096)
def long_division(x: Any, y: Any) -> tuple[Any, Any]:
    """Some `q` and `r` with `x == q * y + r`, where `q` takes all the terms that the leading term of `y` divides."""
    if not isinstance(x, Size) and not isinstance(y, Size):
        return x // y, x % y
    leading, factor = max(_terms(y).items(), key=_term_order)
    quotient, done = 0, set[Monomial]()
    while terms := [term for term in _terms(x).items() if term[0] not in done]:
        monomial, coefficient = max(terms, key=_term_order)
        done.add(monomial)
        rest = list(monomial)
        if all(atom in rest and not rest.remove(atom) for atom in leading):  # type: ignore[func-returns-value]
            step = _total([(tuple(rest), coefficient // factor)])
            quotient, x = quotient + step, x - step * y
    return quotient, x


@functools.lru_cache(maxsize=4096)
def _floor_divide(x: Any, y: Any) -> Any:
    if not isinstance(x, Size) and not isinstance(y, Size):
        return x // y
    if not isinstance(y, Size) and y < 0:
        return _floor_divide(-x, -y)
    quotient, rest = long_division(x, y)
    if rest == 0 or (surely(rest, 0) and surely(y, rest + 1)):
        return quotient
    if isinstance(y, Size):
        return of(Call("div", x, y))
    common = math.gcd(y, *(factor for monomial, factor in rest.terms.items() if monomial))
    rest, y = _total((monomial, factor // common) for monomial, factor in rest.terms.items()), y // common
    constant = rest.terms.get((), 0)
    ((inner, *others), factor), *more = _terms(rest - constant).items()
    if (
        isinstance(inner, Call)
        and inner.name == "div"
        and isinstance(inner.y, int)
        and factor == 1
        and not others + more
    ):
        return quotient + _floor_divide(inner.x + constant * inner.y, inner.y * y)
    return quotient + of(Call("div", rest, y))


def maximum(x: Any, y: Any) -> Any:
    return x if surely(x, y) else y if surely(y, x) else of(Call("max", *sorted((x, y), key=repr)))


def minimum(x: Any, y: Any) -> Any:
    return x + y - maximum(x, y)


_CALLS: dict[str, Callable[[Any, Any], Any]] = {
    "div": lambda x, y: _floor_divide(x, y if isinstance(y, Size) else max(y, 1)),
    "max": maximum,
}


def evaluate(size: Any, value_of: Callable[[Symbol], Any]) -> Any:
    """A size with each symbol replaced by an int or another size."""

    def atom(x: Atom) -> Any:
        if isinstance(x, Symbol):
            return value_of(x)
        return _CALLS[x.name](evaluate(x.x, value_of), evaluate(x.y, value_of))

    if not isinstance(size, Size):
        return size
    return sum(math.prod(map(atom, monomial)) * factor for monomial, factor in size.terms.items())


def _atoms(size: Any) -> Iterator[Atom]:
    for atom in (atom for monomial in _terms(size) for atom in monomial):
        yield from (atom,) if isinstance(atom, Symbol) else (atom, *_atoms(atom.x), *_atoms(atom.y))


def symbols_in(sizes: Iterable[Any]) -> list[Symbol]:
    """In the order in which they first appear."""
    return list({atom: None for size in sizes for atom in _atoms(size) if isinstance(atom, Symbol)})


def calls_in(size: Any) -> list[Call]:
    return [atom for atom in _atoms(size) if isinstance(atom, Call)]


def split_linear(size: Any, atom: Atom) -> tuple[Any, Any] | None:
    """`a` and `b` with `size == a * atom + b`, unless the atom is squared."""
    a, b = long_division(size, of(atom))
    return None if any(atom in monomial for monomial in _terms(a)) else (a, b)


def _range(atom: Atom) -> tuple[int, int]:
    if isinstance(atom, Symbol):
        return atom.low, atom.high
    xs, ys = ((least(x), greatest(x)) for x in atom[1:])
    corners = [max(x, y) if atom.name == "max" else x // max(y, 1) for x in xs for y in ys]
    return min(corners), max(corners)


@functools.lru_cache(maxsize=16384)
def least(size: Any) -> int:
    """A lower bound.

    Each atom is counted up from its own least value, and each call is also traded for its operands.
    """
    if not isinstance(size, Size):
        return int(size)
    ranges = {atom: _range(atom) for monomial in size.terms for atom in monomial}
    shifted = sum(math.prod(of(x) + ranges[x][0] for x in monomial) * factor for monomial, factor in size.terms.items())
    spans = {atom: high - low for atom, (low, high) in ranges.items()}
    bound = sum(
        n * math.prod(map(spans.__getitem__, atoms)) for atoms, n in _terms(shifted).items() if n < 0 or not atoms
    )
    calls = sorted((atom for atom in ranges if isinstance(atom, Call)), key=_atom_order)
    if not 0 < len(calls) <= _MOST_ELIMINATED or (split := split_linear(size, call := calls[-1])) is None:
        return bound
    a, b = split
    if not (is_rising := surely(a, 0)) and not surely(0, a):
        return bound
    if call.name == "max":
        return max(bound, (max if is_rising else min)(least(a * x + b) for x in call[1:]))
    if isinstance(call.y, Size):
        return bound
    return max(bound, ceil_div(least(a * (call.x - (call.y - 1) * is_rising) + b * call.y), call.y))


def greatest(size: Any) -> int:
    """An upper bound."""
    return -least(-size)


def surely(x: Any, y: Any) -> bool:
    """Whether `x >= y` for every size that the function takes."""
    difference = x - y
    return bool((least(difference) if isinstance(difference, Size) else difference) >= 0)


class Typical(int):
    """The likely size of a symbolic loop, which a cost model may want to tell from a size that is known."""


def likely(size: int) -> int:
    """Its value for typical sizes. A choice that follows from this must be right for all others too."""
    return size.hint if isinstance(size, Size) else size


def is_symbolic(size: object) -> bool:
    return isinstance(size, Size)


def exact(size: Any) -> int:
    """A plain int for any integer, and a symbolic size as it is."""
    return size if isinstance(size, Size) else int(size)  # type: ignore[return-value]


def as_inequality(size: Any) -> str:
    """That the size is at least 0, with no negative term on either side."""
    left = _total(term for term in _terms(size).items() if term[1] > 0)
    return f"{left} >= {left - size}"


def parse(text: str) -> Any:
    """The inverse of `repr`."""
    operators = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}

    def read(node: ast.expr) -> Any:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.UnaryOp(ast.USub(), operand):
                return -read(operand)
            case ast.BinOp(left, op, right) if type(op) in operators:
                return operators[type(op)](read(left), read(right))
            case ast.Call(ast.Name("s"), [_, _, _, _] as fields):
                return of(Symbol(*(operator.index(read(field)) for field in fields)))
            case ast.Call(ast.Name("div" | "max" as name), [x, y]):
                return of(Call(name, read(x), read(y)))
        raise ValueError("this is no size")

    return read(ast.parse(text, mode="eval").body)


def ceil_div(size: int, part: int) -> int:
    """How many parts cover the size."""
    return (size + part - 1) // part if isinstance(size, Size) or isinstance(part, Size) else -(-size // part)


def round_up(size: int, multiple: int) -> int:
    return ceil_div(size, multiple) * multiple
