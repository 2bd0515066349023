"""Passes that change how a reduction accumulates."""
