"""The passes, from StableHLO down to vectors."""
