"""Ways to declare rewrites that several passes share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

from stepwell.ir import Builder, Operation, Outcome, Rewrite

Rule = Callable[[Operation, Builder], Outcome]


def rewrite_if(applies: Callable[[Operation], bool], *names: str) -> Callable[[Rule], Rewrite]:
    """Like `rewrite`, but the function sees only the ops for which `applies` is true."""

    def declare(function: Rule) -> Rewrite:
        return Rewrite(names, functools.wraps(function)(lambda op, b: function(op, b) if applies(op) else None))

    return declare


def rewrites_in(namespace: Mapping[str, Any]) -> list[Rewrite]:
    """The rewrites that a file has defined so far, given its `globals()`. They are tried in that order."""
    rewrites = (value for value in namespace.values() if isinstance(value, Rewrite))
    return [each for each in rewrites if each.function.__module__ == namespace["__name__"]]
