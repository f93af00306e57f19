"""Fill a short batch up, so that it runs in the program of a full one."""

import numpy as np

from kimport.graph import Array


def with_rows(x: Array, rows: int) -> Array:
    """x followed by copies of its last row, which is valid input."""
    return x if len(x) == rows else np.take(x, np.arange(rows), axis=0, mode="clip")
