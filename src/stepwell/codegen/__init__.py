"""Turns kernels into vector code for a kind of device."""
