"""StableHLO and CHLO to Linalg on tensors."""
