"""Sums that are off by 1e-4 and more where float32 values are added in a row."""

import numpy as np

from kimport.graph import ops

NEARLY_FLAT = np.full((1, 600, 500, 2), 0.7, "float32")
NEARLY_FLAT[:, :9, :7] = 5


def long_sums(builder, x):
    """The outputs for x, which stands for `NEARLY_FLAT`, and their values in float64."""
    exact = NEARLY_FLAT.astype(float)
    whole = exact.mean((1, 2), keepdims=True)
    halves = np.concatenate([half.mean((1, 2), keepdims=True) for half in np.split(exact, 2, 2)], 2)
    line = builder.reshape(x, [builder.size(x, 0), 600 * 500, 2])
    pairs = [
        (builder.apply(ops.Pool("average", (600, 500), (1, 1), ((0, 0),) * 2, channels_last=True), x), whole),
        (builder.apply(ops.Pool("average", (640, 250), (640, 250), "same", channels_last=True), x), halves),
        (builder.reduce("mean", x, (1, 2), keepdims=True), whole),
        (builder.reduce("mean", line, 1), whole[:, 0, 0]),
        (builder.reduce("sum", line, (1, 2)), exact.sum((1, 2, 3))),
    ]
    return zip(*pairs, strict=True)
