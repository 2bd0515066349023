"""A loaded program and its functions."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
import os
import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from stepwell import abi
from stepwell.dtypes import dtype_named
from stepwell.errors import ArgumentError, RunError
from stepwell.runtime import arrays, externs, symbols
from stepwell.runtime.callbacks import Callback, take_error
from stepwell.runtime.loader import Library, check_runnable
from stepwell.runtime.memory import Block, Bytes, Recycler, Spare, Workspaces, address_of, lay_out
from stepwell.runtime.native import support
from stepwell.runtime.sharing import Held
from stepwell.runtime.threads import Borrowed, thread_count

_UNUSUAL, _NO_WORKSPACE = -1, -2
_DENSE, _ALIGNED, _WRITEABLE = 0x1, 0x100, 0x400
"""NumPy's flags. Generated code reads at any address, as a mapped checkpoint may need. A C function may not."""
_RECYCLED_FROM = 64 << 10


class State:
    """The mutable globals of a program. Calls that use them take turns."""

    def __init__(self, segment: abi.Segment) -> None:
        self.data: Bytes = lay_out(segment)
        self.lock = threading.RLock()
        _states.add(self)


Shared = dict[None, State]
"""Builds of one program for different shapes all use the state of whichever is loaded first."""


def _release_states() -> None:
    for state in _states:
        state.lock = threading.RLock()


_states: weakref.WeakSet[State] = weakref.WeakSet()
os.register_at_fork(after_in_child=_release_states)


class Program:
    """An artifact, loaded: its code, its weights, its state and its workspaces. All go when it does."""

    def __init__(
        self,
        artifact: abi.Artifact,
        threads: int | None = None,
        shared: Shared | None = None,
        callbacks: Mapping[str, Callback] | None = None,
    ) -> None:
        check_runnable(artifact.target)
        self.threads = thread_count(threads)
        weights = artifact.weights if isinstance(artifact.weights, Held) else Block.of(artifact.weights)
        self.artifact = dataclasses.replace(artifact, weights=weights)
        self.weights = weights.block if isinstance(weights, Held) else weights.data
        self.library = Library(artifact.code, (entry.symbol for entry in artifact.entries))
        self.state = State(artifact.state) if artifact.state.size else None
        if self.state and shared is not None:
            self.state = shared.setdefault(None, self.state)
        fixed = (entry.workspace_bytes for entry in artifact.entries if not entry.symbols)
        self.workspaces = Workspaces(max(fixed, default=0))
        self._by_size: dict[int, Workspaces] = {}
        self.spare_results: dict[int, Spare] = {}
        """Shared by the calls of all sizes, so that what is kept does not grow with their number."""
        self.timers = np.zeros((len(artifact.kernels) + 1, 2), np.int64)[:-1]
        """In a profiling build, the nanoseconds that each kernel has taken, and how many times it has run."""
        self._externs = [externs.resolve(symbol, callbacks) for symbol in artifact.externs]
        self._extern_table = np.array([address for address, _ in self._externs], np.uint64)
        if isinstance(self.threads, Borrowed):
            parallel, pool = self.threads.parallel, self.threads.pool
        else:
            self._pool = support().pool(self.threads)
            parallel, pool = support().parallel, self._pool.address
        self.call_fields = {
            "weights": address_of(self.weights),
            "state": address_of(self.state.data) if self.state else 0,
            "externs": address_of(self._extern_table),
            "parallel": parallel if pool else 0,
            "pool": pool,
            "timers": address_of(self.timers),
        }

    def function(self, name: str) -> Function:
        return Function(self, next(entry for entry in self.artifact.entries if entry.name == name))

    def function_for(self, name: str, shapes: Sequence[Sequence[int]]) -> Function | None:
        """The code of that name that takes these shapes, if any. That which was made for just them comes first."""
        entries = (entry for entry in self.artifact.entries if entry.name == name)
        for entry in sorted(entries, key=lambda entry: len(entry.symbols)):
            values, margins = symbols.solve(entry, shapes)
            if min(margins, default=0) >= 0:
                return Function(self, symbols.specialized(entry, values), values) if values else Function(self, entry)
        return None

    def workspaces_of(self, size: int) -> Workspaces:
        """For symbolic sizes. Calls that need about as much share them."""
        size = 1 << size.bit_length()
        return self._by_size.setdefault(size, Workspaces(size))


