"""ONNX Runtime's attention ops. Inside, a tensor has the axes batch, head, position and feature."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable

import numpy as np

from stepwell.builders.arrays import Array, apply, concatenate, einsum, iota, stack, where, zeros
from stepwell.frontends.onnx.arrays import (
    cut,
    gather,
    gather_tuples,
    index_tuples,
    on_axis,
    pad,
    pick,
    positions,
    repeat,
    softmax,
    widened,
)
from stepwell.frontends.onnx.ops.fused import plus
from stepwell.frontends.onnx.ops.products import matmul
from stepwell.frontends.onnx.ops.quantized import matmul_integer
from stepwell.frontends.onnx.rules import MICROSOFT, Numbers, Refused, one_of, op, require
from stepwell.frontends.onnx.shapes import same
from stepwell.ir.types import i64
from stepwell.sizes import maximum

_LOWEST = float(np.finfo(np.float32).min)


def _split_heads(x: Array, heads: int) -> Array:
    batch, length, width = x.shape
    return x.reshape(batch, length, heads, width // heads).swap_axes(1, 2)


def _join_heads(x: Array) -> Array:
    batch, heads, length, width = x.shape
    return x.swap_axes(1, 2).reshape(batch, length, heads * width)


def _scores(q: Array, k: Array, scale: float) -> Array:
    return einsum("bhqd,bhkd->bhqk", widened(q), widened(k)) * (scale or 1 / math.sqrt(q.shape[-1]))


def _weigh(scores: Array, v: Array) -> Array:
    return _join_heads(einsum("bhqk,bhkd->bhqd", softmax(scores, [3]), widened(v))).astype(v.element)


def _visible(mask: Array, batch: int, length: int) -> Array:
    """Which keys a mask lets through. A vector has the end of each sequence, and then perhaps each start."""
    if mask.rank > 1:
        require(mask.rank <= 3, "a mask of rank 4 is not supported")
        return (mask > 0).reshape(mask.shape[0], 1, mask.shape[1] if mask.rank == 3 else 1, mask.shape[-1])
    require(mask.shape[0] == 2 * batch or same(mask.shape[0], batch), f"a mask of {mask.value.type} is not supported")
    keys = iota(mask.b, (batch, 1, 1, length), 3, mask.element)
    before_end = keys < on_axis(cut(mask, 0, 0, batch), 0, 4)
    return before_end if mask.shape[0] == batch else before_end & (keys >= on_axis(cut(mask, 0, batch, batch), 0, 4))


def _attend(
    q: Array, k: Array, v: Array, mask: Array | None, bias: Array | None, scale: float, causal: int, hidden: float
) -> Array:
    """`hidden` is added to the score of a key that the mask hides."""
    scores = plus(_scores(q, k, scale), None if bias is None else widened(bias))
    if mask is not None:
        scores += where(_visible(mask, q.shape[0], k.shape[2]), scores.like(0), hidden)
    if causal:
        ahead = positions(scores, 3) - positions(scores, 2)
        scores = where(ahead > k.shape[2] - q.shape[2], scores.like(_LOWEST), scores)
    return _weigh(scores, v)


def _packed_attention(
    projected: Array, widths: Numbers, heads: int, past: Array | None, attend: Callable[[Array, Array, Array], Array]
) -> list[Array | None]:
    widths = widths or [projected.shape[-1] // 3] * 3
    starts = itertools.accumulate(widths, initial=0)
    q, k, v = (_split_heads(cut(projected, 2, *part), heads) for part in zip(starts, widths, strict=False))
    if past is not None:
        k, v = (concatenate([pick(past, 0, i), new], 2) for i, new in enumerate((k, v)))
    return [attend(q, k, v), stack([k, v], 0) if k.shape == v.shape else None]


@op("Attention", domain=MICROSOFT)
def attention(
    x: Array,
    weights: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    past: Array | None = None,
    attention_bias: Array | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Numbers = (),
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
) -> list[Array | None]:
    one_of("do_rotary", do_rotary, 0)
    one_of("past_present_share_buffer", past_present_share_buffer, 0)

    def attend(q: Array, k: Array, v: Array) -> Array:
        return _attend(q, k, v, mask, attention_bias, scale, unidirectional, mask_filter_value)

    return _packed_attention(plus(matmul(x, weights), bias), qkv_hidden_sizes, num_heads, past, attend)


@op("QAttention", domain=MICROSOFT)
def quantized_attention(
    x: Array,
    weights: Array,
    bias: Array,
    x_scale: Array,
    w_scale: Array,
    mask: Array | None = None,
    x_zero: Array | None = None,
    w_zero: Array | None = None,
    past: Array | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
) -> list[Array | None]:
    def attend(q: Array, k: Array, v: Array) -> Array:
        return _attend(q, k, v, mask, None, scale, unidirectional, mask_filter_value)

    projected = matmul_integer(x, weights, x_zero, w_zero).astype(bias.element) * (x_scale * w_scale) + bias
    return _packed_attention(projected, (), num_heads, past, attend)


@op("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    q: Array,
    k: Array,
    v: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    attention_bias: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
) -> list[Array]:
    """Keys and values of rank 4 are already split into heads, and have their bias."""
    require(q.rank == 3 and k.rank == v.rank and k.rank in (3, 4), "packed queries or keys are not supported")
    width = q.shape[-1]

    def heads(x: Array, start: int) -> Array:
        if x.rank == 4:
            return x
        return _split_heads(x if bias is None else x + cut(bias, 0, start, x.shape[-1]), num_heads)

    q, k, v = heads(q, 0), heads(k, width), heads(v, 2 * width)
    require(not unidirectional or same(q.shape[2], k.shape[2]), "causal attention needs a key for each query")
    if past_key is not None and past_value is not None:
        k, v = concatenate([past_key, k], 2), concatenate([past_value, v], 2)
    return [_attend(q, k, v, mask, attention_bias, scale, unidirectional, mask_filter_value), k, v]


def _rotate(x: Array, places: Array, cosines: Array, sines: Array, interleaved: int, width: int) -> Array:
    """Rotate the first `width` features in pairs, by the angles of each token's place."""
    half, outer = width // 2, x.shape[:-1]
    cos, sin = (
        gather(cut(table, 1, 0, half), 0, places).reshape(places.shape[0], 1, places.shape[1], half)
        for table in (cosines, sines)
    )
    first, second = (cut(x, 3, i, half, 2) if interleaved else cut(x, 3, i * half, half) for i in (0, 1))
    pairs = stack([first * cos - second * sin, second * cos + first * sin], 4 if interleaved else 3)
    rotated = pairs.reshape(*outer, width)
    return rotated if width == x.shape[3] else concatenate([rotated, cut(x, 3, width, x.shape[3] - width)], 3)


