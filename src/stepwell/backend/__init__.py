"""From the vector stage to machine code: each op becomes a few lines of LLVM IR, which llvmlite compiles."""

from stepwell.backend.program import Translation, translate

__all__ = ["Translation", "translate"]
