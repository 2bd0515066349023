"""Passes on Linalg ops."""
