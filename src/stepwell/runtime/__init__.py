"""Loads compiled programs and calls them. Nothing here imports the IR or the passes."""
