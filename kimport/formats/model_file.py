"""What every reader returns: a raw config, named arrays, and who wrote them."""

import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from kimport.formats.containers.blobs import Blob

# A checkpoint's edges to lists that repeat variables, to traced functions, and to state that is no weight.
_NOT_WEIGHTS = re.compile(
    r"((non_)?trainable_|state_)?variables|keras_api|layers|.*metrics|.*losses|optimizer|signatures"
    r"|__call__|call_and_return.*|_default_save_signature|_adapt_function"
    r"|states|_random_generator|_rng|num_documents|num_elements|summary"
)


@dataclass(frozen=True)
class Writer:
    """The Keras that wrote a file, as far as the file says."""

    version: str | None = None
    backend: str | None = None


@dataclass(frozen=True, eq=False)
class StoredArray:
    """An array that is read on demand, while its file is open."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[], NDArray[Any]]


@dataclass(frozen=True)
class LayerLists:
    """Legacy HDF5: each top-level layer's name and arrays, in the file's order.

    `numbered` marks the `layer_N/param_N` files of Keras 0.3 and early 1.0, whose names say nothing.
    """

    layers: list[tuple[str, list[StoredArray]]]
    top_level: list[StoredArray] = field(default_factory=list)
    numbered: bool = False


@dataclass(eq=False)
class ObjectTree:
    """`.weights.h5`: an object's `vars` in numeric order, and its children by attribute name."""

    variables: list[StoredArray] = field(default_factory=list)
    children: dict[str, "ObjectTree"] = field(default_factory=dict)
    assets: dict[str, bytes] = field(default_factory=dict)  # by file name, such as vocabulary.txt
    name: str | None = None  # the layer's name, where the file records it
    has_empty_groups: bool = True  # said of a whole file: whether a layer without arrays has one

    def walk(self, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], "ObjectTree"]]:
        """This object and all below it, parents first, each with the attributes that lead to it."""
        yield path, self
        for name, child in self.children.items():
            yield from child.walk((*path, name))


@dataclass(eq=False)
class Checkpoint:
    """A node of a TensorFlow checkpoint's object graph. Nodes are shared, and edges may form cycles."""

    values: dict[str, StoredArray] = field(default_factory=dict)  # by attribute, such as VARIABLE_VALUE
    children: dict[str, "Checkpoint"] = field(default_factory=dict)
    name: str | None = None  # the layer's name, where a SavedModel records it
    # Whoever searches below a node reports the steps, since many layers may lead to the same objects.
    spend: Callable[[int], None] = lambda steps: None

    def numbered(self, stem: str) -> list["Checkpoint"]:
        """The children `stem-0`, `stem-1` and so on."""
        names = (f"{stem}-{index}" for index in itertools.count())
        self.spend(len(self.children))
        return [self.children[name] for name in itertools.takewhile(self.children.__contains__, names)]

    def variables(self) -> dict[str, StoredArray]:
        """All at or below this node, each under its shortest path of attributes."""
        found = {}
        seen, pending = {self}, [("", self)]
        for prefix, parent in pending:
            for name, child in parent.children.items():
                self.spend(1 + len(name) // 100)
                if child not in seen and not _NOT_WEIGHTS.fullmatch(name):
                    seen.add(child)
                    pending.append((f"{prefix}{name}/"[-500:], child))
                    if "VARIABLE_VALUE" in child.values:
                        found[prefix + name] = child.values["VARIABLE_VALUE"]
        return found


@dataclass(frozen=True)
class NamedArrays:
    """TensorFlow.js and TensorFlow 1's checkpoints: arrays by their full names."""

    arrays: dict[str, StoredArray]


Weights = LayerLists | ObjectTree | Checkpoint | NamedArrays
Contents = Literal["model", "architecture", "weights", "stored"]


@dataclass(frozen=True)
class Subclass:
    """All that Keras saves of a subclassed model, besides its weights."""

    name: str
    config: dict[str, Any]
    input_shapes: list[list[int | None]]  # empty if it does not say

    @classmethod
    def of(cls, name: object, config: object, shapes: object) -> "Subclass":
        """`shapes` is one shape, or a list of them."""
        every: list[Any] = (
            shapes if isinstance(shapes, list) and all(isinstance(x, list) for x in shapes) else [shapes]
        )
        is_valid = all(x and isinstance(x, list) and all(isinstance(n, int | None) for n in x) for x in every)
        return cls(str(name), config if isinstance(config, dict) else {}, every if is_valid else [])


@dataclass(frozen=True)
class ModelFile:
    """A model as it was saved. `config` is None for weights alone, `weights` for an architecture alone."""

    format: str  # for people: "HDF5", "JSON + HDF5 weights", ".keras archive", "SavedModel" ...
    config: dict[str, Any] | None  # plain JSON data; tagged tuples and shapes are already lists
    weights: Weights | None
    writer: Writer  # of the config
    weights_writer: Writer  # of the weights; the two can differ
    digest: Callable[[], str]  # SHA-256 of the source, computed on demand while the file is open
    training_config: dict[str, Any] | None = None
    weights_are_separate: bool = False  # then they may come from another build of the model
    weights_config: dict[str, Any] | None = None  # that build's, where the weights come in a whole model
    missing_weights: str | None = None  # why a whole model has none; its architecture can still be described
    subclass: Subclass | None = None  # in the place of a config
    stored: Blob | None = None  # kimport's own file, for `stored.read`; there is then no config
    raw_inputs: Any = None  # what a .keras file that kimport wrote says of the preprocessing that it holds
    paths: list[Path] = field(default_factory=list)  # on disk; it grows as further files are read

    @property
    def layer_lists(self) -> list[tuple[str, list[StoredArray]]]:
        """Each layer's name and arrays, if the file is one that lists them so."""
        return self.weights.layers if isinstance(self.weights, LayerLists) else []

    @property
    def contents(self) -> Contents:
        if self.config is None and not self.subclass:
            return "stored" if self.stored else "weights"
        return "architecture" if self.weights is None and not self.missing_weights else "model"
