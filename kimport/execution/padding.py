"""Stack arrays of different sizes."""

from collections.abc import Sequence

import numpy as np

from kimport.graph import Array


def stack_padded(arrays: Sequence[Array], *, before: bool = False, value: float = 0) -> Array:
    """One array with a row of the largest sizes for each, and each in a corner of its row."""
    shape = [max(sizes) for sizes in zip(*(array.shape for array in arrays), strict=True)]
    # An empty list has become float64, which says nothing about the others.
    dtype = np.result_type(*({array.dtype for array in arrays if array.size} or {arrays[0].dtype}))
    is_text = dtype.kind in "OSUT"
    if not is_text and not float(value).is_integer():
        dtype = np.result_type(dtype, value)
    padded = np.full((len(arrays), *shape), "" if is_text else value, dtype)
    for row, array in zip(padded[:, None], arrays, strict=True):
        corner = (
            slice(full - n, None) if before else slice(n) for n, full in zip(array.shape, shape, strict=True)
        )
        row[(slice(None), *corner)] = array
    return padded
