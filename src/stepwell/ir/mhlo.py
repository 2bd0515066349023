"""MHLO is the dialect that StableHLO grew from, and older exports hold it. The parser reads it as StableHLO."""

from __future__ import annotations


def modern(name: str) -> str:
    """The StableHLO name for that of an MHLO op, attribute or type. Any other name stays as it is."""
    return f"stable{name[1:]}" if name.startswith("mhlo.") or name == "mhlo" else name