class Function:
    """A public function. Plain arrays go straight to native code; the rest are first made plain, or explained."""

    def __init__(self, program: Program, entry: abi.Entry, sizes: Sequence[int] = ()) -> None:
        """If the entry had symbols, `sizes` are their values, and it has been specialized to them."""
        arrays.check_passable(entry)
        self.program, self.entry, self.sizes = program, entry, np.array(sizes, np.int64)
        self._workspaces = program.workspaces_of(entry.workspace_bytes) if sizes else program.workspaces
        self._donors = {b.donated_to: i for i, b in enumerate(entry.arguments) if b.donated_to is not None}
        self._written = [i for i, buffer in enumerate(entry.arguments) if buffer.written]
        self._recast = [r for r, i in self._donors.items() if _kind(entry.results[r]) != _kind(entry.arguments[i])]
        self._kept: list[object] = []
        self._signature = self._lay_out_signature()
        self._native = support().call
        self._first_try = self._native if program.state is None and not self._recast else _decline

    def _lay_out_signature(self) -> NDArray[np.int64]:
        """The `%signature` of call.ll."""
        program, entry = self.program, self.entry
        words = [program.library.address(entry.symbol), len(entry.arguments), len(entry.results)]
        words += [
            self._workspaces.address,
            *({**program.call_fields, "sizes": address_of(self.sizes)}.get(name, 0) for name in abi.CALL_FIELDS),
            entry.polls * (1 + entry.resumes),
        ]
        for number, buffer in enumerate((*entry.arguments, *entry.results), -len(entry.arguments)):
            dtype, (shape, shape_address) = dtype_named(buffer.dtype), _laid_out(buffer.shape)
            size = math.prod(buffer.shape) * dtype.itemsize
            if size >= 1 << 62:
                raise RunError(f"there is not enough memory for {size:,} bytes")
            shared = program.spare_results if self.sizes.size else None
            maker = Recycler(buffer.shape, dtype, shared) if number >= 0 and size >= _RECYCLED_FROM else None
            self._kept += [shape, maker]
            flags = _DENSE | _WRITEABLE * buffer.written | _ALIGNED * self._must_align(buffer)
            words += [id(dtype), len(shape), shape_address, size, flags]
            words += [self._donors.get(number, -1), id(maker) if maker else 0]
        return np.array(words, np.int64)

    def _must_align(self, buffer: abi.Buffer) -> bool:
        return buffer.written or bool(self.program.artifact.externs)

    def __repr__(self) -> str:
        arguments, results = (arrays.signature_text(each) for each in (self.entry.arguments, self.entry.results))
        return f"<stepwell function @{self.entry.name}{arguments} -> {results}>"

    def __reduce__(self) -> NoReturn:
        refuse_pickling()

    def __call__(self, /, *values: Any, **named: Any) -> Any:
        if named:
            values = arrays.in_order(self.entry.name, self.entry.arguments, values, named)
        outcome = self._first_try(self._signature, values)
        return self._carry_on(outcome, values) if type(outcome) is int else outcome

    def _carry_on(self, status: int, values: tuple[Any, ...]) -> Any:
        if status > 0:
            self._recover(status)
        elif status == _UNUSUAL and self._first_try is self._native and len(values) == len(self.entry.arguments):
            # Most often, a few arguments are numbers or another library's arrays, and nothing else is amiss.
            values = tuple(
                value if type(value) is np.ndarray or buffer.written else arrays.conform(value, buffer, i)
                for i, (value, buffer) in enumerate(zip(values, self.entry.arguments, strict=True))
            )
            if type(outcome := self._native(self._signature, values)) is not int:
                return outcome
            if outcome > 0:
                self._recover(outcome)
        given = self._conform(values)
        plain = self._make_plain(given)
        state = self.program.state
        with state.lock if state else contextlib.nullcontext():
            while type(outcome := self._native(self._signature, plain)) is int:
                self._recover(outcome)
        for i in self._written:
            if self.entry.arguments[i].donated_to is None and not np.may_share_memory(plain[i], given[i]):
                given[i][...] = plain[i]
        return self._recast_results(outcome) if self._recast else outcome

    def _conform(self, values: tuple[Any, ...]) -> list[NDArray[Any]]:
        buffers = self.entry.arguments
        given = arrays.conform_all(self.entry.name, buffers, values)
        for i in self._written:
            if buffers[i].donated_to is None and not arrays.is_changeable(values[i], given[i]):
                raise ArgumentError(f"{arrays.label(i, buffers[i].name)} is changed in place, but it is read-only")
        return given

    def _make_plain(self, given: list[NDArray[Any]]) -> tuple[NDArray[Any], ...]:
        """Arrays that call.ll accepts: dense, of the very dtype, and if they are written, writeable and apart."""
        plain = []
        for array, buffer in zip(given, self.entry.arguments, strict=True):
            dtype, flags = dtype_named(buffer.dtype), array.flags
            usable = flags.c_contiguous and (flags.aligned or not self._must_align(buffer)) and array.dtype.isnative
            if not usable or (buffer.written and not flags.writeable):
                array = arrays.dense_copy(array)
            plain.append(array if array.dtype is dtype else array.view(dtype))
        in_place = [i for i in self._written if self.entry.arguments[i].donated_to is None]
        for i, j in arrays.overlaps(given, in_place):
            if j in in_place and np.shares_memory(given[i], given[j]):
                raise ArgumentError(f"arguments {i} and {j} are both changed in place, but they share memory")
        for i in {i for i, _ in arrays.overlaps(plain, self._written)}:
            plain[i] = plain[i].copy()
        return tuple(plain)

    def _recover(self, status: int) -> None:
        """Make ready for another try, or raise. By now, Python's handler for a Ctrl-C has run and has not raised."""
        assert status != _UNUSUAL
        if status == _NO_WORKSPACE:
            self._workspaces.add()
        elif status != abi.CANCELLED:
            raise take_error() or RunError(self.program.artifact.failures[status - abi.FIRST_FAILURE])
        elif self._written or self.program.state or self.program.artifact.externs:
            raise RunError(f"@{self.entry.name} was interrupted, and cannot start again as it has effects")

    def _recast_results(self, outcome: Any) -> Any:
        """Give a result its own shape and dtype where the argument that was donated to it has others."""
        results = list(outcome) if isinstance(outcome, tuple) else [outcome]
        for r in self._recast:
            results[r] = np.ndarray(*_kind(self.entry.results[r]), results[r])
        return results[0] if len(results) == 1 else tuple(results)


@functools.lru_cache(maxsize=1024)
def _laid_out(shape: tuple[int, ...]) -> tuple[NDArray[np.int64], int]:
    """A shape in memory, and its address. Each new set of symbolic sizes lays out every buffer again."""
    array = np.array(shape, np.int64)
    return array, address_of(array)


def refuse_pickling() -> NoReturn:
    raise ArgumentError(
        "a module or its function cannot be pickled or copied: write it with `save`, and open it with stepwell.load"
    )


def _kind(buffer: abi.Buffer) -> tuple[tuple[int, ...], np.dtype[Any]]:
    return buffer.shape, dtype_named(buffer.dtype)


def _decline(signature: object, values: tuple[Any, ...]) -> int:
    return _UNUSUAL
