"""Reads what users have: MLIR text and bytecode, JAX's programs, and files of weights."""
