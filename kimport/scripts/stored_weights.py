"""The shapes and names of a file's weights, and where in their tree a script's model may lie."""

import dataclasses
from typing import Any

from kimport.dialects.era_detection import listed_names
from kimport.dialects.weights.layouts.object_tree import class_stem
from kimport.formats.model_file import Checkpoint, ModelFile, ObjectTree, Weights
from kimport.formats.stored_layers import stored_layers


def stored_shapes(stored: Weights | None) -> list[tuple[int, ...]]:
    return [shape for layer in stored_layers(stored) for _, shape in layer.arrays] if stored else []


def scopes(file: ModelFile, levels: int = 1) -> set[str]:
    """The layers that lie so many levels or more above an array. A nested model's show only here."""
    return {scope for name in listed_names(file) for scope in name.split("/")[:-levels]}


def possible_roots(stored: Weights | None) -> list[Any]:
    """`tf.train.Checkpoint(model=model)` keeps a model one level down."""
    if not isinstance(stored, Checkpoint) or "save_counter" not in stored.children:
        return [stored]
    held = [child for name, child in stored.children.items() if "optimizer" not in name and child.variables()]
    return [*held[:8], stored]


def one_level_down(stored: Any, class_name: str) -> Weights:
    """A subclassed model becomes the only layer of a functional one, which gives it inputs."""
    if isinstance(stored, ObjectTree):
        # Its list of layers marks it as a model, whose optimizer and metrics are no weights.
        inner = dataclasses.replace(stored, children={"layers": ObjectTree(), **stored.children})
        return ObjectTree(children={"layers": ObjectTree(children={class_stem(class_name): inner})})
    if isinstance(stored, Checkpoint):
        return Checkpoint(children={"layer_with_weights-0": stored})
    return stored  # type: ignore[no-any-return]
