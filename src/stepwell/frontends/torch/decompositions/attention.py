"""Scaled dot-product attention as two products and a softmax, which stepwell fuses again."""

from __future__ import annotations

import math
from typing import Any

import torch

from stepwell.frontends.torch.decompositions.corrections import widened
from stepwell.frontends.torch.nodes import inverse, memory_order

aten = torch.ops.aten


def _softmax(scores: torch.Tensor, axis: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The weights, which are zeros for a row that is wholly masked, and the logarithm of what they were divided by."""
    largest = scores.amax(axis, keepdim=True)
    is_masked = largest == -math.inf
    largest = largest.masked_fill(is_masked, 0)
    powers = torch.exp(scores - largest)
    total = powers.sum(axis, keepdim=True).masked_fill(is_masked, 1)
    return powers / total, largest + total.log()


def _safe_softmax(x: torch.Tensor, axis: int, dtype: torch.dtype | None = None) -> torch.Tensor:
    return _softmax(widened(x if dtype is None else x.to(dtype)), axis)[0].to(dtype or x.dtype)


def _for_each_head(x: torch.Tensor, heads: int) -> torch.Tensor:
    """Each head of the keys and values may serve a group of the queries' heads."""
    return x if x.shape[1] == heads else x[:, :, None].expand(-1, -1, heads // x.shape[1], -1, -1).flatten(1, 2)


def _product(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """`x @ y`, in fewer ops to trace."""
    return torch.bmm(x.flatten(0, 1), y.flatten(0, 1)).view(*x.shape[:-1], y.shape[-1])


def _scores(q: torch.Tensor, k: torch.Tensor, is_causal: bool, mask: torch.Tensor | None, scale: float) -> Any:
    scores = _product(q, k.mT) * scale
    if is_causal:
        scores = scores.masked_fill(torch.arange(k.shape[2]) > torch.arange(q.shape[2])[:, None], -math.inf)
    return scores if mask is None else scores + mask


def _is_one(size: Any) -> bool:
    return type(size) is int and size == 1


def _attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    dropout: float = 0,
    is_causal: bool = False,
    *,
    attn_mask: torch.Tensor | None = None,
    scale: float | None = None,
) -> Any:
    """In decoding, the one query of each head in a group are rows of one product, which reads the keys once."""
    if dropout:
        return NotImplemented
    q, k, v = map(widened, (query, key, value))
    is_shared = attn_mask is None or attn_mask.dim() < 3 or _is_one(attn_mask.shape[-3])
    if _is_one(q.shape[2]) and is_shared and not is_causal:
        q = q.reshape(*k.shape[:2], q.shape[1] // k.shape[1], q.shape[3])
    k, v = (_for_each_head(x, q.shape[1]) for x in (k, v))
    weights, logsumexp = _softmax(_scores(q, k, is_causal, attn_mask, _scale(q, scale)), -1)
    y, order = _product(weights, v).view(*query.shape[:3], v.shape[3]).to(query.dtype), memory_order(query)
    logsumexp = logsumexp.view(query.shape[:3]).mT.contiguous().mT
    return y.permute(order).contiguous().permute(inverse(order)), logsumexp


def _scale(query: torch.Tensor, given: float | None) -> Any:
    return query.shape[-1] ** -0.5 if given is None else given


def _attention_backward(
    gradient: torch.Tensor,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    output: torch.Tensor,
    logsumexp: torch.Tensor,
    dropout: float,
    is_causal: bool,
    *,
    attn_mask: torch.Tensor | None = None,
    scale: float | None = None,
) -> tuple[torch.Tensor, ...]:
    """The weights are computed again."""
    q, g, scale = widened(query), widened(gradient), _scale(query, scale)
    k, v = (_for_each_head(widened(x), q.shape[1]) for x in (key, value))
    weights = _softmax(_scores(q, k, is_causal, attn_mask, scale), -1)[0]
    of_weights = g @ v.mT
    of_scores = weights * (of_weights - (weights * of_weights).sum(-1, keepdim=True)) * scale
    shared = [x.unflatten(1, (key.shape[1], -1)).sum(2) for x in (of_scores.mT @ q, weights.mT @ g)]
    return tuple(x.to(query.dtype).transpose(1, 2).contiguous().transpose(1, 2) for x in (of_scores @ k, *shared))


def table() -> dict[Any, Any]:
    return {
        aten._safe_softmax.default: _safe_softmax,
        aten._scaled_dot_product_flash_attention_for_cpu.default: _attention,
        aten._scaled_dot_product_flash_attention_for_cpu_backward.default: _attention_backward,
    }
