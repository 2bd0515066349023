"""Passes that make, tidy and lower vector code."""
