"""Writes out the type that each op of an ATen graph computes in, which PyTorch leaves implicit.

Left to itself, torch-mlir reads an unsigned byte as signed, crashes on some arithmetic of bytes, sums bf16 in bf16, and
rounds a number to the type of the tensor that it scales.

    image / 255 : uint8    ->    image.float() / 255
    x.sum() : bf16         ->    x.float().sum().bfloat16()
"""

from __future__ import annotations

import math
import operator
from typing import Any

import torch
from torch._guards import detect_fake_mode
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes
from torch.fx import Graph, Node
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

from stepwell.errors import CompileError
from stepwell.frontends.torch.nodes import infer, insert, is_tensor, value

aten = torch.ops.aten

_BYTES = dict.fromkeys((torch.uint8, torch.int8), torch.int32)
_WIDER = _BYTES | dict.fromkeys((torch.float16, torch.bfloat16), torch.float32)
_ACCUMULATING = (
    *(aten.arange, aten.cumsum, aten.cumprod),
    *(aten.avg_pool2d, aten.avg_pool3d, aten._adaptive_avg_pool2d, aten._adaptive_avg_pool3d),
)
_WRONG_ON_BYTES = (aten.sort, aten.topk, aten.mm, aten.bmm, aten.scatter_reduce, aten.constant_pad_nd)
_FILLS = (aten.full_like.default, aten.scalar_tensor.default)
_FOLDED = (aten.add, aten.sub, aten.rsub, aten.mul, aten.div, aten.eq, aten.ne, aten.lt, aten.le, aten.gt, aten.ge)
"""When torch-mlir folds one of these on a constant of floats, it reads an integer operand as unsigned."""
_CONDITIONS = {aten.where: 0, aten.masked_fill: 1}
"""The position of an operand that is not promoted with the others."""
_CONVERT = torch.ops.prims.convert_element_type.default


def _converted(item: Any, dtype: torch.dtype, before: Node) -> Any:
    if not is_tensor(item) or value(item).dtype == dtype:
        return item
    node = insert(before, _CONVERT, item, dtype)
    _convert_through_integer(node)
    return node


def _unfoldable(item: Node, before: Node) -> Node:
    """The same integers, plus a zero that torch-mlir does not take for a constant."""
    zero = insert(before, aten.view.default, insert(before, aten.arange.start_step, 0, 1), [])
    return insert(before, aten.add.Tensor, item, _converted(zero, value(item).dtype, before))


def _convert_through_integer(node: Node) -> None:
    """torch-mlir makes no float into a byte above 127, and makes True the complex number -1.

    It also folds a constant of unsigned bytes into one of the wrong type.
    """
    source, dtype = node.args[0], value(node).dtype
    old = value(source).dtype
    if dtype == torch.uint8 and isinstance(source, Node) and source.target in _FILLS:
        node.args = _unfoldable(_converted(source, torch.int64, node), node), dtype
    elif (old.is_floating_point and dtype == torch.uint8) or (old in (torch.bool, torch.uint8) and dtype.is_complex):
        node.args = _converted(source, torch.int32, node), dtype


def _change_operands(node: Node, args: list[Any], **kwargs: Any) -> None:
    """Its results are converted to the types that they had."""
    if all(map(operator.is_, args, node.args)) and not kwargs:
        return
    results = [node] if is_tensor(node) else [user for user in node.users if user.target is operator.getitem]
    dtypes = [value(result).dtype for result in results]
    node.args, node.kwargs = tuple(args), {**node.kwargs, **kwargs}
    for each in dict.fromkeys((node, *results)):
        infer(each)
    for result, dtype in zip(results, dtypes, strict=True):
        users, restored = list(result.users), _converted(result, dtype, result.next)
        for user in users if restored is not result else ():
            user.replace_input_with(result, restored)


def _is_short(number: Any) -> bool:
    """Whether f16 and bf16 both hold an operand exactly."""
    if not isinstance(number, int | float):
        return False
    fraction, exponent = math.frexp(number)
    return fraction * 256 % 1 == 0 and abs(exponent) < 14


