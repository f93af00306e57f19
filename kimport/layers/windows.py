"""Sizes, axes and padding of sliding windows, for any rank."""

from collections.abc import Sequence
from typing import Literal

from kimport.graph import ShapeError, ops
from kimport.layers.base import DataFormat, Positive

Window = Positive | tuple[Positive, ...]  # one size for all axes, or one for each
# "same" is TensorFlow's. "half" is what Theano does for `same`: half the window goes before the input.
ConvPadding = Literal["valid", "same", "causal", "half", "full"]


def per_axis(window: int | Sequence[int], rank: int) -> tuple[int, ...]:
    sizes = (window,) * rank if isinstance(window, int) else tuple(window)
    if len(sizes) != rank or not 1 <= rank <= 3:
        raise ShapeError(f"has a window or stride of {window}, but its input has {rank} spatial axes")
    return sizes


def spatial_axes(rank: int, data_format: DataFormat) -> range:
    return range(1, rank - 1) if data_format == "channels_last" else range(2, rank)


def channel_axis(rank: int, data_format: DataFormat) -> int:
    return rank - 1 if data_format == "channels_last" else 1


def conv_padding(padding: ConvPadding, spans: Sequence[int]) -> ops.Padding:
    if padding == "same":
        return "same"
    return tuple(
        {"valid": (0, 0), "causal": (n - 1, 0), "half": (n // 2, (n - 1) // 2), "full": (n - 1, n - 1)}[
            padding
        ]
        for n in spans
    )
