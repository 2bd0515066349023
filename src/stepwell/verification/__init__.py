"""Holds compiled code against the reference and, where they differ, finds the pass and the line that are to blame."""
