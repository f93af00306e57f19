"""Tell whether two graphs compute the same, by a digest of each."""

import hashlib
from collections.abc import Callable, Sequence

import numpy as np

from kimport.graph.values import Array, Graph, Node, Tensor, needed_nodes


def graph_digest(graph: Graph, sources: Sequence[Tensor], describe: Callable[[Node], object]) -> str:
    """Of the way from `sources` to the results: its wiring, and the `repr` of each node's description.

    The nodes' order does not count. One that is described as None hands its operand on.
    """
    known: dict[Tensor | None, str] = {None: ""} | {x: f"source {index}" for index, x in enumerate(sources)}
    for node in needed_nodes(graph.nodes, graph.results, set(sources)):
        description, operands = describe(node), [known[x] for x in node.inputs]
        digest = hashlib.sha256(repr((description, operands)).encode()).hexdigest()
        known |= {y: operands[0] if description is None else f"{digest} {y.index}" for y in node.outputs}
    return repr([known[y] for y in graph.results])


def array_digest(array: Array | np.generic) -> str:
    """`repr` would abridge it."""
    content = repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes()
    return f"{array.dtype} {array.shape} {hashlib.sha256(content).hexdigest()}"
