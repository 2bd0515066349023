"""Groups Linalg ops into kernels, and merges those that are alike."""
