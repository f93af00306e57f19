"""Widen a kernel whose rows are a power of two long, or a large multiple of one, and drop what that adds.

The rows of such a matrix, and of its product, fall into the same few sets of the processor's cache. Then a
product takes up to twice as long.
"""

import math
from typing import Any

from kimport.backends.jax.rewrites.common import (
    Convolution,
    channels_last,
    convolution_rule,
    written,
)
from kimport.backends.jax.rewrites.convolution import convolve_directly
from kimport.backends.jax.weights import is_fixed
from kimport.graph import Builder, Node, Tensor, ops
from kimport.graph.passes.rewrite import Result

_CLASHING_COLUMNS = 256
_SPARE_COLUMNS = 16  # a line of the cache
_MOST_WEIGHTS = 1 << 23  # for a moment, the wider kernel is a second copy


def widened(builder: Builder, kernel: Tensor) -> Tensor:
    """With zeros after its last axis, if that is of use."""
    clashes = kernel.known_shape[-1] % _CLASHING_COLUMNS == 0
    if not (clashes and 0 < kernel.known_size <= _MOST_WEIGHTS and is_fixed(kernel)):
        return kernel
    return builder.pad(kernel, [*[(0, 0)] * (kernel.rank - 1), (0, _SPARE_COLUMNS)])


def spare_columns(builder: Builder, node: Node, inputs: list[Any]) -> Result:
    if not isinstance(node.op, ops.Linear):
        return _in_convolution(builder, node, inputs)
    x, kernel, bias = inputs
    if math.prod(x.known_shape[:-1]) < 2 or (wide := widened(builder, kernel)) is kernel:
        return None
    return _narrowed(builder, written(builder, builder.linear(x, wide)), bias)


@convolution_rule
def _in_convolution(builder: Builder, conv: Convolution) -> Tensor | None:
    kernel = channels_last(builder, conv.kernel)
    if conv.op.groups != 1 or (wide := widened(builder, kernel)) is kernel:
        return None
    return _narrowed(builder, convolve_directly(builder, conv.op, conv.x, wide, None), conv.bias)


def _narrowed(builder: Builder, y: Tensor, bias: Tensor | None) -> Tensor:
    y = builder.slice(y, y.rank - 1, 0, y.known_shape[-1] - _SPARE_COLUMNS)
    return y if bias is None else y + bias
