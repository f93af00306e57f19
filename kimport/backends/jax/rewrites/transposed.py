"""A transposed convolution as an ordinary one with a filter for each phase of the stride, and a shuffle."""

import math
from typing import Any

from kimport.backends.jax.operations import Watch
from kimport.backends.jax.rewrites import extremes
from kimport.graph import Builder, Node, Tensor, ops


def as_convolution(builder: Builder, node: Node, inputs: list[Any]) -> Tensor | None:
    op = node.op
    if not isinstance(op, ops.ConvTranspose) or not op.channels_last or set(op.dilations) != {1}:
        return None
    x, kernel, bias = inputs
    rank, ones = len(op.strides), op.dilations
    if any(size % stride for size, stride in zip(kernel.shape[2:], op.strides, strict=True)):
        if rank == 2:
            return None  # XLA has a good kernel for images, which does not multiply by the phases' padding
        x = builder.apply(Watch(extremes.not_finite), x)
    batch, *wanted, filters = node.outputs[0].known_shape
    phased = _phase_kernel(builder, kernel, op.strides)
    spans = [(before, before + n) for (before, _), n in zip(op.crops, wanted, strict=True)]
    axes = zip(phased.known_shape[2:], x.known_shape[1:-1], op.strides, spans, strict=True)
    pads = tuple((taps - 1, max(math.ceil(stop / stride) - n, 0)) for taps, n, stride, (_, stop) in axes)
    y = builder.apply(ops.Conv(ones, ones, pads, channels_last=True), x, phased, None)

    coarse = y.known_shape[1:-1]
    y = builder.reshape(y, [batch, *coarse, *op.strides, filters])
    y = builder.transpose(y, [0, *(axis + skip for axis in range(1, rank + 1) for skip in (0, rank)), -1])
    y = builder.reshape(
        y, [batch, *(n * stride for n, stride in zip(coarse, op.strides, strict=True)), filters]
    )
    for axis, (start, stop) in enumerate(spans, 1):
        y = builder.slice(y, axis, start, stop)
    return y if bias is None else y + bias


def _phase_kernel(builder: Builder, kernel: Tensor, strides: tuple[int, ...]) -> Tensor:
    """(in, out, *window) as (phases * out, in, *taps). Phase r has the cells r, r + stride and so on."""
    channels, filters, *window = kernel.known_shape
    pairs = [(math.ceil(size / stride), stride) for size, stride in zip(window, strides, strict=True)]
    missing = [(0, -size % stride) for size, stride in zip(window, strides, strict=True)]
    kernel = builder.pad(kernel, [(0, 0), (0, 0), *missing])
    kernel = builder.reshape(kernel, [channels, filters, *(n for pair in pairs for n in pair)])
    taps, phases = range(2, kernel.rank, 2), range(3, kernel.rank, 2)
    for axis in taps:
        kernel = builder.flip(kernel, axis)
    kernel = builder.transpose(kernel, [*phases, 1, 0, *taps])
    return builder.reshape(kernel, [-1, channels, *(count for count, _ in pairs)])
