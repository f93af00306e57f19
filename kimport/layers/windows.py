"""Sizes, axes and padding of sliding windows, for any rank."""

from collections.abc import Sequence
from typing import Literal

from kimport.graph import ShapeError, ops
from kimport.layers.base import DataFormat, Positive

Window = Positive | tuple[Positive, ...]  # one size for all axes, or one for each
# "same" is TensorFlow's. Theano pads half the window at both ends, "symmetric", which with an even window
# gives an output too many; "half" leaves that one out, as Keras does for all but separable convolutions.
ConvPadding = Literal["valid", "same", "causal", "half", "symmetric", "full"]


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
    return tuple(window_margins(padding, span) for span in spans)


def window_margins(padding: ConvPadding, span: int) -> tuple[int, int]:
    """The padding before and after an axis, at stride 1."""
    return {
        "valid": (0, 0),
        "same": ((span - 1) // 2, span // 2),
        "causal": (span - 1, 0),
        "half": (span // 2, (span - 1) // 2),
        "symmetric": (span // 2, span // 2),
        "full": (span - 1, span - 1),
    }[padding]
