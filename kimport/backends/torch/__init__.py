"""Export to PyTorch source code. Only `run` needs torch."""

from kimport.backends.torch.folder import export, run

__all__ = ["export", "run"]
