"""Lets builds hold one copy of each large weight between them, as those of one function for several shapes should.

Code reaches a large weight through a link (see abi.py), so it can lie in another build's memory.
"""

from __future__ import annotations

import dataclasses
import weakref
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwell import abi
from stepwell.runtime.memory import Block, Bytes, address_of, lay_out
from stepwell.sizes import round_up

_SAMPLES = 8
_LEAST_SHARE = 1 / 4
"""To borrow from a block keeps all of it alive, so at least this much of it must be of use."""


@dataclasses.dataclass(eq=False)
class _Weight:
    data: Bytes
    block: Bytes


@dataclasses.dataclass(frozen=True)
class Held(abi.Segment):
    """Weights that are ready to run. Their arrays are the head, and then the linked ones."""

    block: Bytes
    """What a call is given: the head, with its links pointing at the weights, and those that are not borrowed."""
    weights: tuple[_Weight, ...]


_in_use: weakref.WeakValueDictionary[tuple[int, bytes], _Weight] = weakref.WeakValueDictionary()


def _key(array: NDArray[Any]) -> tuple[int, bytes]:
    """Enough of an array's bytes to find a likely twin by, whatever its strides and type."""
    lines, count = array.nbytes // abi.ALIGNMENT, abi.ALIGNMENT // array.itemsize
    starts = (lines * sample // _SAMPLES * count for sample in range(_SAMPLES))
    return array.nbytes, b"".join(array.flat[start : start + count].tobytes() for start in starts)


def _twin(array: NDArray[Any]) -> _Weight | None:
    found, bits = _in_use.get(_key(array)), f"{'u' if array.itemsize <= 8 else 'V'}{array.itemsize}"
    return found if found and np.array_equal(found.data.view(bits).reshape(array.shape), array.view(bits)) else None


def held(artifact: abi.Artifact) -> abi.Artifact:
    """The artifact with its arrays in memory that no user holds. If it borrows, it keeps no part of its old memory."""
    artifact = dataclasses.replace(artifact, state=Block.holding(lay_out(artifact.state)))
    segment, links = artifact.weights, artifact.links
    if not links:
        return dataclasses.replace(artifact, weights=Block.of(segment))
    is_block, end = isinstance(segment, Block), links[0].offset
    arrays = dict(segment.arrays)
    if is_block:
        arrays = {0: arrays[0][:end], **{link.offset: arrays[0][link.offset :][: link.size] for link in links}}
    twins = {link: twin for link in links if (twin := _twin(arrays[link.offset]))}
    shares = Counter[int]()
    for link, twin in twins.items():
        shares[id(twin.block)] += link.size
    twins = {link: twin for link, twin in twins.items() if shares[id(twin.block)] >= _LEAST_SHARE * len(twin.block)}
    head = lay_out(abi.Segment(end, tuple(pair for pair in arrays.items() if pair[0] < end)))
    places = {}
    for link in (link for link in links if link not in twins):
        places[link], end = end, end + round_up(link.size, abi.ALIGNMENT)
    own = abi.Segment(end, ((0, head), *((place, arrays[link.offset]) for link, place in places.items())))
    block = Block.of(own if twins or not is_block else segment).data
    for link, place in places.items():
        twins[link] = _in_use[_key(block[place:][: link.size])] = _Weight(block[place:][: link.size], block)
    for link in links:
        block[link.slot :][:8].view(np.int64)[0] = address_of(twins[link].data) - address_of(block)
    parts = ((0, head), *((link.offset, twins[link].data) for link in links))
    return dataclasses.replace(artifact, weights=Held(segment.size, parts, block, tuple(twins.values())))
