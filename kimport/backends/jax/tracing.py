"""Trace a graph whose sizes are all known, and whose operations are all native, with JAX."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from kimport.backends.jax.operations import LOWERINGS, Watch
from kimport.errors import InputError, UnsupportedError, printable
from kimport.graph import Graph, Node, Tensor, describe_scope, needed_nodes, ops, scope_path

Value = Any  # a JAX array or tracer, or a NumPy array for a constant
Measures = dict[Node, jax.Array]  # what each Watch hands out
exact_types = partial(jax.enable_x64, True)  # lets the graph's 64-bit types through, in this thread
_SAMPLERS = {"normal": jax.random.normal, "uniform": jax.random.uniform}


def trace(
    graph: Graph, known: Mapping[Tensor, Value], key: jax.Array | None
) -> tuple[list[jax.Array], Measures]:
    """The graph's results. `known` holds its arguments, and its weights or what is made of them."""
    values = dict(known)
    measures: Measures = {}
    for position, node in enumerate(needed_nodes(graph.nodes, graph.results, known)):
        if isinstance(node.op, ops.Constant):
            values[node.outputs[0]] = node.op.value
            continue
        operands = [x if x is None else values[x] for x in node.inputs]
        own_key = jax.random.fold_in(key, position) if key is not None and draws(node) else None
        with jax.named_scope(printable(scope_path(node.scope)) or "model"):
            made = _lower(node, operands, own_key, measures)
            for y, value in zip(node.outputs, made if isinstance(made, Sequence) else [made], strict=True):
                assert value.shape == y.shape, f"{node} made {value.shape}, not {y.shape}"
                values[y] = value if value.dtype == y.dtype else value.astype(y.dtype)
    return [jnp.asarray(values[y]) for y in graph.results], measures


def watches_in(graph: Graph) -> dict[Node, Watch]:
    return {node: node.op for node in graph.walk() if isinstance(node.op, Watch)}


def draws(node: Node) -> bool:
    """Whether a node needs a random key."""
    body = node.op.subgraph
    return isinstance(node.op, ops.Random) or (body is not None and any(map(draws, body.nodes)))


def _lower(
    node: Node, operands: list[Value], key: jax.Array | None, measures: Measures
) -> jax.Array | Sequence[jax.Array]:
    op = node.op
    if isinstance(op, Watch):
        measures[node] = op.measure(*operands)
    if lowering := LOWERINGS.get(type(op)):
        return lowering(op, *operands)
    if isinstance(op, ops.Scan):
        return _scan(op, operands, key, measures)
    if isinstance(op, ops.Foreign):
        return _call_foreign(node, op, operands)
    if not isinstance(op, ops.Random):
        raise UnsupportedError(
            f"{describe_scope(node.scope)} needs {type(op).__name__}, which JAX cannot run"
        )
    if key is None:
        raise InputError(f"{describe_scope(node.scope)} draws random numbers: pass key=jax.random.key(0)")
    return _SAMPLERS[op.distribution](key, [int(size) for size in operands], jnp.dtype(op.dtype))


def _scan(op: ops.Scan, operands: list[Value], key: jax.Array | None, measures: Measures) -> list[jax.Array]:
    first, given, captured = op.split(operands)
    sequences = [jnp.moveaxis(x, 1, 0) for x in given]
    keys = None if key is None else jax.random.split(key, len(sequences[0]))
    watches = watches_in(op.body)

    def step(carries: list[Value], now: tuple[list[Value], Value]) -> tuple[list[Value], Value]:
        known = dict(zip(op.body.inputs, [*carries, *now[0], *captured], strict=True))
        results, own = trace(op.body, known, now[1])
        return results[: op.carries], (results[op.carries :], [own[node] for node in watches])

    last, (stacked, measured) = lax.scan(step, list(first), (sequences, keys), reverse=op.reverse)
    measures.update(zip(watches, measured, strict=True))
    return [*last, *(jnp.moveaxis(y, 0, 1) for y in stacked)]


def _call_foreign(node: Node, op: ops.Foreign, operands: list[Value]) -> list[jax.Array]:
    """The user's function sees 64-bit defaults only where it deals in such types."""
    wide = any(x.dtype.endswith("64") for x in (*node.operands, *node.outputs))
    with jax.enable_x64(wide), jax.default_matmul_precision("highest"):
        return [jnp.asarray(y) for y in op.function(*(jnp.asarray(x) for x in operands))]
