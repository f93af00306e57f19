"""The stock layer that a record looks like. Whether it also computes the same is for `sameness` to say.

A record lists the Keras classes that it reads, and its fields are named as Keras's arguments. So the table
of constructors says which class to write, and with which fields. Only the exceptions are here.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from kimport.backends.keras.training import is_plain_data, training_settings
from kimport.backends.keras.wiring import Config, KerasLayer, in_groups
from kimport.graph import Array, Tensor
from kimport.layers import cells, recurrent, rescaling
from kimport.layers.activations import PReLU, ReLU
from kimport.layers.attention import Attention, MultiHeadAttention
from kimport.layers.audio import MelSpectrogram
from kimport.layers.base import Layer, Path
from kimport.layers.categories import Discretization, Encoder
from kimport.layers.constructors import Constructor, constructor
from kimport.layers.convolution import Conv, Convolution, DepthwiseConv
from kimport.layers.core import Dense, Masking
from kimport.layers.images import Augmentation, Pipeline, Resizing
from kimport.layers.lookups import Lookup
from kimport.layers.lowering import Lowering
from kimport.layers.merging import Concatenate, Dot, Merge
from kimport.layers.normalization import BatchNormalization
from kimport.layers.pooling import GlobalPooling, Pooling
from kimport.layers.records import field_defaults, record_classes
from kimport.layers.regularization import Dropout, GaussianNoise, LossTerm
from kimport.layers.reshaping import Cropping, Reshape, UpSampling, ZeroPadding
from kimport.layers.wrappers import TimeDistributed

Weights = Mapping[Path, Mapping[str, Array]]  # in Keras's layout and order, by the path below a layer

RELEASE = (3, 16)  # whose rules the file follows
OLDEST_RELEASE = (3, 8)  # that opens it

TENSORFLOW_ONLY = ("HashedCrossing", "Hashing", "IntegerLookup", "StringLookup", "TextVectorization")
_LEGACY = ("RandomHeight", "RandomWidth", "ThresholdedReLU")  # the oldest release does not offer them


def _stated(record: Layer, inputs: Sequence[Tensor], common: Config) -> tuple[str, Config] | None:
    """The class and config of the stock layer that looks like a record, if Keras would construct one."""
    own = (name for name, kind in record_classes().items() if kind is type(record))
    names = [name for name in own if _is_offered(name, inputs[0]) and _is_accepted(record, name, inputs)]
    if not names:
        return None
    class_name = min(names, key=lambda name: (_unstated(record, name), name != record.kind))
    config = common | _arguments(record, class_name) | _respelled(record, class_name)
    return class_name, {key: value for key, value in config.items() if value is not ...}


def _constructor(class_name: str, release: tuple[int, int]) -> Constructor | None:
    public_name = class_name.replace("ConvLSTMCell", "ConvLSTM2D")
    return constructor(public_name, "keras3 {}.{}".format(*release))


def _is_offered(class_name: str, x: Tensor) -> bool:
    """Whether Keras 3 saves a class under this name, and for inputs of this rank."""
    found = _constructor(class_name, RELEASE)
    if found is None or class_name in _LEGACY:
        return False
    return class_name == "ConvLSTMCell" or (found.class_name == class_name and found.rank in (0, x.rank - 2))


def _unstated(record: Layer, class_name: str) -> list[bool]:
    """For each field, whether the class would leave it at another value."""
    stated = {record.keras_keys.get(key) or key for key in _arguments(record, class_name)}
    implied = {**field_defaults(type(record)), **record.keras_classes[class_name]}
    return [name not in stated and getattr(record, name) != value for name, value in implied.items()]


def _arguments(record: Layer, class_name: str) -> Config:
    """The fields that the class takes. One that came after the oldest release is written only where set."""
    newest = _constructor(class_name, RELEASE)
    assert newest is not None
    oldest = _constructor(class_name, OLDEST_RELEASE) or newest
    keys = [*oldest.required, *oldest.defaults]
    keys += [key for key, default in newest.defaults.items() if getattr(record, key, default) != default]
    own = set(record.__struct_fields__).difference(Layer.__struct_fields__)
    fields = {key: record.keras_keys.get(key) or key for key in keys}
    config = {key: getattr(record, field) for key, field in fields.items() if field in own}
    if isinstance(record, Augmentation):  # tf.keras saved keys that Keras 3 refuses
        saved = (record.settings or {}).items()
        config |= {
            key: value for key, value in saved if key in newest.spellings and is_plain_data(value, str)
        }
    trained = [key.removesuffix("_regularizer") for key in keys if key.endswith("_regularizer")]
    return config | training_settings(record, trained)


def _is_accepted(layer: Layer, class_name: str, inputs: Sequence[Tensor]) -> bool:
    """False where Keras would refuse a config that kimport can read, so that no proof would tell."""
    x = inputs[0]
    match layer:
        case Attention():
            return (class_name == "AdditiveAttention") == (layer.score_mode == "additive")
        case Augmentation():
            return class_name == layer.kind and layer.settings is not None
        case BatchNormalization():
            return np.size(layer.axis) == 1
        case Concatenate() | Dot() | Merge():  # they want two batches or more
            are_batches = min(y.rank for y in inputs) > 1 and len({y.shape[0] for y in inputs}) == 1
            return len(inputs) > 1 and are_batches
        case Convolution():
            has_one_batch_axis = isinstance(layer.kernel_size, int) or len(layer.kernel_size) == x.rank - 2
            return has_one_batch_axis and _is_plain_window(layer, x)
        case cells.ConvLSTMCell():
            return _is_plain_window(layer, x)
        case Dense():
            return x.rank > 1
        case Dropout():
            return 0 <= layer.rate < 1
        case GaussianNoise():
            return 0 <= layer.stddev <= 1 and 0 <= layer.rate < 1
        case LossTerm():
            return class_name == layer.kind
        case Masking(mask_value=tuple()) | MelSpectrogram(window=tuple()) | Pipeline() | TimeDistributed():
            return False
        case MultiHeadAttention():
            return (class_name == "GroupedQueryAttention") == bool(layer.num_key_value_heads)
        case GlobalPooling() | Pooling():
            is_plain = getattr(layer, "padding", "same") in ("same", "valid")
            return is_plain and layer.reduction.title() in class_name
        case ReLU():
            return min(layer.negative_slope, layer.threshold, layer.max_value or 0) >= 0
        case rescaling.Rescaling():  # Keras spreads a vector over the last axis, by default
            return np.shape(layer.scale)[-1:] in ((), (1,), x.shape[-1:])
        case Resizing() | UpSampling():  # by a method that every back end has
            return layer.interpolation in ("nearest", "bilinear") and not getattr(layer, "antialias", False)
    return True


def _is_plain_window(layer: Convolution | cells.ConvLSTMCell, x: Tensor) -> bool:
    is_causal = layer.padding == "causal" and type(layer) is Conv and x.rank == 3
    is_uneven = isinstance(layer, DepthwiseConv) and np.ptp(layer.strides)  # TensorFlow's limit
    return (
        (layer.padding in ("valid", "same") or is_causal)
        and not (np.max(layer.strides) > 1 and np.max(layer.dilation_rate) > 1)
        and not is_uneven
    )


def _respelled(layer: Layer, class_name: str) -> Config:
    """The keys that Keras wants otherwise than the record holds them. A value of ... drops the key."""
    match layer:
        case BatchNormalization():
            return {"axis": np.ravel(layer.axis)[0], "renorm": ...}
        case Cropping(cropping=[margins]):
            return {"cropping": margins}
        case Discretization():
            return {"trainable": ..., "num_bins": ...}
        case Dropout(spatial=True):
            return {"trainable": ...}
        case Lookup(output_mode="tf_idf"):
            vocabulary = (*[layer.oov_token] * layer.token_start, *layer.tokens())
            weights = _idf_weights(layer)[: len(vocabulary)].tolist()
            return {"vocabulary": vocabulary, "idf_weights": weights, "ragged": ...}
        case Lookup():
            return {"vocabulary": layer.tokens(), "idf_weights": ..., "ragged": ...}
        case LossTerm():
            factors = {key: getattr(layer.penalties.get("activity"), key, 0.0) for key in ("l1", "l2")}
            return {"activity_regularizer": ..., **factors}
        case PReLU():
            return {"shared_axes": layer.listed_axes() or None}
        case Reshape():
            return {"target_shape": [max(size, -1) for size in layer.target_shape]}
        case UpSampling() if class_name == "UpSampling1D":
            return {"size": np.ravel(layer.size)[0]}
        case ZeroPadding(padding=[margins]):
            return {"padding": margins}
    return {}


def _idf_weights(layer: Lookup) -> Array:
    graph = Lowering()
    return np.asarray(layer.weighted(graph, graph.constant(np.ones(layer.depth(), np.float32))).value)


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
        if (found := _stated(record, self.inputs, self._common(record))) is None:
            return None
        class_name, config = found
        return KerasLayer(class_name, config, name, self._arrays(record, class_name, path))

    def _common(self, record: Layer) -> Config:
        common = {**self.common, "trainable": self.common["trainable"] and record.trainable}
        if isinstance(record, Encoder):  # its dtype is that of its results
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
        if isinstance(record, Lookup) and record.output_mode == "tf_idf":
            arrays["vars/idf_weights"] = _idf_weights(record)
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
