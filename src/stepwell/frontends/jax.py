"""Reads JAX's `Lowered` and `Exported`."""

from __future__ import annotations

import importlib
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from stepwell.errors import ArgumentError, ParseError
from stepwell.frontends import bytecode
from stepwell.frontends.jax_callbacks import bind_callbacks
from stepwell.frontends.sources import Text, Unused

JIT_OPTIONS = frozenset({"cache", "cpu", "precision", "quantize_activations", "threads", "verify"})
"""The options of `stepwell.compile` that `stepwell.jit` and `stepwell.jax.enable` take."""
CLOSES_OVER_TRACER = (
    "the function closes over a value that JAX is tracing, under an enclosing jax.jit, grad, vmap or loop: "
    "apply that transformation inside the function that stepwell compiles"
)


def need(module: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise ArgumentError(f"{purpose} needs JAX: pip install '.[jax]' in stepwell's clone") from None


def from_lowered(lowered: Any) -> Text:
    """The text with its locations, which give the arguments' names and the lines of Python."""
    jax = need("jax", "reading a Lowered")
    leaves = jax.tree_util.tree_leaves(lowered.args_info)
    details = getattr(lowered._lowering, "compile_args", {})
    constants = tuple(
        np.asarray(jax.random.key_data(c) if is_key(c) else c) for c in getattr(lowered._lowering, "const_args", ())
    )
    if getattr(details.get("mut"), "in_mut", None):
        raise ArgumentError("the function closes over a jax.Ref: pass the ref to it, or use stepwell.jit")
    every = details.get("all_args_info")
    if len(getattr(every, "in_avals", ())) > len(constants) + len(leaves):  # JAX passes such values as arguments.
        raise ArgumentError(CLOSES_OVER_TRACER)
    kept = {i - len(constants) for i in details.get("kept_var_idx", range(len(constants) + len(leaves)))}
    names = getattr(getattr(every, "debug_info", None), "arg_names", None) or ()
    text, unused = lowered.as_text(debug_info=True), _unused(leaves, kept, names[len(constants) :])
    return Text("<jax>", text, unused, constants, callbacks=bind_callbacks(text, details.get("host_callbacks", ())))


def from_module(module: Any, name: str, callbacks: Sequence[Any], *, locations: bool) -> Text:
    """A module of jaxlib's MLIR bindings, as JAX hands it to XLA."""
    text = module.operation.get_asm(enable_debug_info=locations)
    return Text(f"<{name}>", text, callbacks=bind_callbacks(text, callbacks))


def is_key(value: Any) -> bool:
    """Whether it is a typed PRNG key, which programs hold as its integers."""
    dtypes = need("jax.dtypes", "this")
    return hasattr(value, "dtype") and bool(dtypes.issubdtype(value.dtype, dtypes.prng_key))


def from_exported(exported: Any, file: str | None = None) -> Text:
    """`file` names the file that it was read from."""
    name, data = file or "<jax>", exported.mlir_module_serialized
    platforms = exported.platforms
    if len(platforms) > 1 and "cpu" not in platforms:
        raise ArgumentError(f"{name} was exported for {', '.join(platforms)}: export it with 'cpu' among the platforms")
    return Text(
        name,
        bytecode.to_text_apart(data, file) if file else bytecode.to_text(data),
        _unused(exported.in_avals, exported.module_kept_var_idx, ()),
        (np.int32(platforms.index("cpu")),) if len(platforms) > 1 else (),
        _paths(exported.in_tree),
    )


def _paths(structure: Any) -> tuple[tuple[str, str], ...]:
    trees = need("jax.tree_util", "reading an Exported")
    try:
        args, kwargs = structure.unflatten(range(structure.num_leaves))
    except Exception:  # A class of the user's may refuse numbers as its leaves.
        return ()
    roots = {f"args[{i}]": tree for i, tree in enumerate(args)} | dict(sorted(kwargs.items()))
    return tuple((root, trees.keystr(path)) for root in roots for path, _ in trees.tree_leaves_with_path(roots[root]))


def _unused(values: Sequence[Any], kept: Collection[int], names: Sequence[str]) -> tuple[Unused, ...]:
    jax = need("jax", "reading its programs")
    found = []
    for position, value in enumerate(values):
        if position not in kept:
            if is_key(value):
                value = jax.eval_shape(jax.random.key_data, jax.ShapeDtypeStruct(value.shape, value.dtype))
            shape = tuple(size if isinstance(size, int) else -1 for size in value.shape)
            found.append(
                Unused(
                    position,
                    shape,
                    "bool" if value.dtype == jax.dtypes.float0 else value.dtype.name,
                    names[position] if names else None,
                )
            )
    return tuple(found)


def from_serialized(data: bytes, name: str) -> Text:
    """What `Exported.serialize` wrote."""
    export = need("jax.export", f"{name} is not text, and reading it")
    try:
        exported = export.deserialize(bytearray(data))
    except Exception as error:  # It has no error type of its own.
        raise ParseError(f"{name} is not MLIR, and JAX cannot read it as an Exported: {error}") from None
    return from_exported(exported, name)
