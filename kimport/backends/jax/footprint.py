"""A rough measure of what a graph costs to run, from its shapes alone."""

import math
from collections.abc import Container
from typing import NamedTuple

import numpy as np

from kimport.backends.jax.weights import recipes
from kimport.graph import Graph, Node, Tensor, ops

# One core of a current CPU.
_BYTES_A_SECOND = 20e9
_MULTIPLICATIONS_A_SECOND = 50e9
_WEIGHT_BYTES_A_SECOND = 10e9  # they are packed on the way


class Footprint(NamedTuple):
    largest_bytes: int  # of one tensor
    seconds: float  # on one core, apart from fetching weights: this grows with the batch
    weight_seconds: float  # and this does not

    @classmethod
    def of(cls, graph: Graph) -> "Footprint":
        """All sizes in `graph` are known."""
        weights = recipes(graph)
        nodes = [node for node in graph.nodes if node.inputs and node.outputs[0] not in weights]
        sizes = [_bytes(x) for x in (*graph.arguments, *(y for node in nodes for y in node.outputs))]
        products = sum(map(_multiplications, nodes))
        fetched = sum(_fetched_bytes(node, weights) for node in nodes)
        seconds = sum(sizes) / _BYTES_A_SECOND + products / _MULTIPLICATIONS_A_SECOND
        return cls(max([1, *sizes]), seconds, fetched / _WEIGHT_BYTES_A_SECOND)


def _values(x: Tensor, first_axis: int = 0) -> int:
    return math.prod(n or 0 for n in x.shape[first_axis:])


def _bytes(x: Tensor) -> int:
    return _values(x) * np.dtype(x.dtype).itemsize


def _steps(node: Node) -> int:
    if isinstance(node.op, ops.Scan):
        return node.operands[node.op.carries].shape[1] or 0
    return (node.operands[0].shape[1] or 0) if isinstance(node.op, ops.Recurrent) else 1


def _fetched_bytes(node: Node, weights: Container[Tensor]) -> int:
    if isinstance(node.op, ops.Embedding | ops.Gather):  # only the rows that are asked for
        return 0
    return _steps(node) * sum(_bytes(x) for x in node.operands if x in weights)


def _multiplications(node: Node) -> int:
    y = node.outputs[0]
    match node.op, node.operands:
        case ops.Conv(), [_, kernel, *_]:
            return _values(y) * _values(kernel, 1)
        case ops.ConvTranspose(), [x, kernel, *_]:
            return _values(x) * _values(kernel, 1)
        case ops.Linear() | ops.MatMul(), [x, *_]:
            return _values(y) * (x.shape[-1] or 0)
        case ops.Einsum(terms=terms), operands:
            sizes = dict(zip("".join(terms), (n or 0 for x in operands for n in x.shape), strict=True))
            return math.prod(sizes.values())
        case ops.Recurrent(), [x, kernel, recurrent_kernel, *_]:
            return (x.shape[0] or 0) * _steps(node) * (_values(kernel) + _values(recurrent_kernel))
        case ops.Scan(body=body), _:
            return _steps(node) * sum(map(_multiplications, body.nodes))
    return 0
