"""The back end of `torch.compile(model, backend="stepwell")`.

PyTorch traces the Python code's graph once, with stepwell's decompositions, into functional ATen graphs: one for
inference, or a forward and a backward one. `graphs` compiles and runs each.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch._inductor.config
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.exc import TorchDynamoException
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import TracingContext

from stepwell.api.torch.fallback import Fallback, reason_of
from stepwell.api.torch.graphs import Graph, Settings
from stepwell.errors import ArgumentError
from stepwell.frontends.torch import decompositions
from stepwell.runtime import openmp

_OPTIONS = ("threads", "cpu", "precision", "quantize_activations", "verify", "cache", "bind", "freezing", "strict")


def _state() -> Sequence[int]:
    """The positions of the parameters and buffers among the inputs of the graph that PyTorch has just traced."""
    context = TracingContext.try_get()
    return list(context.fw_metadata.static_input_indices) if context and context.fw_metadata else []


def backend(
    graph: torch.fx.GraphModule, inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None, **others: Any
) -> Callable[..., Any]:
    """`options` are those of `stepwell.compile`, but for the three below. Without `threads`, PyTorch's are used.

    bind: whether to bind the parameters for inference.
    freezing: whether to trust that bound parameters get no write that PyTorch does not count.
    strict: whether an op that cannot be compiled is an error. Otherwise it runs in eager PyTorch, with a warning.
    """
    for name in {*(options or ()), *others} - set(_OPTIONS):
        raise ArgumentError(f"the stepwell back end has no option '{name}': it has {', '.join(_OPTIONS)}")
    options = {"precision": torch.get_float32_matmul_precision(), **(options or {})}
    if options.get("threads") is None:
        options["threads"] = openmp.borrow(torch._C.__file__)
    binds = options.pop("bind", True)
    fallback = Fallback(options.pop("strict", False))
    settings = Settings(fallback, options.pop("freezing", torch._inductor.config.freezing), options)
    decompositions.replace_functions(graph)
    trace = aot_autograd(
        inference_compiler=lambda module, _: Graph(module, _state() if binds else (), settings, is_saving=False),
        fw_compiler=lambda module, _: Graph(module, (), settings, is_saving=True),
        bw_compiler=lambda module, _: Graph(module, (), settings, is_saving=False),
        decompositions=decompositions.for_compile(),
        partition_fn=min_cut_rematerialization_partition,
    )
    try:
        compiled: Callable[..., Any] = trace(graph, inputs)
    except TorchDynamoException:  # Dynamo answers these itself, by tracing again or by breaking the graph.
        raise
    except Exception as error:
        fallback.allow({"the whole graph": f"PyTorch cannot trace it to ATen ops: {reason_of(error)}"})
        fallback.warn()
        compiled = graph.forward
    return compiled
