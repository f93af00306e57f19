"""The many ways in which files name a loss, a metric or an optimizer."""

import re
from collections.abc import Mapping
from typing import Any

_SYNONYMS = {
    "mse": "mean_squared_error",
    "mae": "mean_absolute_error",
    "mape": "mean_absolute_percentage_error",
    "msle": "mean_squared_logarithmic_error",
    "bce": "binary_crossentropy",
    "kld": "kl_divergence",
    "kullbackleiblerdivergence": "kl_divergence",
    "cosine": "cosine_similarity",
    "cosineproximity": "cosine_similarity",
}


def name_and_config(saved: Any) -> tuple[Any, dict[str, Any]]:
    """From a name, a serialized object or function, or Keras 1's flat dict. Settings of None are left out."""
    if not isinstance(saved, Mapping):
        return saved, {}
    config = saved.get("config", {} if "class_name" in saved else saved)
    if not isinstance(config, Mapping):
        return config, {}
    if inner := config.get("inner_optimizer"):  # loss scaling, which float32 does not need
        return name_and_config(inner)
    name = saved.get("class_name", saved.get("name"))
    return name, {key: value for key, value in config.items() if value is not None}


def plain_name(name: str) -> str:
    """What a class name and a function name have in common. TensorFlow 2.11's optimizers are `Custom>`."""
    return re.sub(r"^(custom|keras)>|_", "", name.lower())


def measure_name(name: str) -> str | None:
    """The plain form of a loss's or a metric's full name. None for one that its author registered."""
    if name.lower().startswith("custom>"):
        return None
    return plain_name(_SYNONYMS.get(plain_name(name), name))
