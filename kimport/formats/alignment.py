"""Arrays that start on a 64-byte boundary. XLA on a CPU uses those where they lie, and copies any other."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_BOUNDARY = 64


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    return _allocate(np.zeros, shape, dtype)


def _allocate(make: Callable[..., NDArray[Any]], shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    if np.dtype(dtype).hasobject:
        return make(shape, dtype)
    memory = make(math.prod(shape) * np.dtype(dtype).itemsize + _BOUNDARY, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _BOUNDARY)


def aligned(array: NDArray[Any], dtype: DTypeLike) -> NDArray[Any]:
    """The values as `dtype`, in C order; copied only if need be."""
    if array.dtype == dtype and array.flags.c_contiguous and not array.ctypes.data % _BOUNDARY:
        return array
    copy = _allocate(np.empty, array.shape, dtype)
    np.copyto(copy, array, "unsafe")
    return copy


def aligned_kernel(kernel: NDArray[Any], dtype: DTypeLike) -> NDArray[Any]:
    """(out, in, *window), as a view of memory in the order (*window, in, out): that of Keras and of XLA."""
    in_memory = aligned(kernel.transpose(*range(2, kernel.ndim), 1, 0), dtype)
    return in_memory.transpose(-1, -2, *range(kernel.ndim - 2))
