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
        sizes = [size_in_bytes(x) for x in (*graph.arguments, *(y for node in nodes for y in node.outputs))]
        products = sum(map(_multiplications, nodes))
        fetched = sum(_fetched_bytes(node, weights) for node in nodes)
        seconds = sum(sizes) / _BYTES_A_SECOND + products / _MULTIPLICATIONS_A_SECOND
        return cls(max([1, *sizes]), seconds, fetched / _WEIGHT_BYTES_A_SECOND)


def size_in_bytes(x: Tensor) -> int:
    return x.known_size * np.dtype(x.dtype).itemsize


def _steps(node: Node) -> int:
    if isinstance(node.op, ops.Scan):
        return node.operands[node.op.carries].known_shape[1]
    return node.operands[0].known_shape[1] if isinstance(node.op, ops.Recurrent) else 1


def _fetched_bytes(node: Node, weights: Container[Tensor]) -> int:
    if isinstance(node.op, ops.Embedding | ops.Gather):  # only the rows that are asked for
        return 0
    return _steps(node) * sum(size_in_bytes(x) for x in node.operands if x in weights)


def _multiplications(node: Node) -> int:
    y = node.outputs[0]
    match node.op, node.operands:
        case ops.Conv(), [_, kernel, *_]:
            return y.known_size * math.prod(kernel.known_shape[1:])
        case ops.ConvTranspose(), [x, kernel, *_]:
            return x.known_size * math.prod(kernel.known_shape[1:])
        case ops.Linear() | ops.MatMul(), [x, *_]:
            return y.known_size * x.known_shape[-1]
        case ops.Einsum(terms=terms), operands:
            sizes = dict(zip("".join(terms), (n for x in operands for n in x.known_shape), strict=True))
            return math.prod(sizes.values())
        case ops.Recurrent(), [x, kernel, recurrent_kernel, *_]:
            return x.known_shape[0] * _steps(node) * (kernel.known_size + recurrent_kernel.known_size)
        case ops.Scan(body=body), _:
            return _steps(node) * sum(map(_multiplications, body.nodes))
    return 0