def _pointwise(node: Node) -> None:
    operands = [x for x in value(node.args) if isinstance(x, torch.Tensor | int | float | complex)]
    result, args = value(node).dtype, list(node.args)
    condition = _CONDITIONS.get(node.target.overloadpacket)

    def convert_all(dtype: torch.dtype) -> list[Any]:
        return [x if position == condition else _converted(x, dtype, node) for position, x in enumerate(args)]

    common = elementwise_dtypes(*operands, type_promotion_kind=ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT)[1]
    if result.is_floating_point and not common.is_complex:
        common = result
    if common in (*_BYTES, torch.int16, torch.int32):  # A number wraps around to the type.
        least, count = torch.iinfo(common).min, 256**common.itemsize
        args = [(x - least) % count + least if type(x) is int else x for x in convert_all(common)]
    if common.is_floating_point and node.target.overloadpacket in _FOLDED:
        args = [float(x) if type(x) is int else x for x in args]
        node.kwargs = {name: float(x) if type(x) is int else x for name, x in node.kwargs.items()}
    is_exact = all(x.dtype in (common, torch.bool) if isinstance(x, torch.Tensor) else _is_short(x) for x in operands)
    if common in _BYTES or (result == common and not is_exact):
        common = _WIDER.get(common, common)
    args = convert_all(common)
    is_division = node.target.overloadpacket in (aten.div, aten.remainder)
    if is_division and common in (torch.int16, torch.int32, torch.int64) and is_tensor(args[0]):
        args[0] = _unfoldable(args[0], node)  # torch-mlir folds a division of negative constants wrongly.
    _change_operands(node, args)


def _widen(node: Node, wider: dict[torch.dtype, torch.dtype]) -> None:
    args, asked = list(node.args), node.kwargs.get("dtype")
    if asked is not None:
        args[0] = _converted(args[0], asked, node)
    args = [_converted(x, wider.get(value(x).dtype, value(x).dtype), node) if is_tensor(x) else x for x in args]
    _change_operands(node, args, **({"dtype": wider[asked]} if asked in wider else {}))


def _join(node: Node) -> None:
    """The sources of a concatenation or a copy take the type of its result."""
    dtype = value(node).dtype
    node.args = map_arg(node.args, lambda item: _converted(item, dtype, node))


def _is_empty(node: Node) -> bool:
    """Whether an ATen op makes a dense tensor that has no elements."""
    maker = node.args[0] if node.target is operator.getitem else node
    if not is_tensor(node) or getattr(maker.target, "namespace", None) not in ("aten", "prims") or maker.is_impure():
        return False
    empty = value(node)
    is_dense = empty.layout == torch.strided and empty.device.type == "cpu" and not empty.is_quantized
    return is_dense and all(type(size) is int for size in empty.shape) and not empty.numel()


def make_empties_afresh(graph: Graph) -> None:
    """They need no op to compute them, and torch-mlir divides by zero when it reshapes one."""
    for node in list(filter(_is_empty, graph.nodes)):
        empty = value(node)
        node.target, node.args, node.kwargs = aten.empty.memory_format, (list(empty.shape),), {"dtype": empty.dtype}
    graph.eliminate_dead_code()


def _assert_on_number(node: Node) -> None:
    """torch-mlir drops an assertion on a tensor, but keeps one on a number."""
    condition, message = node.args
    scalar = insert(node, aten.view.default, _converted(condition, torch.bool, node), [])
    with node.graph.inserting_before(node):
        number = node.graph.call_function(aten.Int.Tensor, (_converted(scalar, torch.int64, node),))
        holds = node.graph.call_function(aten.Bool.int, (number,))
    number.meta["val"], holds.meta["val"] = 1, True  # Only their types are read.
    node.target, node.args = aten._assert_scalar.default, (holds, message)


def make_explicit(graph: Graph) -> None:
    values = tree_leaves([value(node) for node in graph.nodes])
    if any(torch.is_tensor(each) and each.dtype == torch.complex32 for each in values):
        raise CompileError("torch-mlir cannot convert torch.complex32: use torch.complex64")
    make_empties_afresh(graph)
    with detect_fake_mode(values) or torch.no_grad():
        for node in [node for node in graph.nodes if isinstance(node.target, torch._ops.OpOverload)]:
            tags, packet = node.target.tags, node.target.overloadpacket
            if node.target is aten._assert_async.msg:
                _assert_on_number(node)
            elif node.target is _CONVERT:
                _convert_through_integer(node)
            elif node.target in _FILLS and value(node).dtype == torch.uint8:
                _change_operands(node, list(node.args), dtype=torch.int64)
            elif packet in (aten.cat, aten.copy):
                _join(node)
            elif torch.Tag.pointwise in tags and is_tensor(node) and packet is not aten.clone:
                _pointwise(node)
            elif torch.Tag.reduction in tags or packet in _ACCUMULATING:
                _widen(node, _WIDER)
            elif packet in _WRONG_ON_BYTES:
                _widen(node, _BYTES)
    graph.eliminate_dead_code()
