"""The sweeps that a kernel has under a schedule. `choose` tries them, and `pack` and `emit` carry them out."""
