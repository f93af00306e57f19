"""Bytes to `ModelFile`: a reader for each format, chosen by content. Nothing here knows a layer."""

from kimport.formats.model_file import ModelFile
from kimport.formats.opening import open_model
from kimport.formats.sources import Source

__all__ = ["ModelFile", "Source", "open_model"]