@op("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding(
    x: Array,
    places: Array,
    cosines: Array,
    sines: Array,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
    is_packed_batching: int = 0,
) -> Array:
    one_of("scale", scale, 1.0)
    one_of("is_packed_batching", is_packed_batching, 0)
    heads = x if x.rank == 4 else _split_heads(x, num_heads or x.shape[-1] // (2 * cosines.shape[1]))
    if places.rank < 2:  # It is the place of the first token.
        places = iota(x.b, (1, heads.shape[2]), 1, places.element) + places.reshape()
    y = _rotate(heads, places, cosines, sines, interleaved, rotary_embedding_dim or heads.shape[3])
    return y if x.rank == 4 else _join_heads(y)


def _appended(past: Array | None, new: Array, starts: Array, capacity: int) -> Array:
    """A cache with each sequence's new tokens from its start on, and zeros after them."""
    batch, heads, length, width = new.shape
    old = zeros(new.b, (batch, heads, 0, width), new.element) if past is None else past
    old = pad(old, [(0, capacity - old.shape[2]), (0, 0)])
    rows, groups, places = (iota(new.b, old.shape[:3], axis, i64) for axis in range(3))
    offsets = places - on_axis(starts, 0, 3)
    fresh = new if length == 1 else gather_tuples(new, index_tuples([rows, groups, offsets]))
    offsets = offsets.reshape(*offsets.shape, 1)
    return where(offsets < 0, old, where(offsets < length, fresh, 0))


@op("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    q: Array,
    k: Array | None = None,
    v: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    last_places: Array | None = None,
    total_length: Numbers = (),
    cosines: Array | None = None,
    sines: Array | None = None,
    position_ids: None = None,
    attention_bias: None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
) -> list[Array]:
    require(smooth_softmax != 1, "smooth_softmax is not supported")
    if last_places is None:
        raise Refused("its lengths are missing")
    if k is None or v is None:
        packed = _split_heads(q, num_heads + 2 * kv_num_heads)
        q, k, v = (
            cut(packed, 1, *part)
            for part in ((0, num_heads), (num_heads, kv_num_heads), (num_heads + kv_num_heads, kv_num_heads))
        )
    else:
        q, k, v = _split_heads(q, num_heads), _split_heads(k, kv_num_heads), _split_heads(v, kv_num_heads)
    (batch, _, length, _), (total_size,) = q.shape, total_length
    ends = last_places.astype(i64).reshape(batch) + 1
    starts = where(ends.like(length).differs(total_size), ends - length, 0)
    places = iota(q.b, (batch, length), 1, i64) + on_axis(starts, 0, 2)
    if do_rotary:
        if cosines is None or sines is None:
            raise Refused("its tables of angles are missing")
        q, k = (_rotate(x, places, cosines, sines, rotary_interleaved, 2 * cosines.shape[1]) for x in (q, k))
    capacity = total_size if past_key is None else maximum(total_size, past_key.shape[2])
    keys, values = _appended(past_key, k, starts, capacity), _appended(past_value, v, starts, capacity)
    k, v = (repeat(cut(x, 2, 0, total_size), 1, num_heads // kv_num_heads) for x in (keys, values))
    scores = _scores(q, k, scale)
    if softcap:
        scores = apply("tanh", scores / softcap) * softcap
    behind = places.reshape(batch, 1, length, 1) - iota(q.b, [total_size], 0, i64)
    is_seen = (behind >= 0) & (iota(q.b, [total_size], 0, i64) < on_axis(ends, 0, 4))
    if local_window_size >= 0:
        is_seen &= behind < local_window_size
    return [_weigh(where(is_seen, scores, _LOWEST), v), keys, values]
