"""`stepwell.jit`: JAX traces a function once for each kind of arguments, and stepwell compiles and runs it."""

from __future__ import annotations

import contextvars
import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stepwell import abi
from stepwell.api.entry import compile
from stepwell.api.jit_refs import uses_refs, with_refs
from stepwell.errors import ArgumentError
from stepwell.frontends.jax import CLOSES_OVER_TRACER, JIT_OPTIONS, from_lowered, is_key, need
from stepwell.runtime.arrays import conform, dense_copy

jax = need("jax", "stepwell.jit")

# JAX has no public names for what its caches are keyed on, or for what `jax.clear_caches` empties.
_config, _mesh, _util = (need(f"jax._src.{name}", "stepwell.jit") for name in ("config", "mesh", "util"))

_BOUND_FROM = 4096
"""An array this large that the function closes over is bound as a weight, instead of being printed and parsed."""

Convert = Callable[[Any], Any]

_is_tracing = contextvars.ContextVar("is_tracing", default=False)
"""Whether a stepwell.jit function is being traced. One that it calls becomes part of it."""


@dataclass(frozen=True, slots=True)
class _Compiled:
    function: Callable[..., Any]
    inward: Sequence[tuple[int, Convert]]
    """What to do to the leaves that are not yet the arrays that the function takes."""
    outward: Sequence[tuple[int, Convert]]
    structure: Any


class _Cache:
    """What has been compiled of one function. `jax.clear_caches` empties it."""

    def __init__(self) -> None:
        self.entries: dict[Any, _Compiled] = {}
        _util.register_cache(self, "stepwell.jit")

    def cache_clear(self) -> None:
        self.entries.clear()


def jit(
    function: Callable[..., Any] | None = None,
    *,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    donate_argnums: int | Iterable[int] = (),
    donate_argnames: str | Iterable[str] = (),
    **options: Any,
) -> Any:
    """Like `jax.jit`, but stepwell compiles the function, and its results are NumPy arrays (and JAX's PRNG keys).

    A donated NumPy array is overwritten by a result. `options` are those of `stepwell.compile`.
    """
    if unknown := set(options) - JIT_OPTIONS:
        raise ArgumentError(f"stepwell.jit has no option {min(unknown)!r}")
    choices: dict[str, Any] = {
        "static_argnums": _listed(static_argnums),
        "static_argnames": _listed(static_argnames),
        "donate_argnums": _listed(donate_argnums),
        "donate_argnames": _listed(donate_argnames),
    }
    if function is None:
        return functools.partial(jit, **choices, **options)
    try:
        jitted = jax.jit(function, keep_unused=True, **{name: value or None for name, value in choices.items()})
    except (TypeError, ValueError) as error:
        raise ArgumentError(str(error)) from None
    numbers, names = _static_arguments(function, choices["static_argnums"], choices["static_argnames"])
    cache, flatten, ndarray = _Cache(), jax.tree_util.default_registry.flatten, np.ndarray
    # The trace context holds every flag and user context that a trace may depend on, but not the mesh's devices.
    trace_context, mesh = _config.trace_context, _mesh.get_concrete_mesh

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if _is_tracing.get():
            return jitted(*args, **kwargs)
        traced, static = _split(args, kwargs, numbers, names) if numbers or names else ((args, kwargs), ())
        leaves, structure = flatten(traced)
        kinds = [(leaf.shape, leaf.dtype) if type(leaf) is ndarray else _kind(leaf) for leaf in leaves]
        key = (structure, static, trace_context(), mesh(), *kinds)
        entry = cache.entries.get(key) or cache.entries.setdefault(
            key, _compile(_trace(jitted, args, kwargs, leaves), leaves, options)
        )
        for i, convert in entry.inward:
            leaves[i] = convert(leaves[i])
        outcome = entry.function(*leaves)
        results = list(outcome) if type(outcome) is tuple else [outcome]
        for i, convert in entry.outward:
            results[i] = convert(results[i])
        return entry.structure.unflatten(results)

    return call


def _listed(choice: Any) -> tuple[Any, ...]:
    return (
        tuple(choice)
        if isinstance(choice, Iterable) and not isinstance(choice, str)
        else (choice,) * (choice is not None)
    )


