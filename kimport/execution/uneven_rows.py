"""Split what a caller gives for `Input(ragged=True)` into the examples that it stands for."""

import warnings
from collections.abc import Sequence, Sized
from typing import Any

import numpy as np

from kimport.errors import InputError, KimportWarning
from kimport.execution.inputs import arrange
from kimport.execution.runnable import Runnable
from kimport.execution.validity import as_mask
from kimport.graph import Array


def uneven_examples(model: Runnable, x: Any, masks: Sequence[Any]) -> list[tuple[Any, ...]] | None:
    """None if `x` is plain arrays, whose rows count whole."""
    given = arrange(model.network, x)
    slots = list(zip(model.network.input_layers, model.input_names, given, masks, strict=True))
    found = [_rows(name, value, mask) if layer.ragged else None for layer, name, value, mask in slots]
    if all(rows is None for rows in found):
        return None
    if masked := [name for layer, name, _, mask in slots if mask is not None and not layer.ragged]:
        raise InputError(f"input {masked[0]!r} cannot have a mask beside a ragged input with uneven rows")
    columns = [
        np.atleast_1d(value) if rows is None else rows for rows, value in zip(found, given, strict=True)
    ]
    if len(counts := set(map(len, columns))) > 1:
        raise InputError(f"the inputs differ in their number of rows: {sorted(counts)}")
    return list(zip(*columns, strict=True)) or None


def _rows(name: str, value: Any, mask: Any) -> Sequence[Any] | None:
    if hasattr(value, "row_splits"):  # a tf.RaggedTensor
        return list(value.to_list())
    holds_rows = isinstance(value, list | tuple) or (
        np.ndim(value) == 1 and np.asarray(value).dtype == object
    )
    if mask is None and holds_rows and len({len(row) for row in value if isinstance(row, Sized)}) > 1:
        return list(value)
    try:
        array = np.asarray(value)
    except ValueError:
        raise InputError(f"input {name!r} has uneven rows, which need no mask") from None
    if mask is None:
        _warn_of_padding(name, array)
        return None
    valid = as_mask(mask, f"the mask of input {name!r}")
    if valid.ndim != 2 or valid.shape != array.shape[:2]:
        raise InputError(
            f"input {name!r} has shape {array.shape} and needs a mask of {array.shape[:2]}, "
            f"but got {valid.shape}"
        )
    return [row[kept] for row, kept in zip(array, valid, strict=True)]


def _warn_of_padding(name: str, array: Array) -> None:
    if array.ndim < 2 or not array.size:
        return
    ends = array[:, [0, -1]].reshape(2 * len(array), -1)
    if not ends.astype(bool).any(axis=1).all():
        warnings.warn(
            f"input {name!r} is ragged, and some rows start or end in zeros or empty strings. They count as "
            "values. If they are padding, pass mask=, or a list of the rows without it.",
            KimportWarning,
            stacklevel=7,
        )
