"""Export to Keras 3's `.keras` format, with Keras's own classes alone. Writing needs no Keras."""

from kimport.backends.keras.archive import export
from kimport.backends.keras.runtime import run, runtime_for

__all__ = ["export", "run", "runtime_for"]
