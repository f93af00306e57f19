"""What each output is scored against: its loss, its labels, and which positions count how much."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kimport.dialects.scoring import ScoringRules
from kimport.errors import InputError, format_shape, nearest, plain_cause
from kimport.graph import Array, Shape
from kimport.training.losses import Loss


@dataclass(frozen=True)
class Target:
    index: int  # of the output
    name: str
    loss: Loss
    weight: float
    has_logits: bool  # whether the loss is taken from what the last activation is given
    has_accuracy: bool
    is_binary: bool  # whether the accuracy judges each value alone, however many there are


class Labels(NamedTuple):
    """Arrays with a row for each example. Classes or features lie on the last axis of `values`."""

    values: Any
    weights: Any  # over the leading axes of the positions
    valid: Any  # likewise


def for_each_output(given: Any, names: Sequence[str], what: str, *, shared: bool = False) -> list[Any]:
    """A list in the model's order from a list or a dict, or from one value if that may be `shared`."""
    if isinstance(given, Mapping) and "class_name" not in given:
        if unknown := [key for key in given if key not in names]:
            raise InputError(
                f"{what} names the unknown output {unknown[0]!r}. {nearest(str(unknown[0]), names)}"
            )
        return [given.get(name) for name in names]
    is_list = isinstance(given, list | tuple)
    if (
        is_list
        and len(given) == len(names)
        and (shared or len(names) > 1 or isinstance(given[0], np.ndarray))
    ):
        return list(given)
    if given is None or (not is_list if shared else len(names) == 1):
        return [given] * len(names)
    raise InputError(
        f"the model has the outputs {list(names)}, but {what} has {len(given) if is_list else 1}"
    )


def numbers(given: Any, what: str, dtype: str) -> Array:
    try:
        return np.asarray(given, dtype)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be an array of numbers: {plain_cause(error)}") from None


def fitted_labels(target: Target, labels: Labels, shape: Shape, rules: ScoringRules) -> Labels:
    """Check the labels against an output of this shape. Cross-entropy takes class numbers or one-hot rows."""
    loss, name, values, given = target.loss, target.name, labels.values, labels.values.shape
    if len(shape) < 2 or not -len(shape) <= loss.axis < len(shape) or loss.axis % len(shape) == 0:
        raise InputError(f"output {name!r} of {format_shape(shape)} has no axis {loss.axis} to score")
    axis = loss.axis % len(shape)
    positions, width = (*shape[:axis], *shape[axis + 1 :]), shape[axis]
    values = np.moveaxis(values, axis, -1) if values.ndim == len(shape) else values[..., None]
    is_categorical = "categorical" in loss.name and loss.name.endswith("crossentropy")
    is_sparse = is_categorical and values.shape[-1] == 1
    if is_categorical and width == 1:
        raise InputError(f"output {name!r} has one value, so {loss.name} is always 0. Pass another loss=.")
    if values.shape[:-1] != positions or (values.shape[-1] != width and loss.name and not is_sparse):
        raise InputError(f"output {name!r} has shape {shape}, but its labels have {given}")
    weights = _leading(labels.weights, positions, f"the sample weights of {name!r}")
    valid = _leading(labels.valid, positions, f"the mask of the labels of {name!r}") != 0
    if is_sparse:
        values = values[..., 0]
        valid = valid if loss.ignore_class is None else valid & (values != loss.ignore_class)
    elif (
        loss.name in ("hinge", "squared_hinge") and rules.signs_hinge_labels and np.isin(values, (0, 1)).all()
    ):
        values = 2 * values - 1
    return Labels(values, weights, valid)


def _leading(array: Array | None, positions: Shape, what: str) -> Array:
    """The array with the rank of `positions`; ones if there is none."""
    if array is None:
        array = np.ones(positions[0] or 0, "float32")
    if array.shape[len(positions) :] == (1,):
        array = array[..., 0]
    if not array.ndim or array.shape != positions[: array.ndim]:
        raise InputError(f"{what} must have the shape {positions} or {positions[:1]}, but got {array.shape}")
    return array.reshape(*array.shape, *[1] * (len(positions) - array.ndim))
