"""A matrix product with few rows and many weights."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from kimport.backends.jax.operations import Routine
from kimport.backends.jax.rewrites.common import barrier, static_shape
from kimport.backends.jax.windows import add_bias
from kimport.graph import Builder, Node, Tensor, ops

_ROWS = range(2, 65)
_WEIGHTS = range(1 << 18, 1 << 23)  # the transposed kernel is a second copy


def weights_first(builder: Builder, node: Node, inputs: list[Any]) -> Tensor | None:
    """XLA re-packs a product's right side in long strides on every call, so the smaller side goes there."""
    if not isinstance(node.op, ops.Linear):
        return None
    x, kernel, bias = inputs
    if math.prod(static_shape(x)[:-1]) not in _ROWS or math.prod(static_shape(kernel)) not in _WEIGHTS:
        return None
    return builder.apply(Routine(_transposed, (), node.types), x, builder.transpose(kernel, [1, 0]), bias)


def _transposed(x: jax.Array, kernel: jax.Array, bias: jax.Array | None) -> jax.Array:
    columns = barrier(x.reshape(-1, x.shape[-1]).T)
    y = barrier(jnp.dot(kernel, columns, precision="highest"))
    return add_bias(y.T.reshape(*x.shape[:-1], -1), bias)
