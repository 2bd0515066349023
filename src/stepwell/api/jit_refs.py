"""Makes a traced function that uses JAX's refs pure: their values go in, and their new values come out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from stepwell.errors import ArgumentError
from stepwell.frontends.jax import need

jax = need("jax", "stepwell.jit")


def uses_refs(closed: Any, leaves: Sequence[Any]) -> bool:
    """Whether a closed jaxpr takes a ref or closes over one."""
    return bool(_refs([*closed.consts, *leaves]))


def with_refs(closed: Any, jit: Callable[..., Any]) -> Callable[..., tuple[Any, ...]]:
    """A function of the jaxpr's arguments that updates the refs.

    `jit` compiles the pure function, whose first argument holds the values of the refs that are closed over.
    """
    held = _refs(closed.consts)
    is_ref = [isinstance(aval, jax.ref.AbstractRef) for aval in closed.in_avals]

    @jit
    def pure(held_values: list[Any], *values: Any) -> tuple[list[Any], list[Any]]:
        own = [jax.new_ref(value) for value in held_values]
        stand_ins = iter(own)
        constants = [next(stand_ins) if isinstance(c, jax.Ref) else c for c in closed.consts]
        arguments = [jax.new_ref(x) if ref else x for x, ref in zip(values, is_ref, strict=True)]
        results = jax.core.eval_jaxpr(closed.jaxpr, constants, *arguments)
        return results, [x[...] for x in (*own, *(x for x, ref in zip(arguments, is_ref, strict=True) if ref))]

    def call(*leaves: Any) -> tuple[Any, ...]:
        refs = [*held, *_refs(leaves)]
        if len(set(map(id, refs))) < len(refs):
            raise ArgumentError("a jax.Ref is passed twice, or is both passed and closed over")
        values = (x[...] if isinstance(x, jax.Ref) else x for x in leaves)
        results, finals = pure([ref[...] for ref in held], *values)
        for ref, value in zip(refs, finals, strict=True):
            ref[...] = value
        return tuple(results)

    return call


def _refs(values: Sequence[Any]) -> list[Any]:
    return [value for value in values if isinstance(value, jax.Ref)]
