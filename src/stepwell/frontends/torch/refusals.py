"""Which nodes cannot be compiled, as far as that can be told without trying."""

from __future__ import annotations

import operator

import torch
from torch.fx import Node

from stepwell.frontends.torch import convert, nodes

_DTYPES = {
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.uint32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64, torch.complex128),
    *(torch.float8_e5m2, torch.float8_e4m3fn, torch.float8_e5m2fnuz, torch.float8_e4m3fnuz, torch.float8_e8m0fnu),
}


def name(node: Node) -> str:
    """What a message calls the node's op."""
    target = node.args[1] if node.target is torch.ops.higher_order.with_effects else node.target
    return str(target) if isinstance(target, torch._ops.OperatorBase) else getattr(target, "__name__", str(target))


def reason(node: Node) -> str | None:
    if node.op != "call_function" or node.target is operator.getitem:
        return None
    for tensor in nodes.tensors([node, *node.all_input_nodes]):
        if tensor.device.type != "cpu":
            return f"a tensor is on the device '{tensor.device}'"
        if tensor.layout != torch.strided or tensor.dtype not in _DTYPES:
            return f"a tensor has {tensor.dtype if tensor.layout == torch.strided else tensor.layout}"
        if any(nodes.hint(size) is None for size in tensor.shape):
            return "a size depends on a tensor's values"
    if nodes.is_random(node):
        return "its random numbers depend on a tensor's values"
    # An op with symbolic sizes may be decomposed or built once they are known.
    is_aten = getattr(node.target, "namespace", None) in ("aten", "prims")
    may_be_later = is_aten and not nodes.is_static([node, *node.all_input_nodes])
    return None if may_be_later or convert.is_known(node) else "there is no conversion for it"
