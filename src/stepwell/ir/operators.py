"""Python's operators, declared once for every class whose operators make ops."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self, TypeVar

_Wrapper = TypeVar("_Wrapper", bound="Operators")


def _forward(symbol: str) -> Callable[[_Wrapper, Any], _Wrapper]:
    return lambda self, other: self.operate(symbol, self.like(other))


def _reflected(symbol: str) -> Callable[[_Wrapper, Any], _Wrapper]:
    return lambda self, other: self.like(other).operate(symbol, self)


class Operators:
    """A subclass says how a number becomes one of its own, and which op each symbol makes."""

    __slots__ = ()

    def like(self, other: Any) -> Self:
        """`other`, wrapped as this is. A Python number becomes a constant of this one's element type."""
        raise NotImplementedError

    def operate(self, symbol: str, other: Self) -> Self:
        """Make the op for `self symbol other`."""
        raise NotImplementedError

    __add__ = __radd__ = _forward("+")
    __mul__ = __rmul__ = _forward("*")
    __sub__, __rsub__ = _forward("-"), _reflected("-")
    __truediv__, __rtruediv__ = _forward("/"), _reflected("/")
    __floordiv__, __rfloordiv__ = _forward("//"), _reflected("//")
    __mod__, __rmod__ = _forward("%"), _reflected("%")
    __and__, __or__, __xor__ = _forward("&"), _forward("|"), _forward("^")
    __lshift__, __rshift__ = _forward("<<"), _forward(">>")
    __lt__, __le__, __gt__, __ge__ = _forward("<"), _forward("<="), _forward(">"), _forward(">=")
    equals, differs = _forward("=="), _forward("!=")
