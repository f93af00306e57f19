"""Keras's standard losses. Each takes labels and outputs. A last axis that it leaves is averaged over."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from kimport.backends.jax import apply
from kimport.dialects.compile_names import measure_name, name_and_config, plain_name
from kimport.errors import InputError, UnsupportedError, nearest
from kimport.graph import Builder, Tensor
from kimport.layers.functions.losses import EPSILON, binary_entropy, categorical_entropy, probabilities
from kimport.layers.merging import l2_normalize


def _in_jax(formula: Callable[..., Tensor], *arrays: Array, **options: object) -> Array:
    """Compute a formula that is written over the operation graph, as Lambdas need it."""
    graph = Builder(arrays[-1].dtype.name)
    inputs = [graph.input("x", array.shape, array.dtype.name) for array in arrays]
    return apply(graph.finish(inputs, [formula(graph, *inputs, **options)]), {}, arrays)[0]


def _smoothed(wanted: Array, amount: float, classes: int) -> Array:
    return wanted * (1 - amount) + amount / classes


def _distribution(wanted: Array, found: Array, smoothing: float) -> Array:
    """From class numbers or one-hot rows."""
    classes = found.shape[-1]
    rows = jax.nn.one_hot(wanted, classes, dtype=found.dtype) if wanted.ndim < found.ndim else wanted
    return _smoothed(rows, smoothing, classes)


def _categorical(wanted: Array, found: Array, from_logits: bool = False, label_smoothing: float = 0) -> Array:
    wanted = _distribution(wanted, found, label_smoothing)
    return _in_jax(categorical_entropy, wanted, found, from_logits=from_logits)


def _binary(wanted: Array, found: Array, from_logits: bool = False, label_smoothing: float = 0) -> Array:
    wanted = _smoothed(wanted, label_smoothing, 2)
    return _in_jax(binary_entropy, wanted, found, from_logits=from_logits)


def _binary_focal(
    wanted: Array,
    found: Array,
    from_logits: bool = False,
    label_smoothing: float = 0,
    apply_class_balancing: bool = False,
    alpha: float = 0.25,
    gamma: float = 2,
) -> Array:
    wanted, chance = _smoothed(wanted, label_smoothing, 2), jax.nn.sigmoid(found) if from_logits else found
    missed = wanted * (1 - chance) + (1 - wanted) * chance
    balance = wanted * alpha + (1 - wanted) * (1 - alpha) if apply_class_balancing else 1
    return balance * missed**gamma * _in_jax(binary_entropy, wanted, found, from_logits=from_logits)


def _categorical_focal(
    wanted: Array,
    found: Array,
    from_logits: bool = False,
    label_smoothing: float = 0,
    alpha: Any = 0.25,
    gamma: float = 2,
) -> Array:
    chances = _in_jax(probabilities, jax.nn.softmax(found) if from_logits else found)
    weights = jnp.broadcast_to(jnp.asarray(alpha, found.dtype), found.shape) * (1 - chances) ** gamma
    return -(weights * _distribution(wanted, found, label_smoothing) * jnp.log(chances)).sum(-1)


def _huber(wanted: Array, found: Array, delta: float = 1) -> Array:
    error = jnp.abs(found - wanted)
    return jnp.where(error <= delta, error**2 / 2, delta * (error - delta / 2))


def _divergence(wanted: Array, found: Array) -> Array:
    wanted, found = jnp.clip(wanted, EPSILON, 1), jnp.clip(found, EPSILON, 1)
    return (wanted * jnp.log(wanted / found)).sum(-1)


def _cosine(wanted: Array, found: Array) -> Array:
    return -(_in_jax(l2_normalize, wanted, axes=-1) * _in_jax(l2_normalize, found, axes=-1)).sum(-1)


def _floored_log(x: Array) -> Array:
    return jnp.log1p(jnp.maximum(x, EPSILON))


FUNCTIONS: dict[str, Callable[..., Array]] = {
    "mean_squared_error": lambda wanted, found: (found - wanted) ** 2,
    "mean_absolute_error": lambda wanted, found: jnp.abs(found - wanted),
    "mean_absolute_percentage_error": lambda wanted, found: (
        100 * jnp.abs(found - wanted) / jnp.maximum(jnp.abs(wanted), EPSILON)
    ),
    "mean_squared_logarithmic_error": lambda wanted, found: (_floored_log(found) - _floored_log(wanted)) ** 2,
    "hinge": lambda wanted, found: jax.nn.relu(1 - wanted * found),
    "squared_hinge": lambda wanted, found: jax.nn.relu(1 - wanted * found) ** 2,
    "categorical_hinge": lambda wanted, found: jax.nn.relu(
        ((1 - wanted) * found).max(-1) - (wanted * found).sum(-1) + 1
    ),
    "log_cosh": lambda wanted, found: jnp.logaddexp(found - wanted, wanted - found) - jnp.log(2),
    "poisson": lambda wanted, found: found - wanted * jnp.log(found + EPSILON),
    "cosine_similarity": _cosine,
    "huber": _huber,
    "kl_divergence": _divergence,
    "categorical_crossentropy": _categorical,
    "sparse_categorical_crossentropy": _categorical,
    "binary_crossentropy": _binary,
    "binary_focal_crossentropy": _binary_focal,
    "categorical_focal_crossentropy": _categorical_focal,
}
_MEANS = ("auto", "mean", "sum_over_batch_size")
_INERT_KEYS = ("name", "fn", "dtype")
_KNOWN: dict[str | None, str] = {plain_name(key): key for key in FUNCTIONS}


@dataclass(frozen=True)
class Loss:
    name: str  # empty for the caller's own function
    function: Callable[..., Array]
    options: Mapping[str, Any] = field(default_factory=dict)
    axis: int = -1  # of the classes or features
    ignore_class: int | None = None
    is_summed: bool = False  # over a batch, instead of averaged


def read_loss(given: Any) -> Loss:
    """From a Keras name, a Keras config, or a JAX function of (labels, outputs)."""
    if callable(given):
        return Loss("", given)
    name, config = name_and_config(given)
    if not isinstance(name, str):
        raise InputError(f"a loss is a Keras name, its config, or a JAX function, not {given!r:.200}")
    known = _KNOWN.get(measure_name(name))
    if known is None:
        raise UnsupportedError(
            f"the loss {name!r} is not one of Keras's standard ones. {nearest(name, FUNCTIONS)} "
            "Pass loss= with a name, or a JAX function of (labels, outputs)."
        )
    options = {key: value for key, value in config.items() if key not in _INERT_KEYS}
    reduction, axis = options.pop("reduction", "auto"), options.pop("axis", -1)
    ignored = options.pop("ignore_class", None)
    takes = list(inspect.signature(FUNCTIONS[known]).parameters)[2:]
    is_plain = all(key in takes and _is_numeric(value) for key, value in options.items())
    are_whole = isinstance(axis, int) and isinstance(ignored, int | None)
    if not (is_plain and are_whole and reduction in (*_MEANS, "sum")):
        raise UnsupportedError(f"kimport cannot compute the loss {name!r} with {config!r:.300}. Pass loss=.")
    return Loss(known, FUNCTIONS[known], options, axis, ignored, reduction == "sum")


def _is_numeric(value: Any) -> bool:
    return all(isinstance(item, int | float) for item in (value if isinstance(value, list) else [value]))
