"""Converts among the forms of a Linalg op: named, generic and loops."""
