"""The dtypes in a config, and what a layer does when its own is not a float."""

from typing import Any

import numpy as np
from msgspec.structs import replace

from kimport.dialects.context import Context, SavedLayer
from kimport.errors import UnsupportedError
from kimport.graph import DTYPES, FLOATS
from kimport.layers.activations import Activation, ReLU
from kimport.layers.base import Layer, Unsupported
from kimport.layers.categories import Encoder
from kimport.layers.core import Dense, Embedding
from kimport.layers.images import Augmentation, CenterCrop, Pipeline, RandomCrop, Resizing
from kimport.layers.merging import Concatenate, Merge
from kimport.layers.network import Input, Network
from kimport.layers.regularization import Dropout, Identity
from kimport.layers.rescaling import Rescaling
from kimport.layers.reshaping import Cropping, Flatten, Permute, RepeatVector, Reshape, ZeroPadding
from kimport.layers.vectorization import TextVectorization
from kimport.layers.wrappers import TimeDistributed

# Their dtype is that of their results or weights, and leaves their inputs alone.
_NEVER_CAST = (Embedding, Encoder, Input, Pipeline, TextVectorization, Unsupported)
_HAND_ON = (
    *(Augmentation, Concatenate, Cropping, Dropout, Flatten, Identity, Network, Permute, RepeatVector),
    *(Reshape, TimeDistributed, ZeroPadding),
)


def dtype_name(given: Any) -> str:
    """The name of a dtype or of a dtype policy."""
    if isinstance(given, dict) and given.get("class_name") == "DTypePolicyMap":
        given = given["config"].get("default_policy")
    if isinstance(given, dict):
        config = given.get("config") or {}
        given = (
            config.get("name") or f"{config.get('mode')}_from_{config.get('source_name')}" if config else None
        )
    return {"float": "float32", "int": "int32", "str": "string"}.get(str(given), str(given or "float32"))


def with_integer_dtype(context: Context, source: SavedLayer, layer: Layer) -> Layer:
    """Keras 3 casts floats to any layer's dtype. Earlier, only the layers for images cast to integers."""
    era, dtype = context.era, dtype_name(source.config.get("dtype"))
    if dtype not in DTYPES or dtype in (*FLOATS, "string") or isinstance(layer, _NEVER_CAST):
        return layer
    casts = (
        (era.lineage == "keras3" and "trainable" in source.config)  # an operation has no such key
        or isinstance(layer, Rescaling)
        or (
            era.since("tf.keras", 2, 8)
            and isinstance(layer, Augmentation | CenterCrop | RandomCrop | Resizing)
        )
    )
    if not casts:
        return layer
    if isinstance(layer, Rescaling) and dtype in ("int32", "int64"):
        layer = replace(layer, scale=_whole(layer.scale), offset=_whole(layer.offset))
    elif not (isinstance(layer, _HAND_ON) or layer.kind == "Lambda" or _is_exact(layer, dtype)):
        raise UnsupportedError(f"its dtype is {dtype}, and kimport computes such a layer in floats only")
    return replace(layer, integer_dtype=dtype)


def _whole(numbers: Any) -> Any:
    return np.trunc(numbers).tolist()


def _is_exact(layer: Layer, dtype: str) -> bool:
    """Whether its arithmetic gives on whole floats what it gives on integers of this type."""
    is_wide = dtype in ("int32", "int64")
    match layer:
        case Activation():
            return layer.activation in ("linear", "relu")
        case ReLU():
            return layer.max_value is None and not layer.negative_slope and not layer.threshold
        case Dense():
            return is_wide and layer.activation in ("linear", "relu")
        case Merge():
            return is_wide
    return False
