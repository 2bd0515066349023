"""Ways to write IR as ordinary Python: array code, scalar formulas, indices and loops."""
