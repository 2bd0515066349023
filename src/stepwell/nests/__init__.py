"""Linalg ops seen as loop nests over flat storage, and the questions that passes ask of them."""
