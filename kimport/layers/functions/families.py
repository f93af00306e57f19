"""The whole table. Importing a family enters its functions; a file without code never needs them."""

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
from kimport.layers.functions.table import FUNCTIONS

__all__ = [
    "FUNCTIONS",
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
