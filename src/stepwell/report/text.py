"""Figures and tables for a terminal."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from typing import TYPE_CHECKING

from stepwell.errors import printable

if TYPE_CHECKING:
    from stepwell.report.profile import Profile
    from stepwell.report.timing import Timing

KERNEL_HEADER = ("Kernel", "Runs", "Time", "Share", "GFLOP/s", "GB/s", "Schedule")
KERNEL_FIGURES = range(1, 6)
_NARROWEST = 80


def _scaled(value: float, units: Sequence[str], base: int) -> str:
    for unit in units:
        if value < 999.5 or unit == units[-1]:
            break
        value /= base
    return f"{value:.3g} {unit}" if value < 999.5 else f"{value:.0f} {unit}"


def duration(seconds: float) -> str:
    return _scaled(seconds * 1e9, ("ns", "µs", "ms", "s"), 1000)


def size(count: int) -> str:
    return _scaled(count, ("B", "KiB", "MiB", "GiB"), 1024)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def spread(timing: Timing) -> str:
    return (
        f"median {duration(timing.median)}, 80% within {duration(timing.p10)} to {duration(timing.p90)}, "
        f"fastest {duration(timing.fastest)} ({counted(timing.calls, 'call')})"
    )


def kernel_rows(profile: Profile) -> list[list[str]]:
    """A row for each kernel under KERNEL_HEADER, and then one for the time that is in none."""
    rows = [
        [
            each.kernel.name,
            f"{each.runs:,.0f}" if each.runs >= 1 else f"{each.runs:.1g}",
            duration(each.seconds),
            f"{each.share:.1%}",
            f"{each.flop_rate / 1e9:.1f}" if each.kernel.flops else "",
            f"{each.byte_rate / 1e9:.1f}" if each.kernel.bytes else "",
            each.kernel.schedule,
        ]
        for each in profile.kernels
    ]
    rest = max(0.0, 1 - sum(each.share for each in profile.kernels))
    return [*rows, ["outside kernels", "", duration(rest * profile.timing.mean), f"{rest:.1%}", "", "", ""]]


def kernel_table(profile: Profile) -> str:
    """A schedule is cut at the terminal's edge. The page has all of it."""
    rows = [[printable(cell) for cell in row] for row in (KERNEL_HEADER, *kernel_rows(profile))]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = (
        [cell.rjust(widths[i]) if i in KERNEL_FIGURES else cell.ljust(widths[i]) for i, cell in enumerate(row)]
        for row in rows
    )
    width = max(_NARROWEST, shutil.get_terminal_size((120, 0)).columns)
    texts = ("  ".join(cells).rstrip() for cells in lines)
    return "\n".join(line if len(line) <= width else f"{line[: width - 3]}..." for line in texts)


def summary(profile: Profile) -> str:
    return (
        f"{counted(len(profile.kernels), 'kernel')} for {profile.recipe.target.cpu} on "
        f"{counted(profile.threads, 'thread')}, with {size(profile.weight_bytes)} of weights and an arena of "
        f"{size(profile.entry.workspace_bytes)}"
    )
