"""Readers of Lambda layers and of operation nodes."""

from kimport.dialects.context import Context, Source
from kimport.layers.base import Layer


def read_operation(context: Context, source: Source) -> Layer | None:
    """None if the entry is no Lambda, operation node or Merge with a function."""
    return None
