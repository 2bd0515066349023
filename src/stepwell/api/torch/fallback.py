"""Tells the user which ops run in eager PyTorch, or under `strict` refuses to run them."""

from __future__ import annotations

import re
import warnings
from collections.abc import Mapping

from stepwell.errors import CompileError, StepwellError

_REASON_LENGTH = 200


def reason_of(error: Exception) -> str:
    text = error.message if isinstance(error, StepwellError) else f"{type(error).__name__}: {error}"
    return re.sub(r"^(torch-mlir cannot convert) <torch.compile>", r"\1 it", text).split("\n")[0][:_REASON_LENGTH]


class Fallback:
    """For one graph of Python code, with its backward pass and all its shapes. Each op is reported once."""

    def __init__(self, strict: bool) -> None:
        self._strict = strict
        self._reasons: dict[str, str] = {}
        self.pending: list[str] = []
        """The ops that the next warning will name."""

    def allow(self, reasons: Mapping[str, str]) -> None:
        """`reasons` says, for each op's name, why it cannot be compiled."""
        if reasons and self._strict:
            raise CompileError(f"strict is set, and stepwell cannot compile {_listed(reasons)}")
        self.pending += [name for name in reasons if name not in self._reasons]
        self._reasons = {**reasons, **self._reasons}

    def warn(self) -> None:
        reasons, self.pending = {name: self._reasons[name] for name in self.pending}, []
        if reasons:
            warnings.warn(f"stepwell leaves to eager PyTorch: {_listed(reasons)}", RuntimeWarning, stacklevel=2)


def _listed(reasons: Mapping[str, str]) -> str:
    return ", ".join(f"{name} ({reason})" for name, reason in reasons.items())
