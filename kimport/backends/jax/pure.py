"""A graph as a pure function of its weights and arguments, with no rewrite for speed."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from msgspec.structs import replace

from kimport.backends.forking import require_jax_threads
from kimport.backends.jax.operations import is_native
from kimport.backends.jax.tracing import exact_types, trace
from kimport.errors import InputError, format_shape
from kimport.graph import FLOATS, Builder, Graph, Node, Tensor, TensorType, ops, passes

Weights = Mapping[str, Mapping[str, ArrayLike]]
_Function = Callable[[list[ArrayLike], jax.Array | None], list[jax.Array]]

_COMPARING = ("maximum", "minimum", "relu", "relu6")  # they lose NaN where XLA fuses them into a sum
# Kept so that a second eager call does not compile again.
_FUNCTIONS: WeakKeyDictionary[Graph, dict[tuple[TensorType, ...], tuple[list[ops.Weight], _Function]]]
_FUNCTIONS = WeakKeyDictionary()


def apply(
    graph: Graph, params: Weights, arguments: Sequence[ArrayLike], key: jax.Array | None = None
) -> list[jax.Array]:
    """`graph.results` for `graph.arguments`. Works under `jax.jit`, `jax.grad` and `jax.vmap`."""
    require_jax_threads()
    pairs = zip(graph.arguments, arguments, strict=True)
    types = tuple(TensorType(jnp.shape(array), x.dtype) for x, array in pairs)
    functions = _FUNCTIONS.setdefault(graph, {})
    if types not in functions:
        static = passes.expand(
            passes.with_layout(passes.specialize(graph, types), channels_last=True), is_native
        )
        static = passes.rewrite(static, _keep_nan)
        weights = {node.outputs[0]: node.op for node in static.nodes if isinstance(node.op, ops.Weight)}
        functions[types] = [*weights.values()], jax.jit(partial(_call, static, [*weights, *static.arguments]))
    wanted, function = functions[types]
    arrays = [*(look_up(params, weight) for weight in wanted), *arguments]
    if not jax.enable_x64.value and any(isinstance(x, jax.core.Tracer) for x in arrays):
        if any(weight.type.dtype == "float64" for weight in wanted):
            raise InputError(
                "jax.jit, jax.grad and jax.vmap round a float64 model to float32 while 64-bit types "
                "are off. Call them inside `with jax.enable_x64(True):`, or load with dtype='float32'."
            )
        # A tracer can hide a 64-bit NumPy array behind a 32-bit type; a copy made out here is what it says.
        arrays = [jnp.copy(x) if isinstance(x, jax.core.Tracer) else x for x in arrays]
    with exact_types():
        return function(arrays, key)


def _keep_nan(builder: Builder, node: Node, inputs: list[Any]) -> Tensor | None:
    """With its default options, which the caller's `jax.jit` has, XLA's maxima and minima pass over NaN."""
    op = node.op
    if node.types[0].dtype not in FLOATS:
        return None
    if isinstance(op, ops.Pool | ops.Reduce) and op.reduction in ("max", "min"):
        marks = builder.cast(builder.math("isnan", *inputs), node.types[0].dtype)
        is_nan = builder.apply(replace(op, reduction="max"), marks) > 0
    elif isinstance(op, ops.Elementwise | ops.Activation) and op.function in _COMPARING:
        is_nan = reduce(operator.or_, (builder.math("isnan", x) for x in inputs))
    else:
        return None
    return builder.where(is_nan, math.nan, builder.apply(op, *inputs))


def _call(
    graph: Graph, sources: Sequence[Tensor], arrays: Sequence[ArrayLike], key: jax.Array | None
) -> list[jax.Array]:
    known = {x: jnp.asarray(a, x.dtype) for x, a in zip(sources, arrays, strict=True)}
    return trace(graph, known, key)[0]


def look_up(params: Weights, weight: ops.Weight) -> ArrayLike:
    where = f"params[{weight.path!r}][{weight.name!r}]"
    own = params.get(weight.path) if isinstance(params, Mapping) else None
    array = own.get(weight.name) if isinstance(own, Mapping) else None
    if array is None:
        raise InputError(f"{where} is missing. Start from model.params.")
    if jnp.shape(array) != weight.type.shape:
        expected, given = format_shape(weight.type.shape), format_shape(jnp.shape(array))
        raise InputError(f"{where} must have the shape {expected}, but has {given}")
    return array
