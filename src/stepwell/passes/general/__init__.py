"""Passes that suit any dialect."""
