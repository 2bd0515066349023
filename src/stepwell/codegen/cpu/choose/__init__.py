"""The cost models, and the pass that writes their choices into the IR."""
