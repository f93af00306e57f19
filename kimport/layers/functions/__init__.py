"""The one closed table of functions that a Lambda's code, an operation layer or a keras.ops node may call.

Importing a family enters its functions.
"""

from kimport.layers.functions import (
    activations,
    attributes,
    colors,
    control,
    creation,
    elementwise,
    images,
    indexing,
    joining,
    keras_layers,
    linear,
    python,
    reductions,
    sampling,
    shaping,
    signals,
    spatial,
)

__all__ = [
    "activations",
    "attributes",
    "colors",
    "control",
    "creation",
    "elementwise",
    "images",
    "indexing",
    "joining",
    "keras_layers",
    "linear",
    "python",
    "reductions",
    "sampling",
    "shaping",
    "signals",
    "spatial",
]
