"""`verify=True`: every call is also made on the reference, and the results compared."""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any

from stepwell.api.recipe import Recipe, Shapes
from stepwell.api.shapes import ByShape
from stepwell.ir import Operation
from stepwell.runtime import arrays
from stepwell.runtime.function import Function, State
from stepwell.verification.blame import explain, outputs_of, run_natively
from stepwell.verification.expectation import Call, Expectation

_states: weakref.WeakKeyDictionary[State, dict[str, Any]] = weakref.WeakKeyDictionary()
"""The reference's copy of each program's mutable globals."""
_turn = threading.RLock()


def verified(function: Function | ByShape, recipe: Recipe, name: str) -> Callable[..., Any]:
    @functools.lru_cache(maxsize=1)
    def source(shapes: Shapes) -> tuple[Operation, str]:
        prepared = recipe.prepare({name: [shapes]}, static=isinstance(function, Function))
        return prepared.module, next(symbol for symbol, known_as in prepared.names.items() if known_as == name)

    def call_and_compare(*values: Any) -> Any:
        native = function if isinstance(function, Function) else function.select(values)
        buffers = native.entry.arguments
        arrays.check_count(name, buffers, values)
        given = list(map(arrays.conform, values, buffers, range(len(buffers))))
        with _turn:
            globals_ = native.program.state
            state = _states.get(globals_, {}) if globals_ else {}
            call = Call(*source(tuple(x.shape for x in given)), list(map(arrays.dense_copy, given)), state)
            outcome = native(*values)
            expectation = Expectation(call, recipe.quantize_activations)
            if globals_:
                _states[globals_] = expectation.state
        difference = expectation.difference(outputs_of(outcome, given, call.in_place))
        if difference is not None:
            run = functools.partial(run_natively, threads=native.program.threads)
            raise explain(call, difference, recipe.context(), run)
        return outcome

    return call_and_compare
