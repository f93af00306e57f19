"""Export to PyTorch source code. Only `run` needs torch."""

from kimport.backends.torch.folder import run, write

__all__ = ["run", "write"]
