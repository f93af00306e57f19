"""Readers of tensorflow-model-optimization's wrappers: pruning, clustering and quantization."""

import re
from typing import Any, NamedTuple

from msgspec.structs import replace

from kimport.dialects.context import Context, Reader, SavedLayer
from kimport.errors import UnsupportedError
from kimport.layers.base import Layer
from kimport.layers.optimized import Optimized, QuantizedActivation
from kimport.layers.regularization import Identity

_KNOWN_CONFIGS = re.compile(r"(Default[8N]Bit(Conv|ConvTranspose|Activation|Output)?|NoOp)QuantizeConfig")
_RANGE_QUANTIZERS = ("AllValuesQuantizer", "LastValueQuantizer", "MovingAverageQuantizer")
_QUANTIZED_BEFORE = ("softmax", "sigmoid", "tanh", "gelu")
_QUANTIZED_AFTER = ("linear", "relu", "swish", "gelu")
_QUANTIZED_AS_LAYERS = ("relu", "relu6", "swish", "gelu")


class Scheme(NamedTuple):
    """How one wrapper quantizes. The ranges are among its stored arrays."""

    weights: tuple[str, ...] = ()
    weight_bits: int = 8
    activation_bits: int = 8
    narrow_activations: bool = False


def scheme_of(source: SavedLayer) -> Scheme:
    if quantizer := source.config.get("quantizer"):
        given = quantizer["config"]
        return Scheme((), 8, given.get("num_bits", 8), bool(given.get("narrow_range")))
    _, given = _quantize_config(source)
    bits = given.get("num_bits_weight", 8), given.get("num_bits_activation", 8)
    return Scheme(tuple(given.get("weight_attrs", ())), *bits)


def _quantize_config(source: SavedLayer) -> tuple[str, dict[str, Any]]:
    """Its class and its settings."""
    given = source.config.get("quantize_config") or {"class_name": "", "config": {}}
    if given["class_name"] == "OutputOnlyConfig":  # for the layer before a quantized one
        inner = given["config"]["quantize_config"]
        return inner["class_name"], {**inner["config"], "weight_attrs": []}
    return given["class_name"], given["config"]


def _wrap(context: Context, source: SavedLayer, layer: Layer, **fields: Any) -> Layer:
    _, known = _READERS[source.class_name]
    config = {key: value for key, value in source.config.items() if key not in known}
    return context.record(Optimized, source, config, layer=layer, **fields)


def _read_wrapper(context: Context, source: SavedLayer) -> Layer:
    return _wrap(context, source, context.read(source.config["layer"], (*source.path, "")))


def read_optimized(context: Context, source: SavedLayer) -> Layer | None:
    """None for any other class, also one of the user's own that only has such a name."""
    reader, keys = _READERS.get(source.class_name, (None, []))
    return reader(context, source) if reader and keys[0] in source.config else None


def _read_clustered(context: Context, source: SavedLayer) -> Layer:
    config = source.config
    layer = context.read(config["layer"], (*source.path, ""))
    is_first = config.get("cluster_per_channel") and getattr(layer, "data_format", "") == "channels_first"
    if config.get("preserve_sparsity") or is_first or any(layer.sublayers()) or "Attention" in layer.kind:
        raise UnsupportedError(
            "kimport does not have clustering that preserves sparsity, of recurrent or attention layers, or "
            "by channel with channels first. In Keras, save the result of strip_clustering"
        )
    return _wrap(context, source, layer)


def _read_quantized(context: Context, source: SavedLayer) -> Layer:
    kind, settings = _quantize_config(source)
    if not _KNOWN_CONFIGS.fullmatch(kind):
        raise UnsupportedError(f"its {kind} is custom code, so the file does not say how it quantizes")
    entry = source.config["layer"]
    activation = _plain_activation(entry["config"].get("activation"))
    if "activation" in entry["config"]:
        entry = {**entry, "config": {**entry["config"], "activation": activation}}
    layer = context.read(entry, (*source.path, ""))
    if settings.get("activation_attrs") and hasattr(layer, "activation"):
        quantized = QuantizedActivation(
            layer.activation,
            quantizes_input=activation in _QUANTIZED_BEFORE,
            quantizes_output=activation in _QUANTIZED_AFTER,
            name="activation",
        )
        layer = replace(layer, activation=quantized)
    quantizes_output = settings.get("quantize_output", not kind.startswith("NoOp"))
    if "Activation" in kind:
        quantizes_output = quantizes_output and activation in _QUANTIZED_AS_LAYERS
    return _wrap(context, source, layer, quantizes_output=bool(quantizes_output))


def _plain_activation(given: Any) -> Any:
    """None for the marker that turns an activation's quantization off."""
    if isinstance(given, dict) and given.get("class_name") == "QuantizeAwareActivation":
        given = given["config"]["activation"]
    return None if isinstance(given, dict) and given.get("class_name") == "NoOpActivation" else given


def _read_quantizer(context: Context, source: SavedLayer) -> Layer:
    quantizer = source.config.get("quantizer") or {"class_name": "NoQuantizer", "config": {}}
    kind = quantizer["class_name"]
    if kind not in (*_RANGE_QUANTIZERS, "NoQuantizer"):
        raise UnsupportedError(f"kimport does not have its quantizer {kind}")
    per_channel = kind == "LastValueQuantizer" and bool(quantizer["config"].get("per_axis"))
    return _wrap(context, source, Identity(), quantizes_output=kind != "NoQuantizer", per_channel=per_channel)


_CLUSTERING = ["cluster_centroids_init", "cluster_gradient_aggregation", "cluster_per_channel"]
_PRUNING = ["block_size", "block_pooling_type", "sparsity_m_by_n"]
# Each class's reader and own settings. The first of these tells it from a user's class of that name.
_READERS: dict[str, tuple[Reader, list[str]]] = {
    "ClusterWeights": (_read_clustered, ["number_of_clusters", "preserve_sparsity", *_CLUSTERING]),
    "PruneLowMagnitude": (_read_wrapper, ["pruning_schedule", *_PRUNING]),
    "QuantizeAnnotate": (_read_wrapper, ["quantize_config"]),
    "QuantizeLayer": (_read_quantizer, ["quantizer"]),
    "QuantizeWrapper": (_read_quantized, ["quantize_config"]),
    "QuantizeWrapperV2": (_read_quantized, ["quantize_config"]),
}
