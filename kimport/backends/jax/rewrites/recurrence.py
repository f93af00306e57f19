"""The forms in which the standard recurrent cells run on the CPU."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from kimport.backends.jax.operations import Routine, Watch
from kimport.backends.jax.rewrites import extremes
from kimport.backends.jax.rewrites.common import written
from kimport.backends.jax.rewrites.spare_columns import widened
from kimport.backends.jax.windows import add_bias
from kimport.graph import Builder, Node, Tensor, ops
from kimport.graph.ops.recurrence import RecurrentOperands, scan_cell

_State = tuple[jax.Array, jax.Array]

_LEAST_ROWS = 16  # with fewer, packing the kernel at each step costs more than the product


def project_in_loop(builder: Builder, node: Node, inputs: list[Any]) -> list[Tensor] | None:
    """For a batch, the gates' inputs of all steps would leave the cache, and be transposed as well."""
    op = node.op
    if not isinstance(op, ops.Recurrent) or inputs[0].known_shape[0] < _LEAST_ROWS:
        return None
    activate, gate = (partial(builder.apply, function) for function in (op.activation, op.gate_activation))

    def project(x: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
        return written(builder, builder.linear(x, kernel, bias))  # or the gates' loop is not vectorized

    operands = RecurrentOperands(*inputs)
    return scan_cell(builder, op.cell, operands, activate, gate, op.reset_after, op.reverse, project=project)


def lstm_gates(builder: Builder, node: Node, inputs: list[Any]) -> tuple[Tensor, ...] | None:
    """sigmoid(z) is (1 + tanh(z / 2)) / 2, and the halving goes into the weights, where it is exact."""
    op = node.op
    if not isinstance(op, ops.Recurrent) or op.cell != "lstm":
        return None
    x, kernel, recurrent_kernel, bias, mask, hidden, memory = inputs
    if (op.activation.function, op.gate_activation.function) != ("tanh", "sigmoid") or x.dtype != "float32":
        return None
    batch, units = node.outputs[1].known_shape
    halves = np.repeat([0.5, 0.5, 1, 0.5], units)
    weights = [
        widened(builder, kernel * halves),
        widened(builder, recurrent_kernel * halves) if batch > 1 else recurrent_kernel * halves,
        bias if bias is None else bias * halves,
    ]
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
    in_loop = len(x) >= _LEAST_ROWS  # as in `project_in_loop`
    project = partial(jnp.dot, precision="highest")
    gates = 4 * hidden.shape[1]  # the kernels may have spare columns

    def step(state: _State, now: tuple[jax.Array, jax.Array | None]) -> tuple[_State, jax.Array]:
        (hidden, memory), (given, valid) = state, now
        given = project(given, kernel) if in_loop else given
        summed = add_bias(given[:, :gates], bias) + project(hidden, recurrent_kernel)[:, :gates]
        admit, keep, candidate, emit = jnp.split(lax.tanh(summed), 4, axis=1)
        memory = (0.5 * keep + 0.5) * memory + (0.5 * admit + 0.5) * candidate
        hidden = (0.5 * emit + 0.5) * lax.tanh(memory)
        if valid is not None:
            hidden, memory = (
                jnp.where(valid[:, None], *pair) for pair in zip((hidden, memory), state, strict=True)
            )
        return (hidden, memory), hidden

    steps = x.swapaxes(0, 1) if in_loop else project(x.swapaxes(0, 1), kernel)
    last, sequence = lax.scan(
        step, (hidden, memory), (steps, None if mask is None else mask.T), reverse=reverse
    )
    return [sequence.swapaxes(0, 1), *last]
