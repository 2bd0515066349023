"""What generated code and the runtime agree on about MPI. The handles are those of the MPICH ABI."""

COMM_WORLD = 0x44000000
BYTE = 0x4C00010D
NOBODY = -1
"""`MPI_PROC_NULL`"""
STATUS_WORDS = 5
"""The 32-bit words of an `MPI_Status`. The first is the number of bytes received."""
TAG = 32767
"""On every message. An empty one says that its sender has ended."""
FUNCTIONS = ("MPI_Comm_rank", "MPI_Comm_size", "MPI_Sendrecv")
