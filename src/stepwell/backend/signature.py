"""What callers see of a public function."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from stepwell import abi
from stepwell.dialects.func import argument_attributes
from stepwell.dialects.linalg import is_structured, outputs
from stepwell.dialects.stepwell import ENCODING, OUTPUT, RESULT, VALUE
from stepwell.ir import MemRefType, Operation, Value
from stepwell.ir.types import QuantizedType

_READERS = ("memref.load", "vector.load", "vector.maskedload", "vector.gather", "memref.prefetch", "memref.dim")


def _written_operands(op: Operation) -> list[Value] | None:
    if op.name in ("memref.copy", "stepwell.fft", "stepwell.matrix_dot"):
        return op.operands[-1:]
    return op.group("outputs") if op.name == "stepwell.extern_call" else outputs(op) if is_structured(op) else None


def _is_written(memref: Value, functions: Mapping[str, Operation]) -> bool:
    pending, seen = [memref], {memref}
    while pending:
        value = pending.pop()
        for user in value.uses:
            if user.name == "func.call":
                parameters = functions[user["callee"]].body.arguments
                aliases = [p for p, operand in zip(parameters, user.operands, strict=True) if operand is value]
            elif (written := _written_operands(user)) is not None:
                if value in written:
                    return True
                continue
            elif user.name in _READERS or (user.is_pure and not user.regions):
                aliases = [result for result in user.results if isinstance(result.type, MemRefType)]
            else:
                return True
            pending += [alias for alias in aliases if alias not in seen]
            seen.update(aliases)
    return False


def _buffer(argument: Value, attributes: Mapping[str, Any], **details: Any) -> abi.Buffer:
    element = attributes.get(ENCODING, argument.type).element
    if isinstance(element, QuantizedType):
        element = element.storage
    return abi.Buffer(argument.shape, element.text, element.dtype.name, **details)


def signature(
    function: Operation, functions: Mapping[str, Operation]
) -> tuple[tuple[abi.Buffer, ...], tuple[abi.Buffer, ...]]:
    """Its arguments and its results."""
    arguments, results = [], {}
    for value, attributes in zip(function.body.arguments, argument_attributes(function), strict=True):
        if RESULT in attributes:
            results[int(attributes[RESULT])] = _buffer(value, attributes)
            continue
        donated_to = int(attributes[OUTPUT]) if OUTPUT in attributes else None
        if donated_to is not None:
            results[donated_to] = _buffer(value, attributes)
        written = donated_to is not None or (isinstance(value.type, MemRefType) and _is_written(value, functions))
        name = value.location.name if value.location else None
        arguments.append(
            _buffer(value, attributes, name=name, written=written, donated_to=donated_to, value=attributes.get(VALUE))
        )
    return tuple(arguments), tuple(results[number] for number in sorted(results))
