"""Passes that remove work and traffic between Linalg ops: folding, layout and fusion."""