def _static_arguments(function: Any, numbers: Sequence[int], names: Sequence[str]) -> tuple[set[int], set[str]]:
    """As in JAX, if only the numbers or only the names are given, the others follow from the signature."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    either = (
        []
        if numbers and names
        else [(i, p.name) for i, p in enumerate(parameters) if p.kind is p.POSITIONAL_OR_KEYWORD]
    )
    return {*numbers, *(i for i, n in either if n in names)}, {*names, *(n for i, n in either if i in numbers)}


def _split(args: tuple[Any, ...], kwargs: dict[str, Any], numbers: set[int], names: set[str]) -> tuple[Any, Any]:
    """The arguments that are traced, and a key for those that are static."""
    fixed: dict[Any, Any] = {i: value for i, value in enumerate(args) if i in numbers or i - len(args) in numbers}
    traced = (
        [value for i, value in enumerate(args) if i not in fixed],
        {n: v for n, v in kwargs.items() if n not in names},
    )
    fixed |= {name: value for name, value in kwargs.items() if name in names}
    try:
        return traced, frozenset((place, type(value), value) for place, value in fixed.items())
    except TypeError as error:
        raise ArgumentError(f"a static argument must be hashable: {error}") from None


def _kind(leaf: Any) -> Any:
    """All that tracing can learn of a leaf."""
    if type(leaf) in (bool, int, float, complex):
        return type(leaf)
    if isinstance(leaf, jax.core.Tracer):
        raise ArgumentError(
            "a stepwell.jit function cannot be traced by JAX: apply grad, vmap or jit first, and it last"
        )
    if isinstance(leaf, jax.Array):
        return leaf.aval  # It has the sharding and the memory space too.
    if isinstance(leaf, jax.Ref):
        return jax.typeof(leaf)
    if not (hasattr(leaf, "shape") and hasattr(leaf, "dtype")):
        raise ArgumentError(f"expected an array or a number, found a {type(leaf).__name__}: make that argument static")
    return leaf.shape, leaf.dtype, getattr(leaf, "weak_type", False)


def _is_swapped(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray) and not leaf.dtype.isnative


def _trace(jitted: Any, args: tuple[Any, ...], kwargs: dict[str, Any], leaves: Sequence[Any]) -> Any:
    if any(map(_is_swapped, leaves)):  # JAX knows only this machine's byte order.
        args, kwargs, leaves = jax.tree.map(lambda x: dense_copy(x) if _is_swapped(x) else x, (args, kwargs, leaves))
    for position, leaf in enumerate(leaves):
        try:
            jax.typeof(leaf)
        except (OverflowError, TypeError, ValueError) as error:
            raise ArgumentError(f"JAX cannot take argument {position}, counting the leaves: {error}") from None
        if isinstance(leaf, jax.Array) and not leaf.is_fully_replicated:
            raise ArgumentError(f"argument {position}, counting the leaves, is split over devices: use np.asarray")
    token = _is_tracing.set(True)
    try:
        traced = jitted.trace(*args, **kwargs)
    finally:
        _is_tracing.reset(token)
    if len(traced.jaxpr.in_avals) > len(jax.tree_util.tree_leaves(traced.args_info)):
        raise ArgumentError(CLOSES_OVER_TRACER)
    return traced


def _compile(traced: Any, leaves: Sequence[Any], options: dict[str, Any]) -> _Compiled:
    arguments = jax.tree_util.tree_leaves(traced.args_info)
    outputs, structure = jax.tree_util.tree_flatten(traced.out_info)
    donated = [i for i, argument in enumerate(arguments) if argument.donated]
    if uses_refs(traced.jaxpr, leaves):
        function = with_refs(traced.jaxpr, jit(donate_argnums=[1 + i for i in donated], **options))
        return _Compiled(function, (), (), structure)
    lowered, weights = _lower(traced, donated)
    module = compile(from_lowered(lowered), bind=dict(enumerate(weights)), **options)
    inward = [
        (i, _inward(i, leaf, argument.dtype)) for i, (leaf, argument) in enumerate(zip(leaves, arguments, strict=True))
    ]
    outward = [(i, _outward(output)) for i, output in enumerate(outputs)]
    return _Compiled(
        module["main"].__call__,  # type: ignore[operator]
        [(i, convert) for i, convert in inward if convert],
        [(i, convert) for i, convert in outward if convert],
        structure,
    )


def _is_weight(constant: Any) -> bool:
    return not is_key(constant) and getattr(constant, "nbytes", 0) >= _BOUND_FROM


def _lower(traced: Any, donated: Sequence[int]) -> tuple[Any, list[Any]]:
    """The program, with the large arrays that it closes over as its first arguments; and those arrays."""
    closed = traced.jaxpr
    large = [i for i, c in enumerate(closed.consts) if _is_weight(c)]
    if not large:
        return traced.lower(lowering_platforms=("cpu",)), []

    def main(weights: list[Any], *args: Any) -> Any:
        given = dict(zip(large, weights, strict=True))
        return jax.core.eval_jaxpr(closed.jaxpr, [given.get(i, c) for i, c in enumerate(closed.consts)], *args)

    weights = [np.asarray(closed.consts[i], closed.jaxpr.constvars[i].aval.dtype) for i in large]
    stand_ins = [jax.ShapeDtypeStruct(aval.shape, aval.dtype, weak_type=aval.weak_type) for aval in closed.in_avals]
    again = jax.jit(main, keep_unused=True, donate_argnums=[1 + i for i in donated]).trace(weights, *stand_ins)
    return again.lower(lowering_platforms=("cpu",)), weights


def _inward(position: int, leaf: Any, dtype: Any) -> Convert | None:
    if is_key(leaf):
        return lambda key: np.asarray(jax.random.key_data(key))
    if dtype == jax.dtypes.float0:
        return lambda tangent: np.zeros(tangent.shape, bool)
    if not hasattr(leaf, "dtype"):
        return functools.partial(conform, buffer=abi.Buffer((), "", dtype.name), position=position)
    return None if type(leaf) is np.ndarray and leaf.dtype == dtype else functools.partial(np.asarray, dtype=dtype)


def _outward(output: Any) -> Convert | None:
    if is_key(output):
        generators = []
        jax.eval_shape(lambda key: generators.append(jax.random.key_impl(key)), output)
        return functools.partial(jax.random.wrap_key_data, impl=generators[0])
    return (lambda array: np.zeros(array.shape, output.dtype)) if output.dtype == jax.dtypes.float0 else None
