"""ModelFile -> layer graph and weights. The only code that knows a Keras version or back end."""

from kimport.dialects.architecture import Architecture, read_architecture
from kimport.dialects.context import ASSUMABLE, ReadOptions
from kimport.dialects.weights.binding import read_weights

__all__ = ["ASSUMABLE", "Architecture", "ReadOptions", "read_architecture", "read_weights"]
