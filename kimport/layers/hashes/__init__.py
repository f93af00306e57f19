"""TensorFlow's hashes, bit for bit: of strings in NumPy, and of integers in graph operations."""

from kimport.layers.hashes.integers import cross_integers, hash_integers
from kimport.layers.hashes.strings import cross_values, fingerprint_strings, hash_strings

__all__ = ["cross_integers", "cross_values", "fingerprint_strings", "hash_integers", "hash_strings"]
