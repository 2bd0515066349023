"""The ops that `torch.nn`'s layers call in one piece: dropout, fused attention, embedding bags and distances."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch.nn import functional

from stepwell.frontends.torch.nodes import inverse, memory_order

aten = torch.ops.aten

_SUM, _MEAN, _MAX = range(3)
_PADDING_MASK = 1


def _dropout(x: torch.Tensor, chance: float, is_training: bool | None) -> tuple[torch.Tensor, torch.Tensor]:
    """It makes the draw that eager mode makes, which is in the order of the memory."""
    if is_training is False or chance in (0, 1):
        keeps = is_training is False or chance == 0
        return x.clone() if keeps else x * 0, torch.full_like(x, keeps, dtype=torch.bool)
    order = memory_order(x)
    mask = aten.bernoulli.p(torch.empty_like(x.permute(order), dtype=torch.bool), 1 - chance).permute(inverse(order))
    return x * (mask.to(x.dtype) / (1 - chance)), mask


def _attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    width: int,
    heads: int,
    in_weight: torch.Tensor,
    in_bias: torch.Tensor,
    out_weight: torch.Tensor,
    out_bias: torch.Tensor,
    mask: torch.Tensor | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> Any:
    """As in eager mode, a mask of any type hides the places at which it is not zero."""
    q, k, v = (
        functional.linear(x, weight, bias).unflatten(-1, (heads, width // heads)).transpose(1, 2)
        for x, weight, bias in zip((query, key, value), in_weight.chunk(3), in_bias.chunk(3), strict=True)
    )
    scores = q @ k.mT * (width // heads) ** -0.5
    if mask is not None:
        hidden = mask[:, None, None] if mask.dim() == 2 and mask_type == _PADDING_MASK else mask
        scores = scores.masked_fill(hidden != 0, -math.inf)
    weights = scores.softmax(-1)
    y = functional.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    return y, (weights.mean(1) if average_attn_weights else weights) if need_weights else query.new_empty(0)


def _encoder_layer(
    x: torch.Tensor,
    width: int,
    heads: int,
    in_weight: torch.Tensor,
    in_bias: torch.Tensor,
    out_weight: torch.Tensor,
    out_bias: torch.Tensor,
    uses_gelu: bool,
    is_norm_first: bool,
    epsilon: float,
    *rest: Any,
) -> torch.Tensor:
    """`rest` has the weight and the bias of each norm and of each linear layer, and perhaps a mask and its type."""
    norms, first, second, (mask, mask_type) = (rest[:2], rest[2:4]), rest[4:6], rest[6:8], (*rest[8:], None, None)[:2]

    def attend(y: torch.Tensor) -> Any:
        weights = in_weight, in_bias, out_weight, out_bias
        return _attention(y, y, y, width, heads, *weights, mask, False, False, mask_type)[0]

    def feed_forward(y: torch.Tensor) -> Any:
        activation = functional.gelu if uses_gelu else functional.relu
        return functional.linear(activation(functional.linear(y, *first)), *second)

    for block, (weight, bias) in zip((attend, feed_forward), norms, strict=True):
        if is_norm_first:
            x = x + block(functional.layer_norm(x, [width], weight, bias, epsilon))
        else:
            x = functional.layer_norm(x + block(x), [width], weight, bias, epsilon)
    return x


def _bags(indices: torch.Tensor, offsets: torch.Tensor, count: int, padding: int) -> tuple[torch.Tensor, ...]:
    """For each index its bag and whether it counts, and for each bag how many count."""
    bags = torch.searchsorted(offsets.long(), torch.arange(indices.shape[0]), right=True) - 1
    counts = (indices != padding) & (bags < count) if padding >= 0 else bags < count
    bags = bags.clamp(0, count - 1)
    return bags, counts, bags.new_zeros(count).scatter_add(0, bags, counts.long())


def _embedding_bag(
    table: torch.Tensor,
    indices: torch.Tensor,
    offsets: torch.Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = _SUM,
    sparse: bool = False,
    per_sample_weights: torch.Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> Any:
    """The other results are for the backward pass: the bags, their sizes, and the rows that have the maxima."""
    count = offsets.shape[0] - include_last_offset
    if not isinstance(count, int) or not count or indices.dim() != 1:
        return NotImplemented
    bags, counts, sizes = _bags(indices, offsets, count, padding_idx)
    rows = functional.embedding(indices, table).to(torch.promote_types(table.dtype, torch.float32))
    rows = rows if per_sample_weights is None else rows * per_sample_weights[:, None]
    places, y, best = bags[:, None].expand_as(rows), rows.new_zeros(count, table.shape[1]), sizes.clone()
    if mode == _MAX:
        y = (y - math.inf).scatter_reduce(0, places, rows.where(counts[:, None], -math.inf), "amax")
        last = indices.shape[0] - 1
        first = torch.arange(last + 1)[:, None].where((rows == y.gather(0, places)) & counts[:, None], last)
        first = torch.full_like(y, last, dtype=torch.int64).scatter_reduce(0, places, first, "amin")
        best = indices[first].where(sizes[:, None] > 0, 0) if last >= 0 else torch.zeros_like(first)
        y = y.where(sizes[:, None] > 0, 0)
    else:
        y = y.scatter_add(0, places, rows.where(counts[:, None], 0))
        y = y / sizes.clamp(min=1)[:, None] if mode == _MEAN else y
    return y.to(table.dtype), *(each.to(indices.dtype) for each in (bags, sizes, best))


def _embedding_bag_backward(
    gradient: torch.Tensor,
    indices: torch.Tensor,
    offsets: torch.Tensor,
    bags: torch.Tensor,
    sizes: torch.Tensor,
    best: torch.Tensor,
    row_count: int,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    per_sample_weights: torch.Tensor | None,
    padding_idx: int = -1,
) -> Any:
    if sparse or scale_grad_by_freq or not isinstance(gradient.shape[0], int) or not gradient.shape[0]:
        return NotImplemented
    bags, counts, sizes = _bags(indices, offsets, gradient.shape[0], padding_idx)
    table = gradient.new_zeros(row_count, gradient.shape[1])
    if mode == _MAX:
        return table.scatter_add(0, best.long(), gradient.where(sizes[:, None] > 0, 0))
    rows = (gradient / sizes.clamp(min=1)[:, None] if mode == _MEAN else gradient)[bags]
    rows = rows if per_sample_weights is None else rows * per_sample_weights[:, None]
    return table.scatter_add(0, indices.long()[:, None].expand_as(rows), rows.where(counts[:, None], 0))


def _norm(differences: torch.Tensor, p: float) -> torch.Tensor:
    sizes = differences.abs()
    if p == 0:
        return sizes.ceil().clamp(max=1).sum(-1)
    if p == math.inf:
        return sizes.amax(-1) if sizes.shape[-1] else sizes.sum(-1)
    return sizes.sum(-1) if p == 1 else (sizes * sizes).sum(-1).sqrt() if p == 2 else (sizes**p).sum(-1) ** (1 / p)


def _distances(x: torch.Tensor, y: torch.Tensor, p: float, compute_mode: int | None) -> torch.Tensor:
    return _norm(x[..., :, None, :] - y[..., None, :, :], p)


def _distances_backward(
    gradient: torch.Tensor, x: torch.Tensor, y: torch.Tensor, p: float, distances: torch.Tensor
) -> torch.Tensor:
    differences, distances = x[..., :, None, :] - y[..., None, :, :], distances[..., None]
    slopes = differences.abs() == distances if p == math.inf else (differences.abs() / distances) ** (p - 1) * (p != 0)
    return (gradient[..., None] * (differences.sign() * slopes).where(differences != 0, 0)).sum(-2)


def table() -> dict[Any, Any]:
    return {
        aten.native_dropout.default: _dropout,
        aten._native_multi_head_attention.default: _attention,
        aten._transformer_encoder_layer_fwd.default: _encoder_layer,
        **dict.fromkeys((aten._embedding_bag.default, aten._embedding_bag_forward_only.default), _embedding_bag),
        aten._embedding_bag_backward.default: _embedding_bag_backward,
        aten._cdist_forward.default: _distances,
        aten._cdist_backward.default: _distances_backward,
    }
