"""Maths functions, narrow floats and complex numbers, as plain arithmetic."""
