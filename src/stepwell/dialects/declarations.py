"""Declares an op on top of the function that checks it, so that all there is to know of it stands in one place.

    @verifies("tensor.concat", "inputs*", "result", traits="pure")
    @with_attributes(dim=kinds.I64)
    @with_syntax("dim($dim) $inputs attr-dict : signature", result_name="concat")
    def _verify_concat(op: Operation) -> None: ...

The decorators make one call of `define`, and take its arguments. As with click's, those below add to the top
one. Ops that share a function are stacked on it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from stepwell.dialects.constraints import inside
from stepwell.ir import Operation, Type
from stepwell.ir.definition import AttributeKind, Directive, define

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Decorator(Protocol):
    def __call__(self, function: _Function, /) -> _Function: ...


def _adding(details: dict[str, Any]) -> Decorator:
    def add(function: _Function) -> _Function:
        vars(function).setdefault("details", {}).update(details)
        return function

    return add


def with_attributes(**attributes: AttributeKind) -> Decorator:
    return _adding({"attributes": attributes})


def with_syntax(template: str | None = None, **details: Any) -> Decorator:
    """The op's custom form: a template, or `parse` and `print`, and the names of its values."""
    return _adding({"syntax": template, **details})


def with_directives(**directives: Directive) -> Decorator:
    return _adding({"directives": directives})


def declaring(definer: Callable[..., object], role: str) -> Callable[..., Decorator]:
    """The decorator form of `define`, or of a dialect's wrapper of it. The function is the argument named `role`."""

    def decorator(*arguments: str, **details: Any) -> Decorator:
        def declare(function: _Function) -> _Function:
            definer(*arguments, **details, **vars(function).pop("details", {}), **{role: function})
            return function

        return declare

    return decorator


verifies = declaring(define, "verify")


def define_yield(name: str, verify: Callable[[Operation], None]) -> None:
    """Declare a terminator that hands its operands to the op around it."""
    define(name, "operands*", traits="terminator", syntax="attr-dict {?$operands : type($operands)?}", verify=verify)


def define_return(name: str, operand: str, *parents: str) -> None:
    """Declare a terminator of one operand, which belongs directly in one of the `parents`."""
    syntax = f"${operand} attr-dict : type(${operand})"
    define(name, operand, traits="terminator", syntax=syntax, verify=inside(*parents))


def operand_types(op: Operation) -> list[Type]:
    """An `infer` for an op that has a result like each operand."""
    return [operand.type for operand in op.operands]


def like_operand(position: int) -> Callable[[Operation], list[Type]]:
    """An `infer` for an op whose result has the type of one operand."""
    return lambda op: [op.operands[position].type]


def operand_element(op: Operation) -> list[Type]:
    """An `infer` for an op whose result is an element of its first operand."""
    return [op.operands[0].type.element]
