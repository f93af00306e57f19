"""The one closed table of functions that a Lambda's code, an operation layer or a keras.ops node may call."""

from kimport.layers.functions import (  # importing a family enters its functions
    activations,
    colors,
    control,
    creation,
    elementwise,
    images,
    indexing,
    keras_layers,
    linear,
    python,
    reductions,
    sampling,
    shaping,
    spatial,
)  # fmt: skip

__all__ = [
    "activations", "colors", "control", "creation", "elementwise", "images", "indexing", "keras_layers",
    "linear", "python", "reductions", "sampling", "shaping", "spatial",
]  # fmt: skip
