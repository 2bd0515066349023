"""Optimises a layer that repeats once: it is a function while the Linalg stage turns it into kernels."""
