"""Export to ONNX, and run a graph in ONNX Runtime. Neither imports JAX."""

from kimport.backends.onnx.runtime import Runner, run
from kimport.backends.onnx.serialization import export

__all__ = ["Runner", "export", "run"]
