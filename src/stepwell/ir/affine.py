"""Affine expressions and maps, kept as sums of terms so that equal expressions compare equal."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from stepwell.sizes import exact, likely


class Atom(NamedTuple):
    """A dimension (`d`), a symbol (`s`), or `left kind right` for `floordiv`, `ceildiv`, `mod` and `*`."""

    kind: str
    position: int = 0
    operands: tuple[Affine, ...] = ()

    def __str__(self) -> str:
        if not self.operands:
            return f"{self.kind}{self.position}"
        left, right = (str(x) if x.is_simple else f"({x})" for x in self.operands)
        return f"{left} {self.kind} {right}"


@dataclass(frozen=True, slots=True)
class Affine:
    """`constant + sum(coefficient * atom)`."""

    terms: tuple[tuple[Atom, int], ...] = ()
    constant: int = 0

    @property
    def dim(self) -> int | None:
        """The position, if this is a bare dimension."""
        if len(self.terms) == 1 and not self.constant and self.terms[0][1] == 1 and self.terms[0][0].kind == "d":
            return self.terms[0][0].position
        return None

    @property
    def is_simple(self) -> bool:
        """Whether it prints as one word."""
        if not self.terms:
            return True
        return len(self.terms) == 1 and not self.constant and self.terms[0][1] == 1 and not self.terms[0][0].operands

    @property
    def is_linear(self) -> bool:
        return all(atom.kind == "d" for atom, _ in self.terms)

    def dims(self) -> set[int]:
        """The dimensions that it mentions."""
        found = {atom.position for atom, _ in self.terms if atom.kind == "d"}
        return found.union(*(x.dims() for atom, _ in self.terms for x in atom.operands))

    def __add__(self, other: Affine | int) -> Affine:
        if not isinstance(other, Affine):
            return Affine(self.terms, self.constant + exact(other))
        merged = dict(self.terms)
        for atom, coefficient in other.terms:
            merged[atom] = merged.get(atom, 0) + coefficient
        terms = sorted(((a, c) for a, c in merged.items() if c), key=_term_order)
        return Affine(tuple(terms), self.constant + other.constant)

    __radd__ = __add__

    def __neg__(self) -> Affine:
        return self * -1

    def __sub__(self, other: Affine | int) -> Affine:
        return self + -other

    def __rsub__(self, other: int) -> Affine:
        return -self + other

    def __mul__(self, other: Affine | int) -> Affine:
        if isinstance(other, Affine):
            if other.terms:
                return self._combine("*", other) if self.terms else other * self.constant
            other = other.constant
        factor = exact(other)
        return Affine(tuple((a, c * factor) for a, c in self.terms if factor), self.constant * factor)

    __rmul__ = __mul__

    def __floordiv__(self, other: Affine | int) -> Affine:
        return self._combine("floordiv", other)

    def __mod__(self, other: Affine | int) -> Affine:
        return self._combine("mod", other)

    def ceildiv(self, other: Affine | int) -> Affine:
        return self._combine("ceildiv", other)

    def _combine(self, kind: str, other: Affine | int) -> Affine:
        right = other if isinstance(other, Affine) else constant(other)
        divisor = 0 if right.terms else right.constant
        if divisor > 0 and all(c % divisor == 0 for _, c in self.terms):
            terms = () if kind == "mod" else tuple((a, c // divisor) for a, c in self.terms)
            return Affine(terms, _apply(kind, self.constant, divisor))
        return Affine(((Atom(kind, 0, (self, right)), 1),))

    def evaluate(self, dims: Sequence[Any], symbols: Sequence[Any] = ()) -> Any:
        """Its value, given integers, arrays, other expressions or anything else with their arithmetic."""
        total: Any = self.constant
        for atom, coefficient in self.terms:
            if atom.operands:
                value = _apply(atom.kind, *(x.evaluate(dims, symbols) for x in atom.operands))
            else:
                value = (dims if atom.kind == "d" else symbols)[atom.position]
            total = value * coefficient + total
        return total

    def substitute(self, dims: Sequence[Affine], symbols: Sequence[Affine] = ()) -> Affine:
        result: Affine = Affine() + self.evaluate(dims, symbols)
        return result

    def __str__(self) -> str:
        text = ""
        for atom, coefficient in self.terms:
            factor = f"({atom})" if atom.operands and coefficient != 1 else str(atom)
            if text:
                text += " - " if likely(coefficient) < 0 else " + "
                coefficient = -coefficient if likely(coefficient) < 0 else coefficient
            text += factor if coefficient == 1 else f"-{factor}" if coefficient == -1 else f"{factor} * {coefficient}"
        if not text:
            return str(self.constant)
        sign, constant = ("-", -self.constant) if likely(self.constant) < 0 else ("+", self.constant)
        return f"{text} {sign} {constant}" if constant else text


def _term_order(term: tuple[Atom, int]) -> tuple[bool, str, int, str]:
    atom = term[0]
    return bool(atom.operands), atom.kind, atom.position, str(atom) if atom.operands else ""


def _apply(kind: str, left: Any, right: Any) -> Any:
    if kind == "ceildiv":
        return left.ceildiv(right) if isinstance(left, Affine) else -((left * -1) // right)
    return left // right if kind == "floordiv" else left % right if kind == "mod" else left * right


@functools.cache
def dim(position: int) -> Affine:
    return Affine(((Atom("d", position), 1),))


def symbol(position: int) -> Affine:
    return Affine(((Atom("s", position), 1),))


def constant(value: int) -> Affine:
    return Affine((), exact(value))


class AffineMap:
    """Never changed once it is made. Maps are keys of many caches, so each keeps its hash."""

    __slots__ = ("_hash", "dims", "positions", "results", "symbols")

    def __init__(self, dims: int, results: tuple[Affine, ...], symbols: int = 0) -> None:
        self.dims, self.results, self.symbols = dims, results, symbols
        found = tuple([position for result in results if (position := result.dim) is not None])
        self.positions = found if len(set(found)) == len(results) else None
        """The dimension of each result, if the map is a projected permutation."""
        self._hash = hash((dims, results if self.positions is None else found, symbols))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, AffineMap):
            return NotImplemented
        return (self.dims, self.results, self.symbols) == (other.dims, other.results, other.symbols)

    @staticmethod
    def select(dims: int, positions: Iterable[int]) -> AffineMap:
        """The map whose results are the given dimensions."""
        return _selection(dims, tuple(positions))

    @staticmethod
    @functools.cache
    def identity(dims: int) -> AffineMap:
        return AffineMap.select(dims, range(dims))

    @property
    def is_permutation(self) -> bool:
        return len(self.results) == self.dims and self.positions is not None

    @property
    def is_identity(self) -> bool:
        return self.positions == tuple(range(self.dims))

    def evaluate(self, dims: Sequence[Any], symbols: Sequence[Any] = ()) -> list[Any]:
        return [result.evaluate(dims, symbols) for result in self.results]

    def __repr__(self) -> str:
        return f"{_variables(self)} -> ({', '.join(map(str, self.results))})"


@dataclass(frozen=True)
class IntegerSet:
    """The points at which each result of a map is 0, if it is an equality, and else at least 0."""

    constraints: AffineMap
    equalities: tuple[bool, ...]

    def __str__(self) -> str:
        pairs = zip(self.constraints.results, self.equalities, strict=True)
        texts = (f"{result} {'==' if is_equality else '>='} 0" for result, is_equality in pairs)
        return f"affine_set<{_variables(self.constraints)} : ({', '.join(texts)})>"


def _variables(map_: AffineMap) -> str:
    dims, symbols = (", ".join(f"{kind}{i}" for i in range(n)) for kind, n in (("d", map_.dims), ("s", map_.symbols)))
    return f"({dims})[{symbols}]" if symbols else f"({dims})"


@functools.lru_cache(maxsize=4096)
def _selection(dims: int, positions: tuple[int, ...]) -> AffineMap:
    return AffineMap(dims, tuple(map(dim, positions)))
