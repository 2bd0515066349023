"""Random arguments for a function, and the comparison of two runs of it."""

import ml_dtypes
import numpy as np

from stepwell import ir
from stepwell.ir import types

DYNAMIC_SIZE = 7
VSCALE = 2


def random_values(type_, rng, settings):
    """Arrays for one argument: one for each member of a tuple, and none for a token."""
    if isinstance(type_, types.TupleType):
        return [array for member in type_.members for array in random_values(member, rng, settings)]
    if type_ is types.token:
        return []
    scalable = getattr(type_, "scalable", [False] * type_.rank)
    pairs = zip(type_.shape, scalable, strict=True)
    shape = [DYNAMIC_SIZE if size == ir.DYNAMIC else size * VSCALE**scales for size, scales in pairs]
    if type_.is_float or type_.is_complex:
        values = rng.normal(size=shape) + (1j * rng.normal(size=shape) if type_.is_complex else 0)
        return [np.asarray(values).astype(type_.dtype)]
    least, greatest = types.integer_range(getattr(type_.element, "storage", type_))
    if "integers" in settings or type_.element is types.index:
        low, high = map(int, settings.get("integers", "0:2").split(":"))
        least, greatest = max(least, low), min(greatest, high - 1)
    values = rng.integers(least, greatest, shape, np.int64 if least < 0 else np.uint64, endpoint=True)
    return [np.asarray(values).astype(type_.dtype)]


def assert_same(found, expected, settings, name):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape), name
    if found.dtype.kind == "b" or "int" in found.dtype.name:
        np.testing.assert_array_equal(found, expected, err_msg=name)
        return
    tolerance = float(settings.get("tolerance", 4 * ml_dtypes.finfo(found.dtype).eps))
    found, expected = (
        array.astype(np.complex128 if found.dtype.kind == "c" else np.float64) for array in (found, expected)
    )
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * largest, err_msg=name)
