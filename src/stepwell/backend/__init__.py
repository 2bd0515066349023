"""From the vector stage to machine code: each op becomes a few lines of LLVM IR, which llvmlite compiles."""
