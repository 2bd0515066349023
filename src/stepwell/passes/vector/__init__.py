"""Simplifies and lowers ops of the vector dialect."""
