"""Scalable vectors, whose length is a multiple, `vscale`, that only the running CPU knows."""
