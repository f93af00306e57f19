"""The stock layer that a record looks like. Whether it also computes the same is for `sameness` to say."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kimport.backends.keras.training import augmentation_settings, training_settings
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
from kimport.layers.lowering import Lowering

Weights = Mapping[Path, Mapping[str, Array]]  # in Keras's layout and order, by the path below a layer

TENSORFLOW_ONLY = ("HashedCrossing", "Hashing", "IntegerLookup", "StringLookup", "TextVectorization")
_CELL_NAMES = {"simple": "SimpleRNN", "gru": "GRU", "lstm": "LSTM"}
# Keys that came after Keras 3.8, or that some classes of a family lack. They are written only where set.
_UNUSUAL: Config = {
    **dict.fromkeys(["output_padding", "sliding_window", "salt", "idf_weights"]),
    **dict.fromkeys(["use_gate", "rms_scaling", "pad_to_aspect_ratio"], False),
    "oov_method": "floormod",
}


class Form(NamedTuple):
    """How Keras 3 states one kind of record. `class_name` is None where its constructor would refuse."""

    class_name: str | Callable[[Any, Sequence[Tensor]], str | None]  # {rank} counts the spatial axes
    keys: str = ""  # the fields that are its arguments too
    trained: str = ""  # the weights that take a regularizer and a constraint
    changes: Callable[[Any, str], Config] = lambda layer, class_name: {}  # a value of ... drops the key


def _when(class_name: str, fits: Callable[..., object]) -> Callable[..., str | None]:
    return lambda layer, inputs: class_name if fits(layer, inputs) else None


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


def _rectifier(layer: activations.ReLU, _: object) -> str | None:
    if min(layer.negative_slope, layer.threshold, layer.max_value or 0) < 0:
        return None
    is_leaky = layer.kind == "LeakyReLU" and layer.max_value is None and not layer.threshold
    return "LeakyReLU" if is_leaky else "ReLU"


def _dropout(layer: regularization.Dropout, inputs: Sequence[Tensor]) -> str | None:
    if not 0 <= layer.rate < 1 or (layer.spatial and inputs[0].rank < 3):
        return None
    return (
        "SpatialDropout{rank}D" if layer.spatial else "AlphaDropout" if layer.style == "alpha" else "Dropout"
    )


def _dropout_keys(layer: regularization.Dropout, class_name: str) -> Config:
    if not layer.spatial:
        return {"noise_shape": layer.noise_shape}
    return {"trainable": ..., "data_format": ... if class_name.endswith("1D") else layer.data_format}


def _noise(layer: regularization.GaussianNoise, _: object) -> str | None:
    if not (0 <= layer.stddev <= 1 and 0 <= layer.rate < 1):
        return None
    return "GaussianDropout" if layer.kind == "GaussianDropout" else "GaussianNoise"


def _pooling(class_name: str) -> Callable[..., str | None]:
    def named(layer: Any, _: object) -> str | None:
        is_known = layer.reduction in ("max", "average") and getattr(layer, "padding", "same") in (
            "same",
            "valid",
        )
        return class_name.replace("{kind}", layer.reduction.title()) if is_known else None

    return named


def _merges(layer: Layer, inputs: Sequence[Tensor]) -> bool:
    """Keras's merging layers want two batches or more."""
    return len(inputs) > 1 and min(x.rank for x in inputs) > 1 and len({x.shape[0] for x in inputs}) == 1


def _margins(key: str) -> Callable[[Any, str], Config]:
    def changes(layer: Any, class_name: str) -> Config:
        margins = getattr(layer, key)
        if not class_name.endswith("1D"):
            return {key: margins, "data_format": layer.data_format}
        return {key: margins[0] if isinstance(margins, tuple) and len(margins) == 1 else margins}

    return changes


