"""The stock layer that a record looks like. Whether it also computes the same is for `sameness` to say.

A record's fields are named as Keras's arguments, so the table of constructors says which of them a class
takes. The table here has the rest.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kimport.backends.keras.training import is_plain_data, training_settings
from kimport.backends.keras.wiring import Config, KerasLayer, in_groups
from kimport.graph import Array, Tensor
from kimport.layers import (
    activations,
    adaptive,
    attention,
    audio,
    categories,
    cells,
    contrast,
    convolution,
    core,
    images,
    lookups,
    merging,
    normalization,
    pooling,
    projections,
    recurrent,
    regularization,
    rescaling,
    reshaping,
    vectorization,
)
from kimport.layers.base import Layer, Path
from kimport.layers.constructors import Constructor, constructor
from kimport.layers.lowering import Lowering

Weights = Mapping[Path, Mapping[str, Array]]  # in Keras's layout and order, by the path below a layer

RELEASE = (3, 16)  # whose rules the file follows
OLDEST_RELEASE = (3, 8)  # that opens it

TENSORFLOW_ONLY = ("HashedCrossing", "Hashing", "IntegerLookup", "StringLookup", "TextVectorization")
_CELL_NAMES = {"simple": "SimpleRNNCell", "gru": "GRUCell", "lstm": "LSTMCell"}


class Form(NamedTuple):
    class_name: str | Callable[[Any], str] = ""  # by default the record's; {rank} counts the spatial axes
    fits: Callable[[Any, Sequence[Tensor]], bool] = lambda layer, inputs: True  # or else Keras would refuse
    changes: Callable[[Any, str], Config] = lambda layer, class_name: {}  # a value of ... drops the key


def _stated(record: Layer, inputs: Sequence[Tensor], common: Config) -> tuple[str, Config] | None:
    """The class and config of the stock layer that looks like a record, if Keras would construct one."""
    form = FORMS.get(type(record))
    if form is None or not form.fits(record, inputs):
        return None
    pattern = form.class_name if isinstance(form.class_name, str) else form.class_name(record)
    rank = inputs[0].rank - 2
    if "{rank}" in pattern and not 1 <= rank <= 3:
        return None
    class_name = pattern.format(rank=rank) or type(record).__name__
    config = common | _arguments(record, class_name) | form.changes(record, class_name)
    return class_name, {key: value for key, value in config.items() if value is not ...}


def _constructor(class_name: str, release: tuple[int, int]) -> Constructor | None:
    public_name = class_name.replace("ConvLSTMCell", "ConvLSTM2D")
    return constructor(public_name, "keras3 {}.{}".format(*release))


def _arguments(record: Layer, class_name: str) -> Config:
    """The fields that the class takes. One that came after the oldest release is written only where set."""
    newest = _constructor(class_name, RELEASE)
    assert newest is not None
    oldest = _constructor(class_name, OLDEST_RELEASE) or newest
    keys = [*oldest.required, *oldest.defaults]
    keys += [key for key, default in newest.defaults.items() if getattr(record, key, default) != default]
    fields = set(record.__struct_fields__).difference(Layer.__struct_fields__)
    trained = [key.removesuffix("_regularizer") for key in keys if key.endswith("_regularizer")]
    return {key: getattr(record, key) for key in keys if key in fields} | training_settings(record, trained)


def _is_plain_window(layer: Any, inputs: Sequence[Tensor]) -> bool:
    is_causal = layer.padding == "causal" and type(layer) is convolution.Conv and inputs[0].rank == 3
    is_uneven = isinstance(layer, convolution.DepthwiseConv) and np.ptp(layer.strides)  # TensorFlow's limit
    return (
        (layer.padding in ("valid", "same") or is_causal)
        and not (np.max(layer.strides) > 1 and np.max(layer.dilation_rate) > 1)
        and not is_uneven
    )


def _is_plain_convolution(layer: Any, inputs: Sequence[Tensor]) -> bool:
    rank = inputs[0].rank - 2
    most = 2 if isinstance(layer, convolution.DepthwiseConv) else 3
    fits = isinstance(layer.kernel_size, int) or len(layer.kernel_size) == rank
    return fits and rank <= most and _is_plain_window(layer, inputs)


def _is_plain_pooling(layer: Any, _: object) -> bool:
    return layer.reduction in ("max", "average") and getattr(layer, "padding", "same") in ("same", "valid")


def _pooling(prefix: str) -> Form:
    return Form(lambda layer: f"{prefix}{layer.reduction.title()}Pooling{{rank}}D", _is_plain_pooling)


def _merges(layer: Layer, inputs: Sequence[Tensor]) -> bool:
    """Keras's merging layers want two batches or more."""
    return len(inputs) > 1 and min(x.rank for x in inputs) > 1 and len({x.shape[0] for x in inputs}) == 1


