"""The contract between generated code and whatever calls it.

Each public function becomes one symbol:

    int32_t entry(void **buffers, const struct call *call);

    struct call {
        void *workspace;            // `workspace_bytes` of scratch, aligned to ALIGNMENT, for this call alone
        const void *weights;        // the weights at their offsets, aligned to ALIGNMENT
        void *state;                // the mutable globals at their offsets, likewise; kept between calls
        void *const *externs;       // the address of each of `Artifact.externs`
        const volatile int32_t *cancel;     // while it is not 0, each turn of a loop asks `resume`; never null
        void (*parallel)(void *pool, void (*task)(void *closure, int64_t index), void *closure, int64_t count);
        void *pool;                 // if `parallel` is null, the tasks run on the calling thread
        int64_t *timers;            // a profiling build adds up nanoseconds, then runs, for each of `Artifact.kernels`
        int32_t (*resume)(const struct call *call);     // 0 stops the call, with the status CANCELLED
        const int64_t *sizes;       // the value of each symbol of an entry that has symbolic sizes
    };

`buffers` holds a pointer for each argument and then each result, scalars and vectors too. Each is dense and row-major,
with one byte or more for an element. It is aligned to its element if it is written, or if there are externs. A buffer
that is written overlaps no other, except that a donated argument and its result are the same pointer. The status is OK,
CANCELLED, or FIRST_FAILURE + i for `Artifact.failures[i]`. Weights of LINKED_BYTES or more come last, and each is found
through a `Link`. Kernels keep at most MAX_STACK_BYTES of tiles on the stack.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from stepwell.sizes import Symbol, symbols_in
from stepwell.target import Target

ALIGNMENT = 64
MAX_STACK_BYTES = 512 << 10
LINKED_BYTES = 128 << 10
CALL_FIELDS = ("workspace", "weights", "state", "externs", "cancel", "parallel", "pool", "timers", "resume", "sizes")
OK, CANCELLED, FIRST_FAILURE = 0, 1, 2
JAX_CALLBACKS = ("xla_ffi_python_cpu_callback", "xla_ffi_partitioned_python_cpu_callback")
CALLBACK_PREFIX = "python_callback."
"""A custom call to one of JAX_CALLBACKS becomes the extern that has this prefix and then the callback's index."""


@dataclass(frozen=True)
class Buffer:
    """An argument or a result."""

    shape: tuple[int, ...]
    element: str
    """As callers see it, in MLIR's spelling: `f32`, `ui8`, `complex<f32>`, `index`."""
    dtype: str
    """The name of its NumPy or ml_dtypes type."""
    name: str | None = None
    written: bool = False
    """An argument that the call changes: a memref that is stored to, or a donated tensor."""
    donated_to: int | None = None
    """For a donated argument, the result that is written into it."""
    value: int | None = None
    """For an integer argument that the program uses as a size, what it must be."""

    @property
    def sizes(self) -> tuple[int, ...]:
        """What must match for a call to be valid."""
        return self.shape if self.value is None else (self.value,)


@dataclass(frozen=True)
class Entry:
    """A public function."""

    name: str
    symbol: str
    arguments: tuple[Buffer, ...]
    results: tuple[Buffer, ...]
    workspace_bytes: int
    polls: bool = True
    """Whether it may look at the cancel flag."""
    resumes: bool = False
    """Whether it then asks `resume`. The code of an older saved module stops without asking."""
    conditions: tuple[int, ...] = ()
    """Symbolic sizes that must be at least 0. The shapes and the workspace may be symbolic too."""

    @functools.cached_property
    def symbols(self) -> list[Symbol]:
        """In the order of `call.sizes`.

        The code trusts that each is within its bounds, and that the conditions hold.
        """
        return sorted(symbols_in(size for buffer in self.arguments for size in buffer.sizes))


@dataclass(frozen=True)
class Segment:
    """Arrays at byte offsets in one block of memory. An array may be a strided view; the block holds it row-major."""

    size: int
    arrays: tuple[tuple[int, NDArray[Any]], ...]


@dataclass(frozen=True)
class Link:
    """The int64 at byte `slot` of the weights says how far from their start a large weight is: `offset`, as built."""

    slot: int
    offset: int
    size: int


@dataclass(frozen=True)
class Kernel:
    """What `explain` and `demo` say of a kernel. The counts are for one call of it."""

    name: str
    kind: str
    schedule: str
    calls: int
    """How many places call it."""
    flops: int
    bytes: int
    places: tuple[str, ...]
    """Where it came from: lines of the traced program if they were recorded, or else of the text."""


@dataclass(frozen=True)
class Artifact:
    """A compiled program. The code is position-independent, and refers to nothing but libc and libm."""

    target: Target
    code: bytes
    """An object file."""
    entries: tuple[Entry, ...]
    weights: Segment
    state: Segment
    externs: tuple[str, ...]
    failures: tuple[str, ...]
    kernels: tuple[Kernel, ...]
    links: tuple[Link, ...] = ()
