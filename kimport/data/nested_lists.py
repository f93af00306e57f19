"""Read arrays from JSON: nested lists, an object of them by name, or what `kimport run` wrote."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from kimport.data.dataset import EXACT_IN_FLOAT, Dataset, reading
from kimport.errors import InputError


def read_json(path: Path, encoding: str) -> dict[str, Callable[[], Dataset]]:
    """Each array by its key. Bare lists have the key `arr_0`, as in an .npz."""
    with reading(path, ValueError, RecursionError):
        content = json.loads(path.read_text(encoding))
    if not isinstance(content, dict):
        return {"arr_0": partial(_dataset, str(path), content)}
    named = content["outputs"] if isinstance(content.get("outputs"), dict) else content
    return {key: partial(_dataset, f"{path}:{key}", value) for key, value in named.items()}


def _dataset(origin: str, value: object) -> Dataset:
    with reading(origin, ValueError, OverflowError):
        cells = np.array(value, object)
        kinds = set(map(type, cells.flat))
        if list in kinds:
            raise InputError(f"the lists in {origin} differ in length, so they make no array")
        if kinds != {str} and not kinds <= {bool, int, float, type(None)}:
            raise InputError(f"{origin} must be lists of numbers, or lists of text")
        has_long_ids = kinds == {int, float} and EXACT_IN_FLOAT < np.abs(cells).max() < 2**63
        if has_long_ids and all(cell % 1 == 0 for cell in cells.flat):
            return Dataset.of(cells.astype("int64"), origin)
        return Dataset.of(np.array(value, float if type(None) in kinds else None), origin)  # null is NaN
