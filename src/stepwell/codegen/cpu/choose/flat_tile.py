"""The tile of a depthwise convolution whose channels cannot fill a vector: its lanes run over width and channels.

    out[w, c] += in[w + k, c] * filter[k, c]

For 3 channels of i8, a vector holds 32 values of w. Each tap is one load of 96 bytes, times the filter repeated.
"""

from __future__ import annotations

import math

from stepwell.codegen.cpu.choose.costs import Tile
from stepwell.codegen.cpu.sweeps.lanes import is_vectorizable
from stepwell.ir import Declined
from stepwell.nests.sweep import Sweep
from stepwell.sizes import ceil_div
from stepwell.target import Target

_LEAST_REGISTERS = 3
"""Of accumulators in a tile, so that one's latency hides behind the others."""
_MOST_UNROLLED_TAPS = 32
"""The repeated filter of an unrolled tap is made once, outside the loop over the width."""


def flat_tile(sweep: Sweep, target: Target) -> Tile | Declined | None:
    """None if the sweep is nothing like a depthwise convolution."""
    main, written = sweep.main, sweep.main.outputs[0].access
    if not main.is_contraction or 1 not in written.strides or any(nest.has_jumps for nest in sweep.nests):
        return None
    channel = written.strides.index(1)
    channels = main.sizes[channel]
    if channels not in written.strides or not all(access.depends_on(channel) for access in main.reads):
        return None
    width, item_bytes = written.strides.index(channels), main.outputs[0].value.type.item_bytes
    if channels * item_bytes >= target.vector_bytes:
        return Declined(f"its {channels} channels fill a vector")
    if any(x.depends_on(width) and (x.strides[width], x.strides[channel]) != (channels, 1) for x in main.reads):
        return Declined("an input's width and channels are not contiguous: it is strided, or stored in another order")
    if not all(map(is_vectorizable, sweep.nests)):
        return Declined("its body cannot be vectorised")
    lanes = target.vector_bytes // item_bytes
    period = lanes // math.gcd(lanes, channels)
    count = min(main.sizes[width], period * ceil_div(_LEAST_REGISTERS * lanes, period * channels))
    extents, taps = (
        [count if loop == width else channels if loop == channel else 1 for loop in range(len(main.sizes))],
        1,
    )
    for loop in reversed(main.reductions):
        taps *= main.sizes[loop]
        extents[loop] = main.sizes[loop] if taps <= _MOST_UNROLLED_TAPS else 1
    return Tile(tuple(extents), (width, channel), count, main.points * main.cost / lanes)
