"""Finds an entry's symbols from the shapes that it is called with."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from stepwell import abi, sizes
from stepwell.runtime import arrays
from stepwell.sizes import Symbol

_MOST_ROUNDS = 4
"""A size may hold a symbol that only a later one gives."""


def solve(entry: abi.Entry, shapes: Sequence[Sequence[Any]]) -> tuple[list[Any], list[Any]]:
    """The value of each symbol, and the numbers that must be at least 0 for the shapes to fit.

    Shapes may be symbolic.
    """
    matched = dict.fromkeys((x.sizes, tuple(shape)) for x, shape in zip(entry.arguments, shapes, strict=True))
    pairs = list(dict.fromkeys(pair for wanted, given in matched for pair in zip(wanted, given, strict=True)))
    found: dict[Symbol, Any] = {}
    for wanted, given in pairs * min(len(entry.symbols), _MOST_ROUNDS):
        unknown = [symbol for symbol in sizes.symbols_in([wanted]) if symbol not in found]
        if (
            len(unknown) == 1
            and (linear := sizes.split_linear(wanted, unknown[0]))
            and not sizes.is_symbolic(linear[0])
        ):
            found[unknown[0]] = (given - sizes.evaluate(linear[1], lambda x: found.get(x, 0))) // (linear[0] or 1)
    values = [found.get(symbol, 0) for symbol in entry.symbols]
    errors = [value_of(wanted, values) - given for wanted, given in pairs]
    margins = [*errors, *(-error for error in errors), *(value_of(size, values) for size in entry.conditions)]
    for symbol, value in zip(entry.symbols, values, strict=True):
        margins += [value - symbol.low, symbol.high - value]
    return values, margins


def value_of(size: Any, values: Sequence[Any]) -> Any:
    return sizes.evaluate(size, lambda symbol: values[symbol.number])


def specialized(entry: abi.Entry, values: Sequence[Any]) -> abi.Entry:
    """The entry as it is for these values of its symbols."""

    evaluate = functools.cache(lambda size: value_of(size, values))  # A network has many buffers, but few sizes.

    def buffer(x: abi.Buffer) -> abi.Buffer:
        shape, value = tuple(map(evaluate, x.shape)), evaluate(x.value)
        return x if shape == x.shape and value == x.value else dataclasses.replace(x, shape=shape, value=value)

    workspace = value_of(entry.workspace_bytes, values)
    arguments, results = tuple(map(buffer, entry.arguments)), tuple(map(buffer, entry.results))
    return dataclasses.replace(entry, arguments=arguments, results=results, workspace_bytes=workspace, conditions=())


def describe(entry: abi.Entry) -> str:
    """The shapes that an entry takes, for a message."""
    rules = [f"{x.low} <= s{x.number}" + f" <= {x.high}" * (x.high < sizes.LARGEST // 1024) for x in entry.symbols]
    rules += map(sizes.as_inequality, entry.conditions)
    rules += [f"argument {number} == {x.value}" for number, x in enumerate(entry.arguments) if x.value is not None]
    return arrays.signature_text(entry.arguments) + (f" with {', '.join(rules)}" if rules else "")
