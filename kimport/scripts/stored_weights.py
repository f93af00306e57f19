"""The shapes of a file's weights, and where in their tree a script's model may lie."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from kimport.dialects.weights.layouts.object_graph import variables
from kimport.dialects.weights.layouts.object_tree import class_stem
from kimport.formats.model_file import Checkpoint, LayerLists, NamedArrays, ObjectTree, Weights
from kimport.scripts.keras_objects import ModelObject


def stored_shapes(stored: Weights | None) -> Iterator[tuple[int, ...]]:
    match stored:
        case LayerLists():
            yield from (array.shape for _, arrays in stored.layers for array in arrays)
        case ObjectTree():
            yield from (array.shape for array in stored.variables)
            for name, child in stored.children.items():
                yield from () if name == "optimizer" else stored_shapes(child)
        case Checkpoint():
            yield from (array.shape for array in variables(stored).values())
        case NamedArrays():
            yield from (array.shape for array in stored.arrays.values())


def possible_roots(stored: Weights | None) -> list[Any]:
    """`tf.train.Checkpoint(model=model)` keeps a model one level down."""
    if not isinstance(stored, Checkpoint) or "save_counter" not in stored.children:
        return [stored]
    held = [child for name, child in stored.children.items() if "optimizer" not in name and variables(child)]
    return [*held[:8], stored]


def one_level_down(stored: Any, model: ModelObject) -> Weights:
    """A subclassed model becomes the only layer of a functional one, which gives it inputs."""
    if isinstance(stored, ObjectTree):
        # Its list of layers marks it as a model, whose optimizer and metrics are no weights.
        inner = dataclasses.replace(stored, children={"layers": ObjectTree(), **stored.children})
        return ObjectTree(children={"layers": ObjectTree(children={class_stem(model.kind.name): inner})})
    if isinstance(stored, Checkpoint):
        return Checkpoint(children={"layer_with_weights-0": stored})
    return stored  # type: ignore[no-any-return]