def _interpolates(layer: Any, _: object) -> bool:
    """By a method that every back end has."""
    return layer.interpolation in ("nearest", "bilinear") and not getattr(layer, "antialias", False)


def _is_unquantized(layer: Any, _: object) -> bool:
    return not layer.quantization


def _rectifier(layer: activations.ReLU) -> str:
    is_leaky = layer.kind == "LeakyReLU" and layer.max_value is None and not layer.threshold
    return "LeakyReLU" if is_leaky else "ReLU"


def _dropout(layer: regularization.Dropout) -> str:
    if layer.spatial:
        return "SpatialDropout{rank}D"
    return "AlphaDropout" if layer.style == "alpha" else "Dropout"


def _margins(key: str) -> Callable[[Any, str], Config]:
    def changes(layer: Any, class_name: str) -> Config:
        margins = getattr(layer, key)
        is_nested = class_name.endswith("1D") and isinstance(margins, tuple) and len(margins) == 1
        return {key: margins[0]} if is_nested else {}

    return changes


def _attention_keys(layer: attention.MultiHeadAttention, class_name: str) -> Config:
    is_grouped = class_name == "GroupedQueryAttention"
    return {"head_dim": layer.key_dim, "num_query_heads": layer.num_heads} if is_grouped else {}


def _augmentation_keys(layer: images.Augmentation, class_name: str) -> Config:
    """tf.keras saved keys that Keras 3 refuses."""
    known = _constructor(class_name, RELEASE)
    assert known is not None and layer.settings is not None
    taken = (key for key in layer.settings if key in known.spellings)
    return {key: layer.settings[key] for key in taken if is_plain_data(layer.settings[key], str)}


def _vocabulary(layer: lookups.Lookup, class_name: str) -> Config:
    vocabulary: Sequence[object] = layer.tokens()
    weights: object = ...
    if layer.output_mode == "tf_idf":
        vocabulary = (*[layer.oov_token] * layer.token_start, *vocabulary)
        weights = _idf_weights(layer)[: len(vocabulary)].tolist()
    return {"vocabulary": vocabulary, "idf_weights": weights, "ragged": ...}


def _idf_weights(layer: lookups.Lookup) -> Array:
    graph = Lowering()
    return np.asarray(layer.weighted(graph, graph.constant(np.ones(layer.depth(), np.float32))).value)


