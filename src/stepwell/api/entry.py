"""`compile`, `load` and `interpret`."""

from __future__ import annotations

from typing import Any

import numpy as np

from stepwell import files
from stepwell.api.compiling import compiling
from stepwell.api.module import Module, choose_function
from stepwell.api.recipe import Recipe
from stepwell.errors import ArgumentError, RunError
from stepwell.frontends.sources import Text
from stepwell.runtime import arrays, callbacks, externs, swm
from stepwell.runtime.loader import check_runnable
from stepwell.runtime.threads import thread_count

_MAX_VSCALE = 1024


def compile(
    source: Any,
    *,
    bind: Any = None,
    target: str | None = None,
    cpu: str | None = None,
    threads: int | None = None,
    quantize_activations: str | None = None,
    verify: bool = False,
    cache: bool = True,
    shapes: Any = None,
    precision: str = "highest",
) -> Module:
    """Compile a StableHLO, Linalg or ONNX program.

    source: MLIR text, a Path, StableHLO bytecode, an onnx.ModelProto, JAX's Lowered or Exported, or an ExportedProgram.
    bind: `{position or name: array}`, or the path of a checkpoint, or a list of paths. These leave the signature.
    target, cpu: a triple and a CPU to compile for, instead of this machine.
    threads: how many threads a call may use. By default, one for each CPU that the process may use.
    quantize_activations: "i8" or "i16" lets a product with narrow integer weights round its other operand to that.
    verify: hold the results of every call against the reference interpreter.
    cache: whether to look in the disk cache, and to keep the result there.
    shapes: for a program with dynamic shapes, some that also get code of their own. Each has a shape for each argument.
    precision: for f32 products. "high" allows Winograd's convolution, and "medium" also operands rounded to bf16.
    """
    threads = thread_count(threads)
    for name, value in (("verify", verify), ("cache", cache)):
        if not isinstance(value, int | np.bool_ | None):
            raise ArgumentError(f"{name} must be True or False, found {value!r}")
    recipe = Recipe.of(source, bind, target, cpu, quantize_activations, bool(cache), shapes, precision)
    return Module.compiled(recipe, threads, verify=verify)


def load(path: files.AnyPath, *, threads: int | None = None) -> Module:
    """Open a module that `Module.save` or `stepwell compile` wrote. It is native code: trust it as you do a program."""
    threads = thread_count(threads)
    artifact = swm.read(path)
    check_runnable(artifact.target)
    return Module(artifact, threads)


def interpret(source: Any, *values: Any, function: str | None = None, vscale: int = 1) -> Any:
    """Run a program on the NumPy reference interpreter.

    function: a public function. By default `main`, or the only one.
    vscale: how many times its written size a scalable dimension of a vector is.
    """
    from stepwell import reference
    from stepwell.api import prepare

    if type(vscale) is not int or not 1 <= vscale <= _MAX_VSCALE:
        raise ArgumentError(f"vscale must be a whole number from 1 to {_MAX_VSCALE}, found {vscale!r}")
    recipe = Recipe.of(source)
    with compiling():
        module = prepare.parse(recipe.source)
        functions = prepare.public_functions(module)
        name = choose_function(functions, function)
        buffers = prepare.signature(functions[name], vscale)
    held = tuple(recipe.weights().values())  # A torch.export program's own tensors are its last arguments.
    arrays.check_count(name, buffers[: len(buffers) - len(held)], values)
    given = arrays.conform_all(name, buffers, values + held)
    if not isinstance(recipe.source, Text):
        with compiling():
            prepare.define(recipe.source, functions[name], {}, tuple(array.shape for array in given))
    own = recipe.source.callbacks
    try:
        results = reference.run(module, given, name, vscale, externs=lambda symbol: externs.resolve(symbol, own)[0])
    except RunError as error:
        raise callbacks.take_error() or error from None
    return results[0] if len(results) == 1 else tuple(results)
