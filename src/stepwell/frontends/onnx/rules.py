"""How the rule for an op is declared. Its signature says what it takes:

    @op("Reshape")
    def reshape(x: Array, shape: Numbers, *, allowzero: int = 0) -> Array: ...

Positional parameters are the node's inputs. One of type `Numbers` must be known at import, and comes as a flat list.
Where an older version of the op has an attribute in place of an input, the parameter has that attribute's name.
Keyword parameters are attributes, and `node` is the node itself. A node with any other attribute is refused.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from stepwell.builders.arrays import Array
from stepwell.ir import Builder, Value

if TYPE_CHECKING:
    from stepwell.frontends.onnx.ops.integers import Quantized
    from stepwell.frontends.onnx.values import Tensor

Numbers = Sequence[Any]
Graph = Callable[..., list["Tensor"]]
"""A graph that is an attribute. Calling it on its inputs builds its ops, and returns its outputs."""

MICROSOFT = "com.microsoft"


class Refused(Exception):
    """A node cannot be compiled. The message says why, and reads on from the node's name."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Refused(reason)


def one_of(name: str, value: Any, *choices: Any) -> None:
    if value not in choices:
        raise Refused(f"{name} is {value!r}, and only {', '.join(map(repr, choices))} can be compiled")


@dataclass(frozen=True)
class Node:
    b: Builder
    version: int
    """The opset in which this version of the op first appeared."""
    outputs: Sequence[str]
    array: Callable[[Tensor], Array]
    numbers: Callable[[Tensor, str], Numbers]
    """The elements of a tensor that must be known at import. The text says what it is, for the error."""
    dequantized: dict[Value, Quantized]
    """What each result of a DequantizeLinear so far was made from."""

    def wants(self, output: int) -> bool:
        return output < len(self.outputs) and self.outputs[output] != ""


class Rule:
    def __init__(self, function: Callable[..., Any], reads: int | None) -> None:
        self.function = function
        self.reads = reads
        """How many of the first inputs have values that matter, if not all. The others give a shape or a type."""
        parameters = inspect.signature(function).parameters.values()
        self.inputs = [each for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
        self.rest = next((each for each in parameters if each.kind is each.VAR_POSITIONAL), None)
        self.keywords = {each.name: each for each in parameters if each.kind is each.KEYWORD_ONLY}

    def input(self, position: int) -> inspect.Parameter:
        found = self.inputs[position] if position < len(self.inputs) else self.rest
        if found is None:
            raise Refused(f"it has an input at position {position}, and only {len(self.inputs)} can be compiled")
        return found

    def takes(self, attribute: str) -> bool:
        return attribute != "node" and (attribute in self.keywords or any(x.name == attribute for x in self.inputs))


RULES: dict[tuple[str, str], Rule] = {}

_Function = TypeVar("_Function", bound=Callable[..., Any])


def op(*names: str, domain: str = "", reads: int | None = None) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        RULES.update({(domain, name): Rule(function, reads) for name in names})
        return function

    return register