FORMS: dict[type[Layer], Form] = {
    activations.Activation: Form(),
    activations.ELU: Form(),
    activations.PReLU: Form(changes=lambda layer, _: {"shared_axes": layer.listed_axes() or None}),
    activations.ReLU: Form(
        _rectifier, lambda layer, _: min(layer.negative_slope, layer.threshold, layer.max_value or 0) >= 0
    ),
    activations.Softmax: Form(),
    adaptive.AdaptivePooling: _pooling("Adaptive"),
    attention.Attention: Form(
        lambda layer: "AdditiveAttention" if layer.score_mode == "additive" else "Attention"
    ),
    attention.MultiHeadAttention: Form(
        lambda layer: "GroupedQueryAttention" if layer.num_key_value_heads else "MultiHeadAttention",
        changes=_attention_keys,
    ),
    audio.MelSpectrogram: Form(fits=lambda layer, _: not isinstance(layer.window, tuple)),
    audio.STFTSpectrogram: Form(),
    categories.CategoryEncoding: Form(),
    categories.Discretization: Form(changes=lambda *_: {"trainable": ..., "num_bins": ...}),
    categories.HashedCrossing: Form(),
    categories.Hashing: Form(),
    cells.ConvLSTMCell: Form(fits=_is_plain_window),
    cells.DenseCell: Form(lambda cell: _CELL_NAMES[cell.cell]),
    contrast.AdaptiveEqualization: Form("ContrastLimitedAdaptiveHistogramEqualization"),
    contrast.AutoContrast: Form(),
    convolution.Conv: Form("Conv{rank}D", _is_plain_convolution),
    convolution.ConvTranspose: Form("Conv{rank}DTranspose", _is_plain_convolution),
    convolution.DepthwiseConv: Form("DepthwiseConv{rank}D", _is_plain_convolution),
    convolution.SeparableConv: Form("SeparableConv{rank}D", _is_plain_convolution),
    core.Dense: Form(fits=lambda _, inputs: inputs[0].rank > 1),
    core.Embedding: Form(),
    core.Masking: Form(fits=lambda layer, _: not isinstance(layer.mask_value, tuple)),
    images.Augmentation: Form(
        lambda layer: layer.kind,
        lambda layer, _: layer.kind not in ("RandomHeight", "RandomWidth") and layer.settings is not None,
        _augmentation_keys,
    ),
    images.CenterCrop: Form(),
    images.RandomCrop: Form(),
    images.Resizing: Form(fits=_interpolates),
    lookups.IntegerLookup: Form(changes=_vocabulary),
    lookups.StringLookup: Form(changes=_vocabulary),
    merging.Concatenate: Form(fits=_merges),
    merging.Dot: Form(fits=_merges),
    merging.Merge: Form(lambda layer: layer.function.title(), _merges),
    normalization.BatchNormalization: Form(
        fits=lambda layer, _: np.size(layer.axis) == 1,
        changes=lambda layer, _: {"axis": np.ravel(layer.axis)[0], "renorm": ...},
    ),
    normalization.LayerNormalization: Form(),
    pooling.GlobalPooling: _pooling("Global"),
    pooling.Pooling: _pooling(""),
    projections.EinsumDense: Form(fits=_is_unquantized),
    projections.ReversibleEmbedding: Form(fits=_is_unquantized),
    projections.TernaryDense: Form(fits=_is_unquantized),
    regularization.Dropout: Form(
        _dropout,
        lambda layer, _: 0 <= layer.rate < 1,
        lambda layer, _: {"trainable": ...} if layer.spatial else {},
    ),
    regularization.GaussianNoise: Form(
        lambda layer: "GaussianDropout" if layer.kind == "GaussianDropout" else "GaussianNoise",
        lambda layer, _: 0 <= layer.stddev <= 1 and 0 <= layer.rate < 1,
    ),
    regularization.Identity: Form(),
    regularization.LossTerm: Form(
        "ActivityRegularization",
        lambda layer, _: layer.kind == "ActivityRegularization",
        lambda layer, _: {
            "activity_regularizer": ...,
            **{key: getattr(layer.penalties.get("activity"), key, 0.0) for key in ("l1", "l2")},
        },
    ),
    rescaling.GroupNormalization: Form(),
    rescaling.Normalization: Form(),
    rescaling.RMSNormalization: Form(),
    # Keras spreads a vector over the last axis, unless a global setting says otherwise.
    rescaling.Rescaling: Form(
        fits=lambda layer, inputs: np.shape(layer.scale)[-1:] in ((), (1,), inputs[0].shape[-1:])
    ),
    rescaling.UnitNormalization: Form(),
    reshaping.Cropping: Form("Cropping{rank}D", changes=_margins("cropping")),
    reshaping.Flatten: Form(),
    reshaping.Permute: Form(),
    reshaping.RepeatVector: Form(),
    reshaping.Reshape: Form(
        changes=lambda layer, _: {"target_shape": [max(size, -1) for size in layer.target_shape]}
    ),
    reshaping.UpSampling: Form(
        "UpSampling{rank}D",
        _interpolates,
        lambda layer, class_name: {"size": np.ravel(layer.size)[0]} if class_name.endswith("1D") else {},
    ),
    reshaping.ZeroPadding: Form("ZeroPadding{rank}D", changes=_margins("padding")),
    vectorization.TextVectorization: Form(changes=_vocabulary),
}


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
