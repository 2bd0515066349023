"""Arithmetic on sizes."""


def ceil_div(size: int, part: int) -> int:
    """How many parts cover the size."""
    return -(-size // part)


def round_up(size: int, multiple: int) -> int:
    return ceil_div(size, multiple) * multiple
