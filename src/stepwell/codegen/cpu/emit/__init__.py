"""Writes a kernel's loops as its schedule says."""
