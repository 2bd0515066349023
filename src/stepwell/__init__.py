"""A machine-learning compiler: StableHLO and Linalg to native CPU code."""

__version__ = "0.1.0"
