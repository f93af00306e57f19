"""Make layers by the names that Keras has for them, such as Conv2D and GlobalMaxPooling1D."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from kimport.errors import InputError
from kimport.layers.base import Layer, layer_classes

# Keras's leading arguments. A record has its fields in an order of its own.
_POSITIONAL = {
    r"(Separable)?Conv(olution)?\dD(Transpose)?": ("filters", "kernel_size", "strides", "padding"),
    r"DepthwiseConv\dD": ("kernel_size", "strides", "padding", "depth_multiplier"),
    r"(Max|Average|Avg)Pool(ing)?\dD": ("pool_size", "strides", "padding"),
    r"ZeroPadding\dD": ("padding",),
    r"Cropping\dD": ("cropping",),
    r"UpSampling\dD": ("size",),
    r"\w+Dropout(\dD)?": ("rate",),
    "GaussianNoise": ("stddev",),
    "LeakyReLU": ("negative_slope",),
}


def by_keras_name(name: str) -> Callable[..., Layer]:
    for kind in layer_classes():
        if name in vars(kind).get("keras_classes", ()):
            return partial(_make, kind, name)
    raise AttributeError(f"module 'kimport.layers' has no attribute {name!r}")


def _make(kind: type[Layer], keras_class: str, /, *values: Any, **fields: Any) -> Layer:
    names = next((names for pattern, names in _POSITIONAL.items() if re.fullmatch(pattern, keras_class)), ())
    if len(values) > len(names):
        leading = f"after {names[-1]} " if names else ""
        raise InputError(f"give the arguments of {keras_class} {leading}as keywords")
    given = dict(**dict(zip(names, values, strict=False)), **fields)
    return kind(**{**kind.keras_classes[keras_class], "keras_class": keras_class, **given})
