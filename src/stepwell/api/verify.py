"""`verify=True`: every call is also made on the reference, and the results compared."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

from stepwell.api.recipe import Recipe, Shapes
from stepwell.api.shapes import ByShape
from stepwell.errors import ArgumentError
from stepwell.ir import Operation
from stepwell.runtime import arrays
from stepwell.runtime.function import Function, State, refuse_pickling
from stepwell.verification.blame import explain, outputs_of
from stepwell.verification.chance import certain_difference
from stepwell.verification.expectation import Call, Expectation

_states: weakref.WeakKeyDictionary[State, dict[str, Any]] = weakref.WeakKeyDictionary()
"""The reference's copy of each program's mutable globals."""

# A fork waits for the reference: OpenBLAS stops its threads at a fork, and a product that is under way never ends.
_turn = threading.RLock()
os.register_at_fork(before=_turn.acquire, after_in_parent=_turn.release, after_in_child=_turn.release)


def verified(function: Function | ByShape, recipe: Recipe, name: str) -> Callable[..., Any]:
    if recipe.source.callbacks:
        raise ArgumentError(
            "verify=True cannot check a program that calls back into Python: each call would be made twice"
        )

    @functools.lru_cache(maxsize=1)
    def source(shapes: Shapes) -> tuple[Operation, str]:
        prepared = recipe.prepare({name: [shapes]}, static=isinstance(function, Function))
        return prepared.module, next(symbol for symbol, known_as in prepared.names.items() if known_as == name)

    def call_and_compare(*values: Any, **named: Any) -> Any:
        if named:
            buffers = function.entry.arguments if isinstance(function, Function) else function.arguments
            values = arrays.in_order(name, buffers, values, named)
        native = function if isinstance(function, Function) else function.select(values)
        given = arrays.conform_all(name, native.entry.arguments, values)
        globals_ = native.program.state
        with globals_.lock if globals_ else contextlib.nullcontext():
            state = _states.get(globals_, {}) if globals_ else {}
            call = Call(*source(tuple(x.shape for x in given)), list(map(arrays.dense_copy, given)), state)
            outcome = native(*values)
            with _turn:
                expectation = Expectation(call, recipe.quantize_activations, recipe.precision)
                if globals_:
                    _states[globals_] = expectation.state
                if difference := certain_difference(expectation, outputs_of(outcome, given, call.in_place)):
                    raise explain(call, difference, recipe.context(), native.program.threads)
        return outcome

    return _Verified(call_and_compare)


class _Verified(functools.partial[Any]):
    def __reduce__(self) -> NoReturn:
        refuse_pickling()
