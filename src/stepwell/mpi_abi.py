"""What generated code and runtime/mpi.ll agree on."""

NOBODY = -1
"""In place of a rank."""
TAG = 32767
"""On every message. An empty one says that its sender has ended."""
PREFIX = "stepwell_mpi_"
FUNCTIONS = tuple(PREFIX + x for x in ("world", "exchange", "all_gather", "all_to_all", "all_reduce", "broadcast"))
HANDLES = {
    "comm_world": 0x44000000,
    "byte": 0x4C00010D,
    "int32_t": 0x4C000439,
    "int64_t": 0x4C00083A,
    "uint32_t": 0x4C00043D,
    "uint64_t": 0x4C00083E,
    "op_sum": 0x58000003,
    "op_prod": 0x58000004,
    "op_band": 0x58000006,
    "op_bor": 0x58000008,
    "op_bxor": 0x5800000A,
    "op_min": 0x58000002,
    "op_max": 0x58000001,
}
"""In MPICH's ABI a handle is this number. In Open MPI's it is the address of `ompi_mpi_<name>`.

Code names one by its place here, so new ones go at the end.
"""
DIRECT_FUNCTIONS = ("MPI_Comm_rank", "MPI_Comm_size", "MPI_Sendrecv")
"""Older saved modules call these themselves, with MPICH's handles."""
