"""Passes, what they share, and the manager that runs a list of them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from stepwell.errors import Location
from stepwell.ir.core import Operation
from stepwell.target import Target, host


class Remark(NamedTuple):
    """A rewrite that fired or, with a `reason`, declined."""

    rewrite: str
    op: str
    location: Location | None
    reason: str | None = None

    def __str__(self) -> str:
        outcome = f"rewrote '{self.op}'" if self.reason is None else f"declined '{self.op}': {self.reason}"
        return f"{self.location or '<unknown>'}: remark: {self.rewrite} {outcome}"


@dataclass
class Context:
    """What a compilation's passes share."""

    target: Target = field(default_factory=host)
    quantize_activations: str | None = None
    remarks: list[Remark] | None = None
    """Where remarks go, if anyone wants them."""
    cache: bool = False
    """Whether object files are looked for on disk, and kept there."""
    precision: str = "highest"

    def remark(self, rewrite: str, op: Operation, reason: str | None = None) -> None:
        if self.remarks is not None:
            self.remarks.append(Remark(rewrite, op.name, op.location, reason))


@dataclass(frozen=True)
class Pass:
    name: str
    function: Callable[..., None]

    @property
    def summary(self) -> str:
        return (inspect.getdoc(self.function) or "").split("\n")[0]

    def __call__(self, module: Operation, context: Context, **options: Any) -> None:
        self.function(module, context, **options)


PASSES: dict[str, Pass] = {}


def register_pass(name: str) -> Callable[[Callable[..., None]], Pass]:
    """Make `function(module, context, *, options)` a pass that `stepwell opt` knows by name."""

    def register(function: Callable[..., None]) -> Pass:
        PASSES[name] = Pass(name, function)
        return PASSES[name]

    return register


Observer = Callable[[Pass, Operation], None]


def run_passes(module: Operation, passes: Iterable[Pass], context: Context, after: Observer | None = None) -> None:
    """Run passes in order. `after` sees the module after each: to verify, print or compare it."""
    for pass_ in passes:
        pass_(module, context)
        if after is not None:
            after(pass_, module)