def _upsampling_keys(layer: reshaping.UpSampling, class_name: str) -> Config:
    if class_name.endswith("1D"):
        return {"size": np.ravel(layer.size)[0]}
    config: Config = {"size": layer.size, "data_format": layer.data_format}
    return config | {"interpolation": layer.interpolation} if class_name.endswith("2D") else config


def _attention_keys(layer: attention.MultiHeadAttention, class_name: str) -> Config:
    if class_name == "MultiHeadAttention":
        keys = ("num_heads", "key_dim", "value_dim", "output_shape", "attention_axes")
        return {key: getattr(layer, key) for key in keys}
    return {
        "head_dim": layer.key_dim,
        "num_query_heads": layer.num_heads,
        "num_key_value_heads": layer.num_key_value_heads,
    }


def _cell_keys(cell: cells.DenseCell, class_name: str) -> Config:
    if cell.cell == "simple":
        return {"recurrent_activation": ...}
    return {"reset_after": cell.reset_after} if cell.cell == "gru" else {}


def _vocabulary(layer: lookups.Lookup, class_name: str) -> Config:
    if layer.output_mode != "tf_idf":
        return {"vocabulary": layer.tokens()}
    vocabulary = (*[layer.oov_token] * layer.token_start, *layer.tokens())
    return {"vocabulary": vocabulary, "idf_weights": _idf_weights(layer)[: len(vocabulary)].tolist()}


def _idf_weights(layer: lookups.Lookup) -> Array:
    graph = Lowering()
    return np.asarray(layer.weighted(graph, graph.constant(np.ones(layer.depth(), np.float32))).value)


def _shared_axes(layer: activations.PReLU, class_name: str) -> Config:
    listed = layer.shared_axes if isinstance(layer.shared_axes, tuple) else [layer.shared_axes]
    return {"shared_axes": [axis for axis in listed if axis is not None] or None}


def _interpolates(layer: Any, _: object) -> bool:
    """By a method that every back end has."""
    return layer.interpolation in ("nearest", "bilinear") and not getattr(layer, "antialias", False)


def _is_plain(layer: Any, _: object) -> bool:
    return not layer.quantization


_WINDOW = "kernel_size strides padding data_format dilation_rate activation use_bias"
_CELL = "activation recurrent_activation use_bias dropout recurrent_dropout"
_NORMALIZATION = "axis epsilon center scale"
_LOOKUP = "max_tokens output_mode pad_to_max_tokens"
_TOKENS = f"{_LOOKUP} num_oov_indices mask_token oov_token invert salt"

