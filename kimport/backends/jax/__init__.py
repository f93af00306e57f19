"""Run an operation graph in JAX: as a pure function, or compiled and tuned for NumPy in and out."""

from kimport.backends.jax.pure import apply
from kimport.backends.jax.runner import Runner

__all__ = ["Runner", "apply"]
