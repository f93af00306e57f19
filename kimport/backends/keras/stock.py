"""The stock layer that a record looks like. Whether it also computes the same is for `sameness` to say."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kimport.backends.keras.forms import idf_weights, stated
from kimport.backends.keras.training import training_settings
from kimport.backends.keras.wiring import Config, KerasLayer, in_groups
from kimport.graph import Array, Tensor
from kimport.layers import categories, cells, lookups, recurrent, rescaling
from kimport.layers.base import Layer, Path

Weights = Mapping[Path, Mapping[str, Array]]  # in Keras's layout and order, by the path below a layer

TENSORFLOW_ONLY = ("HashedCrossing", "Hashing", "IntegerLookup", "StringLookup", "TextVectorization")


@dataclass(frozen=True)
class Stocking:
    """States the records of one call as stock layers."""

    inputs: Sequence[Tensor]
    weights: Weights
    common: Config  # `trainable` and `dtype`

    def layer(self, record: Layer, name: str, path: Path = ()) -> KerasLayer | None:
        match record:
            case recurrent.RNN():
                return self._recurrent(record, name, path)
            case recurrent.Bidirectional():
                return self._bidirectional(record, name)
            case rescaling.SpectralNormalization():
                return self._spectral(record, name)
            case cells.StackedCells():
                return self._stack(record, name, path)
        if (found := stated(record, self.inputs, self._common(record))) is None:
            return None
        class_name, config = found
        return KerasLayer(class_name, config, name, self._arrays(record, class_name, path))

    def _common(self, record: Layer) -> Config:
        common = {**self.common, "trainable": self.common["trainable"] and record.trainable}
        if isinstance(record, categories.Encoder):  # its dtype is that of its results
            del common["dtype"]
        return common

    def _arrays(self, record: Layer, class_name: str, path: Path) -> dict[str, Array]:
        groups: dict[str, list[Array]] = {}
        for name, array in self.weights.get(path, {}).items():
            owner = name.rpartition("/")[0]
            is_private = class_name == "GroupedQueryAttention" or owner == "gate"
            group = f"{'_' if is_private else ''}{owner}_dense/vars" if owner else "vars"
            groups.setdefault(group, []).append(array)
        arrays = {f"{group}/{i}": array for group, own in groups.items() for i, array in enumerate(own)}
        if isinstance(record, lookups.Lookup) and record.output_mode == "tf_idf":
            arrays["vars/idf_weights"] = idf_weights(record)
            if class_name == "TextVectorization":  # Keras reads them twice
                arrays["_lookup_layer/vars/idf_weights"] = arrays["vars/idf_weights"]
        if isinstance(activation := getattr(record, "activation", None), KerasLayer):
            arrays |= activation.arrays_under("activation")
        return arrays

    def _recurrent(self, record: recurrent.RNN, name: str, path: Path) -> KerasLayer | None:
        cell = self.layer(record.cell, f"{name}_cell", (*path, record.cell.name))
        if cell is None:
            return None
        keys = ("return_sequences", "return_state", "go_backwards", "stateful")
        config = {key: getattr(record, key) for key in keys} | self._common(record)
        config |= training_settings(record, []) | {"zero_output_for_mask": record.masked_output == "zeros"}
        class_name = cell.class_name.removesuffix("Cell")
        if isinstance(record.cell, cells.ConvLSTMCell):
            class_name += f"{self.inputs[0].rank - 3}D"
        elif record.kind == "RNN" or isinstance(record.cell, cells.StackedCells):
            cell.config.pop("activity_regularizer", None)
            return KerasLayer("RNN", {**config, "cell": cell}, name, cell.arrays_under("cell"))
        return KerasLayer(class_name, cell.config | config, name, cell.arrays_under("cell"))

    def _stack(self, record: cells.StackedCells, name: str, path: Path) -> KerasLayer | None:
        if not all(isinstance(cell, cells.DenseCell) for cell in record.cells):
            return None
        made = [self.layer(cell, f"{name}_{i}", (*path, cell.name)) for i, cell in enumerate(record.cells)]
        stack = [cell for cell in made if cell is not None]
        return KerasLayer("StackedRNNCells", {**self.common, "cells": stack}, name, in_groups("cells", stack))

    def _bidirectional(self, record: recurrent.Bidirectional, name: str) -> KerasLayer | None:
        halves = record.forward_layer, record.backward_layer
        forward, backward = (self.layer(half, f"{half.name}_{name}", (half.name,)) for half in halves)
        if forward is None or backward is None or halves[0].go_backwards == halves[1].go_backwards:
            return None
        config = {"layer": forward, "backward_layer": backward, "merge_mode": record.merge_mode}
        arrays = forward.arrays_under("forward_layer") | backward.arrays_under("backward_layer")
        return KerasLayer("Bidirectional", self._common(record) | config, name, arrays)

    def _spectral(self, record: rescaling.SpectralNormalization, name: str) -> KerasLayer | None:
        inner = self.layer(record.layer, f"{name}_layer", (record.layer.name,))
        if inner is None or "vars/0" not in inner.arrays:
            return None
        # The wrapper stores the kernel once more.
        own = {"vars/0": inner.arrays["vars/0"], "vars/1": self.weights[()]["vector_u"]}
        config = self._common(record) | {"layer": inner}
        return KerasLayer("SpectralNormalization", config, name, own | inner.arrays_under("layer"))
