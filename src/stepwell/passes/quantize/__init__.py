"""Passes on products with narrow integer weights."""
