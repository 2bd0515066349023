"""Parses affine expressions, maps and sets."""

from __future__ import annotations

from collections.abc import Callable

from stepwell.ir.affine import Affine, AffineMap, IntegerSet, constant, dim, symbol
from stepwell.ir.scanner import Scanner

Variable = Callable[[], Affine]
"""Reads the name of a dimension or a symbol."""

_OPERATORS = {"*": Affine.__mul__, "floordiv": Affine.__floordiv__, "ceildiv": Affine.ceildiv, "mod": Affine.__mod__}


def parse_map(s: Scanner) -> AffineMap:
    """`<(d0, d1)[s0] -> (d0 + s0, d1)>`"""
    dims, symbols, variable = _declarations(s)
    s.expect("->")
    results = s.list_of(lambda: parse_expression(s, variable), "()")
    s.expect(">")
    return AffineMap(dims, tuple(results), symbols)


def parse_set(s: Scanner) -> IntegerSet:
    """`<(d0)[s0] : (d0 >= 1, d0 mod 2 == s0)>`"""

    def constraint() -> tuple[Affine, bool]:
        left, relation = parse_expression(s, variable), s.one_of((">=", "<=", "=="))
        excess = left - parse_expression(s, variable)
        return -excess if relation == "<=" else excess, relation == "=="

    dims, symbols, variable = _declarations(s)
    s.expect(":")
    pairs = s.list_of(constraint, "()")
    s.expect(">")
    return IntegerSet(AffineMap(dims, tuple(x for x, _ in pairs), symbols), tuple(equal for _, equal in pairs))


def _declarations(s: Scanner) -> tuple[int, int, Variable]:
    s.expect("<")
    dims = s.list_of(s.word, "()")
    symbols = s.list_of(s.word) if s.peek("[") else []
    names = {name: dim(i) for i, name in enumerate(dims)} | {name: symbol(i) for i, name in enumerate(symbols)}
    return len(dims), len(symbols), lambda: names[s.one_of(list(names))]


def parse_expression(s: Scanner, variable: Variable) -> Affine:
    total = _product(s, variable, _factor(s, variable))
    while s.peek("+") or s.peek("-"):
        sign = 1 if s.one_of("+-") == "+" else -1
        total += _product(s, variable, _factor(s, variable)) * sign
    return total


def _product(s: Scanner, variable: Variable, left: Affine) -> Affine:
    operator = next((name for name in _OPERATORS if s.accept(name)), None)
    if operator is None:
        return left
    start = s.position
    right = _factor(s, variable)
    if operator != "*" and not right.terms and right.constant <= 0:
        raise s.error(f"the right operand of {operator} must be positive", start)
    with s.nested():
        return _product(s, variable, _OPERATORS[operator](left, right))


def _factor(s: Scanner, variable: Variable) -> Affine:
    with s.nested():
        if s.accept("-"):
            return -_factor(s, variable)
        if s.accept("("):
            inner = parse_expression(s, variable)
            s.expect(")")
            return inner
    return constant(s.integer()) if s.text[s.position : s.position + 1].isdigit() else variable()
