"""Passes that keep a program in StableHLO."""
