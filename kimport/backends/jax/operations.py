"""The table from operation to JAX code. Each entry takes the operation, then its operands."""

from collections.abc import Callable, Hashable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from kimport.backends.jax import windows
from kimport.graph import Array, Node, Tensor, TensorType, ops
from kimport.graph.ops.elementwise import FUNCTIONS

Function = Callable[..., jax.Array]
Lowering = Callable[..., jax.Array | Sequence[jax.Array]]

_NOT_IN_NUMPY: dict[str, Function] = {"erf": lax.erf, "sigmoid": lax.logistic}
_FUNCTIONS: dict[str, Function] = {name: _NOT_IN_NUMPY.get(name) or getattr(jnp, name) for name in FUNCTIONS}

# Composed from `maximum`, these would have the wrong gradient at 0, where padding and dead units lie.
_ACTIVATIONS: dict[str, Function] = {"relu": jax.nn.relu, "relu6": jax.nn.relu6, "softplus": jax.nn.softplus}


class Routine(ops.Op, frozen=True):
    """One of this back end's own JAX functions, put in by a rewrite: `function(*operands, *settings)`."""

    function: Lowering
    settings: tuple[Hashable, ...]
    types: tuple[TensorType, ...]
    sums_views: bool = False  # whether it ends in a loop that adds up several weighted views

    def infer(self, *inputs: Tensor | None) -> list[TensorType]:
        return list(self.types)


def any_set(flags: Array) -> bool:
    return any(flags.flat)  # for a few values, several times quicker than NumPy's own


class Watch(ops.Op, frozen=True):
    """The identity. The program hands out `measure(x)`, and if that is `alarming`, no result counts.

    NumPy judges the measure, which spares compiling. It has axes in front for devices and a loop's steps.
    """

    measure: Function
    error: str = ""  # what the caller is told; without one, the plain form of the graph runs instead
    alarming: Callable[[Array], bool] = any_set


def is_native(node: Node) -> bool:
    if isinstance(node.op, ops.Activation):
        return node.op.function in _ACTIVATIONS
    return type(node.op) in LOWERINGS


def accumulating(lowering: Lowering) -> Lowering:
    """Run a lowering that sums in float32 where its operands have 16 bits. `trace` rounds the result."""

    def widened(op: ops.Op, x: jax.Array, *others: jax.Array | None) -> jax.Array | Sequence[jax.Array]:
        if x.dtype not in (jnp.float16, jnp.bfloat16):
            return lowering(op, x, *others)
        wide = [operand if operand is None else operand.astype(np.float32) for operand in (x, *others)]
        return lowering(op, *wide)

    return widened


def _sizes(sizes: Sequence[Array]) -> list[int]:
    return [int(size) for size in sizes]


def _matmul(op: ops.Op, a: jax.Array, b: jax.Array) -> jax.Array:
    if b.ndim > 2:
        return jnp.matmul(a, b, precision=lax.Precision.HIGHEST)
    return lax.dot_general(a, b, (((a.ndim - 1,), (0,)), ((), ())), precision=lax.Precision.HIGHEST)


def _linear(op: ops.Linear, x: jax.Array, kernel: jax.Array, bias: jax.Array | None) -> jax.Array:
    return windows.add_bias(_matmul(op, x, kernel), bias)


def _slice(op: ops.Slice, x: jax.Array, *ends: Array | None) -> jax.Array:
    first, last = (end if end is None else int(end) for end in ends)
    start, stop, step = slice(first, last, op.step).indices(x.shape[op.axis])
    return lax.slice_in_dim(x, start, max(start, stop), step, op.axis)


def _pad(op: ops.Pad, x: jax.Array) -> jax.Array:
    if op.mode == "constant":
        return lax.pad(x, np.array(op.value).astype(x.dtype), [(*pair, 0) for pair in op.pads])
    return jnp.pad(x, op.pads, op.mode)


def _gather(op: ops.Gather, x: jax.Array, indices: jax.Array | Array) -> jax.Array:
    size = x.shape[op.axis]
    if isinstance(indices, np.ndarray):  # constants, which the builder has checked
        return jnp.take(x, (indices % size).astype(np.int32), op.axis, mode="clip")
    return jnp.take(x, _narrow(indices, size), op.axis, mode="fill")


def _take_along(op: ops.TakeAlong, x: jax.Array, indices: jax.Array) -> jax.Array:
    return jnp.take_along_axis(x, _narrow(indices, x.shape[op.axis]), op.axis, mode="fill")


def _narrow(indices: jax.Array, size: int) -> jax.Array:
    """As int32, which gradients need where 64-bit types are off. What is out of range stays so."""
    return jnp.clip(indices, -size - 1, size).astype(np.int32)


def _extreme(op: ops.ArgExtreme, x: jax.Array) -> jax.Array:
    return lax.expand_dims((lax.argmax if op.largest else lax.argmin)(x, op.axis, np.int32), [op.axis])


LOWERINGS: dict[type[ops.Op], Lowering] = {
    Routine: accumulating(lambda op, *operands: op.function(*operands, *op.settings)),
    Watch: lambda op, x: x,
    ops.Elementwise: lambda op, *operands: _FUNCTIONS[op.function](*operands),
    ops.Activation: lambda op, x: _ACTIVATIONS[op.function](x),
    ops.Cast: lambda op, x: lax.convert_element_type(x, op.dtype),
    ops.MatMul: accumulating(_matmul),
    ops.Linear: accumulating(_linear),
    ops.Einsum: accumulating(lambda op, *xs: jnp.einsum(op.equation, *xs, precision=lax.Precision.HIGHEST)),
    ops.Conv: accumulating(windows.convolve),
    ops.ConvTranspose: accumulating(windows.convolve_transposed),
    ops.Pool: accumulating(windows.pool),
    ops.Reduce: accumulating(lambda op, x: getattr(jnp, op.reduction)(x, op.axes, keepdims=op.keepdims)),
    ops.CumSum: accumulating(lambda op, x: lax.cumsum(x, op.axis)),
    ops.Softmax: accumulating(lambda op, x: (jax.nn.log_softmax if op.log else jax.nn.softmax)(x, op.axis)),
    ops.ArgExtreme: _extreme,
    ops.TopK: lambda op, x, count: lax.top_k(x, int(count)),
    ops.Range: lambda op, size: lax.iota(np.int64, int(size)),
    ops.Reshape: lambda op, x, *sizes: x.reshape(_sizes(sizes)),
    ops.BroadcastTo: lambda op, x, *sizes: jnp.broadcast_to(x, _sizes(sizes)),
    ops.ExpandDims: lambda op, x: lax.expand_dims(x, op.axes),
    ops.Squeeze: lambda op, x: lax.squeeze(x, op.axes),
    ops.Transpose: lambda op, x: lax.transpose(x, op.order),
    ops.Concat: lambda op, *parts: lax.concatenate(parts, op.axis),
    ops.Flip: lambda op, x: lax.rev(x, [op.axis]),
    ops.Slice: _slice,
    ops.Pad: _pad,
    ops.Gather: _gather,
    ops.TakeAlong: _take_along,
}
