"""Turn a convolution of a shape that XLA runs badly into one with more channels, which it runs well."""

import numpy as np
from msgspec.structs import replace

from kimport.backends.jax.operations import Watch
from kimport.backends.jax.rewrites import extremes
from kimport.backends.jax.rewrites.common import Convolution, convolution_rule
from kimport.graph import Builder, Tensor, ops

_GROUP_CHANNELS = 16  # from here on, a group is fast enough on its own


@convolution_rule
def volume_as_images(builder: Builder, conv: Convolution) -> Tensor | None:
    """The planes under a 3D window become the channels of a 2D convolution, and depth joins the batch."""
    sizes, strides, dilations, pads = conv.window
    if len(sizes) != 3 or conv.op.groups != 1 or conv.window.cells == 1:
        return None
    batch, depth, *_ = shape = conv.result.known_shape
    x = builder.pad(conv.x, [(0, 0), pads[0], *[(0, 0)] * 3])
    starts = range(0, sizes[0] * dilations[0], dilations[0])
    planes = [
        builder.slice(x, 1, start, start + (depth - 1) * strides[0] + 1, strides[0]) for start in starts
    ]
    images = builder.reshape(builder.concat(planes, -1), [batch * depth, *x.known_shape[2:4], -1])
    kernel = builder.reshape(builder.move_axis(conv.kernel, 2, 1), [conv.filters, -1, *sizes[1:]])
    flat = ops.Conv(strides[1:], dilations[1:], pads[1:], channels_last=True)
    return builder.reshape(builder.apply(flat, images, kernel, conv.bias), shape)


@convolution_rule
def merge_groups(builder: Builder, conv: Convolution) -> Tensor | None:
    """Narrow groups run as fewer, wider ones whose kernels are zero between them."""
    groups = conv.op.groups
    width = conv.channels // groups
    merged = max((n for n in range(1, _GROUP_CHANNELS // width + 1) if groups % n == 0), default=1)
    if width == 1 or merged == 1:
        return None
    place = (
        np.arange(conv.filters) // (conv.filters // groups) % merged
    )  # of a filter's group among the merged
    own = builder.extend(builder.constant(place[:, None] == np.arange(merged)), conv.kernel.rank + 1)
    blocks = builder.where(own, builder.expand_dims(conv.kernel, 1), 0)
    kernel = builder.reshape(blocks, [conv.filters, -1, *conv.window.sizes])
    x = builder.apply(Watch(extremes.not_finite), conv.x)
    return builder.apply(replace(conv.op, groups=groups // merged), x, kernel, conv.bias)
