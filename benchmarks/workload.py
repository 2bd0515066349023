"""What a row of the table is."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

EXACT_PEERS = ("xla", "iree", "ort", "openvino")
LOSSY_PEERS = {"openvino-bf16": 0.1}
"""Peers that round their operands, with the error that each is allowed. They set the pace only where no other races."""
PEERS = (*EXACT_PEERS, *LOSSY_PEERS)


@dataclass
class Program:
    """`function(weights, *inputs)`. Every engine may fold and pack the weights ahead of time, and no input."""

    function: Callable
    weights: Any
    inputs: tuple[np.ndarray, ...]
    onnx: dict[str, Callable] = field(default_factory=dict)
    """Ways to write it in ONNX: each is `write(graph, weights, *inputs)`, and returns the outputs."""
    linalg: str | None = None
    """The same program in Linalg. IREE tries both."""
    from_linalg: bool = False
    """Whether stepwell starts from the Linalg."""
    options: dict = field(default_factory=dict)
    flops: float | None = None
    """Of floating-point work, where that is the limit."""
    bytes: int | None = None
    """Read and written, where memory is the limit."""
    tolerance: float = 1e-4
    scale: Callable[[np.ndarray], float] = lambda expected: np.abs(expected).max()
    """What the largest error is divided by."""
    closable: bool = True
    """False where XLA, given the weights as constants, would spend minutes expanding them."""

    @functools.cached_property
    def bound(self) -> list[np.ndarray]:
        return jax.tree.leaves(self.weights)

    @functools.cached_property
    def lowered(self) -> jax.stages.Lowered:
        return jax.jit(self.function, keep_unused=True).lower(self.weights, *self.inputs)

    @functools.cached_property
    def stablehlo(self) -> str:
        return self.lowered.as_text()

    @property
    def source(self) -> str:
        return self.linalg if self.from_linalg else self.stablehlo

    @functools.cached_property
    def expected(self) -> list[np.ndarray]:
        return [np.asarray(result) for result in jax.tree.leaves(self.lowered.compile()(self.weights, *self.inputs))]

    def error(self, results: list[np.ndarray], reference: list[np.ndarray] | None = None) -> float:
        """The worst error, by default against XLA, as a share of `scale`. Any difference in an integer is infinite."""
        reference = reference or self.expected
        if [result.shape for result in results] != [expected.shape for expected in reference]:
            return np.inf
        errors = []
        for result, expected in zip(results, reference, strict=True):
            if expected.dtype.kind in "iu":
                errors.append(0.0 if np.array_equal(result, expected) else np.inf)
            else:
                wide = expected.astype(np.complex128 if expected.dtype.kind == "c" else np.float64)
                errors.append(np.abs(result.astype(wide.dtype) - wide).max() / self.scale(wide))
        return float(np.nan_to_num(np.max(errors), nan=np.inf, posinf=np.inf))


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    make: Callable[[], Program]
    goal: float
    """The speed to reach, over the fastest of `peers`."""
    peers: tuple[str, ...] = ("xla", "iree", "ort")
    large: bool = False
    """Whether it is also timed on one thread."""
    group: str | None = None
    """Rows of a group are summed up by their geometric mean."""


def normal(*shape: int, dtype: Any = np.float32, scale: float = 1.0, seed: int = 0) -> np.ndarray:
    return (np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32) * np.float32(scale)).astype(dtype)


def uniform(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng([seed, *shape]).random(shape, np.float32)


def integers(*shape: int, dtype: Any, low: int, high: int, seed: int = 0) -> np.ndarray:
    drawn = np.int8 if low >= -128 and high <= 128 else np.int32
    return np.random.default_rng([seed, *shape]).integers(low, high, shape, drawn).astype(dtype)


def of_inputs(function: Callable, *inputs: np.ndarray, **facts: Any) -> Program:
    """A program that has no weights."""
    return Program(lambda _, *arrays: function(*arrays), (), inputs, **facts)


def with_counted_flops(program: Program) -> Program:
    program.flops = program.lowered.cost_analysis()["flops"]
    return program
