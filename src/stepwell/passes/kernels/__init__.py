"""From Linalg ops on tensors to kernels on planned buffers."""
