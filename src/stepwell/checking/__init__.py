"""Runs StableHLO's test files: on native code or the reference, with the checks made outside the program."""
