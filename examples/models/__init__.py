"""Pretrained models in plain JAX. Nothing here is known to the compiler."""
