"""Merge examples of different sizes into a padded batch, and take the valid positions out of one."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from kimport.errors import InputError, format_shape
from kimport.execution.padding import stack_padded
from kimport.graph import Array

__all__ = ["Batch", "Padded", "merge_examples", "pad_examples", "valid_rows"]

_PADDINGS = {"pre": True, "before": True, "post": False, "after": False}  # whether it comes first


class Padded(NamedTuple):
    """Both have the structure of one example: an array, or a list or dict of arrays."""

    values: Any
    mask: Any  # True where valid; None for vectors and scalars that needed no padding


class Batch(NamedTuple):
    features: Any
    labels: Any
    features_mask: Any
    labels_mask: Any


def pad_examples(
    examples: Sequence[Any],
    masks: Sequence[Any] | None = None,
    *,
    padding: str = "post",
    value: float = 0,
    layout: str = "channels_last",
) -> Padded:
    """Stack examples, which have no batch axis, padded to the largest.

    An example is an array, or a tuple or dict of arrays for several inputs. The mask is (batch, steps) for
    sequences and (batch, height, width) for images. `masks` are the examples' own, for each step or for
    each value; None stands for all valid.

    >>> pad_examples([[3, 1], [4]]).values.tolist()
    [[3, 1], [4, 0]]
    """
    if padding not in _PADDINGS or layout not in ("channels_last", "channels_first"):
        raise InputError(
            f"padding is 'pre' or 'post' and layout 'channels_last' or 'channels_first', not {padding!r} and "
            f"{layout!r}"
        )
    own = [None] * len(examples) if masks is None else masks
    if not len(examples) or len(own) != len(examples):
        raise InputError(f"expected examples and a mask for each, but got {len(examples)} and {len(own)}")
    keys = _keys(examples[0])
    for index, parts in enumerate(zip(examples, own, strict=True)):
        if any(part is not None and _keys(part) != keys for part in parts):
            raise InputError(
                f"example {index} or its mask does not have the same inputs as the first example"
            )
    if keys is None:
        return _merge(examples, own, _PADDINGS[padding], value, layout == "channels_first")
    merged = {
        key: pad_examples(
            [example[key] for example in examples],
            [None if mask is None else mask[key] for mask in own],
            padding=padding,
            value=value,
            layout=layout,
        )
        for key in keys
    }
    fields = zip(*merged.values(), strict=True)
    is_named = isinstance(examples[0], Mapping)
    return Padded(*(dict(zip(keys, field, strict=True)) if is_named else list(field) for field in fields))


def merge_examples(
    features: Sequence[Any],
    labels: Sequence[Any] | None = None,
    *,
    features_masks: Sequence[Any] | None = None,
    labels_masks: Sequence[Any] | None = None,
    padding: str = "post",
    value: float = 0,
    layout: str = "channels_last",
) -> Batch:
    """`pad_examples` for features and labels together. Labels are padded with zeros.

    >>> merge_examples([[3, 1], [4]], labels=[[0, 2], [1]]).labels_mask.tolist()
    [[True, True], [True, False]]
    """
    x, x_mask = pad_examples(features, features_masks, padding=padding, value=value, layout=layout)
    if labels is None:
        return Batch(x, None, x_mask, None)
    if len(labels) != len(features):
        raise InputError(f"there are {len(features)} examples, but {len(labels)} labels")
    y, y_mask = pad_examples(labels, labels_masks, padding=padding, layout=layout)
    return Batch(x, y, x_mask, y_mask)


def valid_rows(values: ArrayLike, mask: ArrayLike | None = None, *, layout: str = "channels_last") -> Array:
    """Sequences or images as (valid positions, channels), in the order of batch, then position.

    Values with the mask's shape, such as class numbers, give (valid positions,).

    >>> valid_rows([[3, 1], [4, 0]], mask=[[1, 1], [1, 0]])
    array([3, 1, 4])
    """
    array = np.asarray(values)
    valid = None if mask is None else np.asarray(mask) != 0
    if layout == "channels_first" and array.ndim > 2 and (valid is None or valid.ndim < array.ndim):
        array = np.moveaxis(array, 1, -1)
    if valid is None:
        return array.reshape(-1, array.shape[-1]) if array.ndim > 1 else array
    if valid.shape != array.shape[: valid.ndim]:
        raise InputError(
            f"values of {format_shape(np.shape(values))} need a mask of "
            f"{format_shape(array.shape[: max(valid.ndim, 1)])}, but it has {format_shape(valid.shape)}"
        )
    return np.asarray(array[valid])


def _keys(example: Any) -> list[Any] | None:
    if isinstance(example, Mapping):
        return sorted(example)
    return list(range(len(example))) if isinstance(example, tuple) else None


def _merge(
    examples: Sequence[ArrayLike], masks: Sequence[Any], before: bool, value: float, channels_first: bool
) -> Padded:
    arrays = [np.asarray(example) for example in examples]
    first = arrays[0].shape
    channel = None if len(first) < 2 else 0 if channels_first else len(first) - 1
    for index, array in enumerate(arrays):
        if array.ndim != len(first) or (channel is not None and array.shape[channel] != first[channel]):
            raise InputError(
                f"examples may differ only in steps or pixels, but example 0 has the shape {first} and "
                f"example {index} has {array.shape}"
            )
    values = stack_padded(arrays, before=before, value=value)
    if channel is None and all(array.shape == first for array in arrays) and all(m is None for m in masks):
        return Padded(values, None)
    per_value = channel is None or any(mask is not None and np.ndim(mask) == len(first) for mask in masks)
    valid = [_own_mask(array, mask, channel) for array, mask in zip(arrays, masks, strict=True)]
    padded = stack_padded(valid, before=before)
    return Padded(values, padded if per_value or channel is None else padded.any(axis=channel + 1))


def _own_mask(example: Array, mask: ArrayLike | None, channel: int | None) -> Array:
    """A boolean for each value of the example."""
    valid = np.ones(example.shape, bool) if mask is None else np.asarray(mask) != 0
    positions = tuple(size for axis, size in enumerate(example.shape) if axis != channel)
    if valid.shape not in (example.shape, positions):
        raise InputError(
            f"an example of {example.shape} needs a mask of {positions}, but it has {valid.shape}"
        )
    if channel is not None and valid.ndim < example.ndim:
        valid = np.expand_dims(valid, channel)
    return np.broadcast_to(valid, example.shape)
