"""The standard LSTM, with all four gates from one `tanh`."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from kimport.backends.jax.operations import Routine, Watch
from kimport.backends.jax.rewrites import extremes
from kimport.backends.jax.rewrites.common import static_shape
from kimport.backends.jax.windows import add_bias
from kimport.graph import Builder, Node, Tensor, ops

_State = tuple[jax.Array, jax.Array]


def lstm_gates(builder: Builder, node: Node, inputs: list[Any]) -> tuple[Tensor, ...] | None:
    """sigmoid(z) is (1 + tanh(z / 2)) / 2, and the halving goes into the weights, where it is exact."""
    op = node.op
    if not isinstance(op, ops.Recurrent) or op.cell != "lstm":
        return None
    x, kernel, recurrent_kernel, bias, mask, hidden, memory = inputs
    if (op.activation.function, op.gate_activation.function) != ("tanh", "sigmoid") or x.dtype != "float32":
        return None
    batch, units = static_shape(node.outputs[1])
    halves = np.repeat([0.5, 0.5, 1, 0.5], units)
    weights = [w if w is None else w * halves for w in (kernel, recurrent_kernel, bias)]
    if memory is not None:  # a gate that is almost shut is off by 1e-7, which a large memory would magnify
        memory = builder.apply(Watch(extremes.large), memory)
    states = [
        builder.full([batch, units], 0, x.dtype) if state is None else state for state in (hidden, memory)
    ]
    return builder.emit(Routine(_lstm, (op.reverse,), node.types), x, *weights, mask, *states)


@partial(jax.jit, static_argnums=7)
def _lstm(
    x: jax.Array,
    kernel: jax.Array,
    recurrent_kernel: jax.Array,
    bias: jax.Array | None,
    mask: jax.Array | None,
    hidden: jax.Array,
    memory: jax.Array,
    reverse: bool,
) -> list[jax.Array]:
    def step(state: _State, now: tuple[jax.Array, jax.Array | None]) -> tuple[_State, jax.Array]:
        (hidden, memory), (given, valid) = state, now
        summed = add_bias(given, bias) + jnp.dot(hidden, recurrent_kernel, precision="highest")
        admit, keep, candidate, emit = jnp.split(lax.tanh(summed), 4, axis=1)
        memory = (0.5 * keep + 0.5) * memory + (0.5 * admit + 0.5) * candidate
        hidden = (0.5 * emit + 0.5) * lax.tanh(memory)
        if valid is not None:
            hidden, memory = (
                jnp.where(valid[:, None], *pair) for pair in zip((hidden, memory), state, strict=True)
            )
        return (hidden, memory), hidden

    projected = jnp.dot(x.swapaxes(0, 1), kernel, precision="highest")
    last, sequence = lax.scan(
        step, (hidden, memory), (projected, None if mask is None else mask.T), reverse=reverse
    )
    return [sequence.swapaxes(0, 1), *last]
