"""Ops written in terms of simpler StableHLO ops, as array code."""
