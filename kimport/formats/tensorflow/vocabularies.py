"""A lookup layer's vocabulary, which a SavedModel keeps in a table and not in the config."""

from typing import Any

from kimport.formats.model_file import Checkpoint
from kimport.formats.tensorflow.saved_graph import SavedGraph

LOOKUP_CLASSES = ("StringLookup", "IntegerLookup", "TextVectorization")


def vocabulary_of(layer: Checkpoint, number: int, graph: SavedGraph) -> dict[str, Any]:
    return {}