FORMS: dict[type[Layer], Form] = {
    activations.Activation: Form("Activation", "activation"),
    activations.ELU: Form("ELU", "alpha"),
    activations.PReLU: Form("PReLU", "", "alpha", _shared_axes),
    activations.ReLU: Form(
        _rectifier,
        "max_value negative_slope threshold",
        changes=lambda _, name: {"max_value": ..., "threshold": ...} if name == "LeakyReLU" else {},
    ),
    activations.Softmax: Form("Softmax", "axis"),
    adaptive.AdaptivePooling: Form(_pooling("Adaptive{kind}Pooling{rank}D"), "output_size data_format"),
    attention.Attention: Form(
        lambda layer, inputs: "AdditiveAttention" if layer.score_mode == "additive" else "Attention",
        "use_scale dropout score_mode",
        changes=lambda _, name: {"score_mode": ...} if name == "AdditiveAttention" else {},
    ),
    attention.MultiHeadAttention: Form(
        lambda layer, _: "GroupedQueryAttention" if layer.num_key_value_heads else "MultiHeadAttention",
        "dropout use_bias use_gate sliding_window",
        "kernel bias",
        _attention_keys,
    ),
    audio.MelSpectrogram: Form(
        _when("MelSpectrogram", lambda layer, _: not isinstance(layer.window, tuple)),
        "fft_length sequence_stride sequence_length window sampling_rate num_mel_bins min_freq max_freq "
        "power_to_db top_db mag_exp min_power ref_power",
    ),
    audio.STFTSpectrogram: Form(
        "STFTSpectrogram", "mode frame_length frame_step fft_length padding expand_dims data_format"
    ),
    categories.CategoryEncoding: Form("CategoryEncoding", "num_tokens output_mode"),
    categories.Discretization: Form(
        "Discretization", "bin_boundaries output_mode", changes=lambda *_: {"trainable": ...}
    ),
    categories.HashedCrossing: Form("HashedCrossing", "num_bins output_mode"),
    categories.Hashing: Form("Hashing", "num_bins mask_value salt output_mode"),
    cells.ConvLSTMCell: Form(
        _when("ConvLSTMCell", _is_plain_window),
        f"filters kernel_size strides padding data_format dilation_rate {_CELL}",
        "kernel recurrent bias",
    ),
    cells.DenseCell: Form(
        lambda cell, _: f"{_CELL_NAMES[cell.cell]}Cell", f"units {_CELL}", "kernel recurrent bias", _cell_keys
    ),
    contrast.AdaptiveEqualization: Form(
        "ContrastLimitedAdaptiveHistogramEqualization", "value_range clip_limit tile_grid_size data_format"
    ),
    contrast.AutoContrast: Form("AutoContrast", "value_range data_format"),
    convolution.Conv: Form(
        _when("Conv{rank}D", _is_plain_convolution), f"filters groups {_WINDOW}", "kernel bias"
    ),
    convolution.ConvTranspose: Form(
        _when("Conv{rank}DTranspose", _is_plain_convolution),
        f"filters output_padding {_WINDOW}",
        "kernel bias",
    ),
    convolution.DepthwiseConv: Form(
        _when("DepthwiseConv{rank}D", _is_plain_convolution), f"depth_multiplier {_WINDOW}", "depthwise bias"
    ),
    convolution.SeparableConv: Form(
        _when("SeparableConv{rank}D", _is_plain_convolution),
        f"filters depth_multiplier {_WINDOW}",
        "depthwise pointwise bias",
    ),
    core.Dense: Form(
        _when("Dense", lambda _, inputs: inputs[0].rank > 1), "units activation use_bias", "kernel bias"
    ),
    core.Embedding: Form("Embedding", "input_dim output_dim mask_zero", "embeddings"),
    core.Masking: Form(
        _when("Masking", lambda layer, _: not isinstance(layer.mask_value, tuple)), "mask_value"
    ),
    images.Augmentation: Form(
        lambda layer, _: None if augmentation_settings(layer) is None else layer.kind,
        changes=lambda layer, _: augmentation_settings(layer) or {},
    ),
    images.CenterCrop: Form("CenterCrop", "height width data_format"),
    images.RandomCrop: Form("RandomCrop", "height width data_format"),
    images.Resizing: Form(
        _when("Resizing", _interpolates),
        "height width interpolation crop_to_aspect_ratio pad_to_aspect_ratio fill_value data_format",
    ),
    lookups.IntegerLookup: Form("IntegerLookup", f"{_TOKENS} oov_method", changes=_vocabulary),
    lookups.StringLookup: Form("StringLookup", _TOKENS, changes=_vocabulary),
    merging.Concatenate: Form(_when("Concatenate", _merges), "axis"),
    merging.Dot: Form(_when("Dot", _merges), "axes normalize"),
    merging.Merge: Form(lambda layer, inputs: layer.function.title() if _merges(layer, inputs) else None),
    normalization.BatchNormalization: Form(
        _when("BatchNormalization", lambda layer, _: np.size(layer.axis) == 1),
        f"{_NORMALIZATION} momentum",
        "gamma beta",
        lambda layer, _: {"axis": np.ravel(layer.axis)[0]},
    ),
    normalization.LayerNormalization: Form(
        "LayerNormalization", f"{_NORMALIZATION} rms_scaling", "gamma beta"
    ),
    pooling.GlobalPooling: Form(_pooling("Global{kind}Pooling{rank}D"), "data_format keepdims"),
    pooling.Pooling: Form(_pooling("{kind}Pooling{rank}D"), "pool_size strides padding data_format"),
    projections.EinsumDense: Form(
        _when("EinsumDense", _is_plain), "equation output_shape activation bias_axes", "kernel bias"
    ),
    projections.ReversibleEmbedding: Form(
        _when("ReversibleEmbedding", _is_plain),
        "input_dim output_dim mask_zero tie_weights logit_soft_cap",
        "embeddings",
    ),
    projections.TernaryDense: Form(
        _when("TernaryDense", _is_plain), "units threshold activation use_bias", "kernel bias"
    ),
    regularization.Dropout: Form(_dropout, "rate", changes=_dropout_keys),
    regularization.GaussianNoise: Form(
        _noise, "stddev rate", changes=lambda _, name: {"rate" if name == "GaussianNoise" else "stddev": ...}
    ),
    regularization.Identity: Form("Identity"),
    regularization.LossTerm: Form(
        lambda layer, _: layer.kind if layer.kind == "ActivityRegularization" else None,
        changes=lambda layer, _: {
            "activity_regularizer": ...,
            **{key: getattr(layer.penalties.get("activity"), key, 0.0) for key in ("l1", "l2")},
        },
    ),
    rescaling.GroupNormalization: Form("GroupNormalization", f"groups {_NORMALIZATION}", "gamma beta"),
    rescaling.Normalization: Form("Normalization", "axis mean variance invert"),
    rescaling.RMSNormalization: Form("RMSNormalization", "axis epsilon"),
    rescaling.Rescaling: Form(
        # Keras spreads a vector over the last axis, unless a global setting says otherwise.
        _when(
            "Rescaling", lambda layer, inputs: np.shape(layer.scale)[-1:] in ((), (1,), inputs[0].shape[-1:])
        ),
        "scale offset",
    ),
    rescaling.UnitNormalization: Form("UnitNormalization", "axis"),
    reshaping.Cropping: Form("Cropping{rank}D", changes=_margins("cropping")),
    reshaping.Flatten: Form("Flatten", "data_format"),
    reshaping.Permute: Form("Permute", "dims"),
    reshaping.RepeatVector: Form("RepeatVector", "n"),
    reshaping.Reshape: Form(
        "Reshape", changes=lambda layer, _: {"target_shape": [max(size, -1) for size in layer.target_shape]}
    ),
    reshaping.UpSampling: Form(_when("UpSampling{rank}D", _interpolates), changes=_upsampling_keys),
    reshaping.ZeroPadding: Form("ZeroPadding{rank}D", changes=_margins("padding")),
    vectorization.TextVectorization: Form(
        "TextVectorization", f"{_LOOKUP} standardize split ngrams output_sequence_length", changes=_vocabulary
    ),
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
        return self._by_form(record, name, path) if type(record) in FORMS else None

    def _by_form(self, record: Layer, name: str, path: Path) -> KerasLayer | None:
        form, rank = FORMS[type(record)], self.inputs[0].rank - 2
        pattern = (
            form.class_name if isinstance(form.class_name, str) else form.class_name(record, self.inputs)
        )
        if pattern is None or ("{rank}" in pattern and not 1 <= rank <= 3):
            return None
        class_name = pattern.format(rank=rank)
        config = self._common(record) | {key: getattr(record, key) for key in form.keys.split()}
        config |= training_settings(record, form.trained.split()) | form.changes(record, class_name)
        config = {
            key: value for key, value in config.items() if value is not ... and not _is_usual(key, value)
        }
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
        made = [self._by_form(cell, f"{name}_{i}", (*path, cell.name)) for i, cell in enumerate(record.cells)]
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


def _is_usual(key: str, value: object) -> bool:
    return key in _UNUSUAL and value == _UNUSUAL[key]
