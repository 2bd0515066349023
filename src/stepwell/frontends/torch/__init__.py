"""Turns PyTorch's graphs into MLIR text.

`decompositions` writes ATen ops in terms of fewer ops while PyTorch traces. `partition` cuts the graph into the pieces
that are compiled and the nodes that PyTorch runs. `convert` gives a piece to torch-mlir, but for the ops that `natives`
builds. `exported` does the same for a whole `ExportedProgram`.
"""

from stepwell.frontends.torch.exported import from_archive, from_exported

__all__ = ["from_archive", "from_exported"]
