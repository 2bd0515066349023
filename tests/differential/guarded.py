"""Calls compiled code with every buffer between pages that cannot be touched, and all that it may only read locked."""

import ctypes
import math
import mmap

import numpy as np

from stepwell import abi
from stepwell.dtypes import dtype_named
from stepwell.errors import RunError
from stepwell.runtime.function import Program

_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
_NO_ACCESS = 0


class Guarded:
    """Bytes that end at a guard page or, `at_start`, begin at one. They are all ones at first, which is a NaN."""

    def __init__(self, size, at_start, alignment=1):
        pages = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
        whole = np.frombuffer(mmap.mmap(-1, pages + 2 * mmap.PAGESIZE), np.uint8)
        self.inside = whole[mmap.PAGESIZE : -mmap.PAGESIZE]
        self.inside[:] = 0xFF
        self.start = 0 if at_start else (pages - size) // alignment * alignment
        self.bytes = self.inside[self.start : self.start + size]
        self.address = whole.ctypes.data + mmap.PAGESIZE + self.start
        for page in (0, pages + mmap.PAGESIZE):
            assert _mprotect(whole.ctypes.data + page, mmap.PAGESIZE, _NO_ACCESS) == 0

    def hold(self, array, writable):
        self.bytes[:] = np.frombuffer(array.tobytes(), np.uint8)
        if not writable and self.bytes.size:
            assert _mprotect(self.inside.ctypes.data, self.inside.size, mmap.PROT_READ) == 0
        return self

    def is_clean_around(self):
        return (np.delete(self.inside, slice(self.start, self.start + self.bytes.size)) == 0xFF).all()


def run_guarded(artifact, arguments, in_place, threads, at_start):
    program = Program(artifact, threads)
    called = program.function_for("main", [x.shape for x in arguments])
    entry, sizes = called.entry, Guarded(called.sizes.nbytes, at_start).hold(called.sizes, False)
    inputs = [Guarded(x.nbytes, at_start).hold(x, b.written) for x, b in zip(arguments, entry.arguments, strict=True)]
    donors = {b.donated_to: x for x, b in zip(inputs, entry.arguments, strict=True)}
    outputs = [
        donors.get(number) or Guarded(math.prod(b.shape) * dtype_named(b.dtype).itemsize, at_start)
        for number, b in enumerate(entry.results)
    ]
    workspace = Guarded(entry.workspace_bytes, at_start, abi.ALIGNMENT)
    weights = Guarded(artifact.weights.size, at_start, abi.ALIGNMENT).hold(program.weights, False)
    cancel = ctypes.c_int32()
    fields = {"workspace": workspace.address, "weights": weights.address, "cancel": ctypes.addressof(cancel)}
    fields["sizes"] = sizes.address
    call = np.array([(program.call_fields | fields).get(name, 0) for name in abi.CALL_FIELDS], np.uint64)
    buffers = np.array([x.address for x in (*inputs, *outputs)], np.uint64)

    function = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)(program.library.address(entry.symbol))
    if status := function(buffers.ctypes.data, call.ctypes.data):
        raise RunError(f"the call ended with status {status}")
    assert all(x.is_clean_around() for x in (*inputs, *outputs, workspace)), "the code wrote outside a buffer"
    pairs = [*zip(outputs, entry.results, strict=True), *((inputs[i], entry.arguments[i]) for i in in_place)]
    return [x.bytes.copy().view(dtype_named(b.dtype)).reshape(b.shape) for x, b in pairs]
