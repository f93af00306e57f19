"""Split off the part of a graph that training cannot change, and run it once instead of in every epoch."""

import math
from collections.abc import Sequence

from kimport.backends.jax.tracing import draws
from kimport.errors import UnsupportedError
from kimport.execution.executor import Executor, fresh_state
from kimport.graph import Array, Graph, Node, Params, Tensor, TensorType, describe_scope, ops, passes
from kimport.graph.passes.host import needs_host

_KEPT_BYTES = 1 << 30  # features beyond this are computed again for each batch


class Trunk:
    """`head` takes the trunk's `features` and gives the graph's results."""

    def __init__(self, graph: Graph, params: Params, trained: Params, arguments: Sequence[Array]) -> None:
        features, head_nodes = _split(graph, trained)
        if host := next(filter(needs_host, head_nodes), None):
            raise UnsupportedError(
                f"{describe_scope(host.scope)} works on strings and has no gradient. Cut it off."
            )
        self.head = passes.extract(head_nodes, features, graph.outputs)
        trunk = passes.Rewriter().run(Graph(graph.inputs, tuple(features), graph.nodes, graph.states))
        self._executor, self._arguments = Executor(trunk, params), arguments
        self._kept = self._compute_all()

    def features(self, rows: Array) -> list[Array]:
        return self._compute(rows) if self._kept is None else [x[rows] for x in self._kept]

    def _compute(self, rows: Array) -> list[Array]:
        return self._executor.run_afresh([x[rows] for x in self._arguments], batch_size=len(rows))

    def _compute_all(self) -> list[Array] | None:
        graph, rows = self._executor.graph, len(self._arguments[0])
        arrays = [*self._arguments, *fresh_state(graph, rows)]
        types = [*map(TensorType.of, arrays)]
        shapes = [y.shape for y in passes.specialize(graph, types).outputs]
        # A size that is still unknown depends on the texts in the batch.
        size = sum(4 * math.prod(n or math.inf for n in shape) for shape in shapes)
        if size > _KEPT_BYTES or not passes.rows_are_independent(graph, types):
            return None
        return self._executor.run_afresh(self._arguments)


def _split(graph: Graph, trained: Params) -> tuple[list[Tensor], list[Node]]:
    """The last batched tensors that no trained weight or random draw reaches, and the nodes after them."""
    changing: set[Node] = set()
    for node in graph.nodes:
        op = node.op
        is_trained = isinstance(op, ops.Weight) and op.name in trained.get(op.path, ())
        if is_trained or draws(node) or any(x.node in changing for x in node.operands):
            changing.add(node)

    def is_feature(x: Tensor) -> bool:
        return x in graph.arguments or (x.node not in changing and x.shape[:1] == (None,))

    read, head = dict.fromkeys(graph.outputs), []
    for node in reversed(graph.nodes):
        if any(y in read and not is_feature(y) for y in node.outputs):
            head.append(node)
            read.update(dict.fromkeys(node.operands))
    return [x for x in read if is_feature(x)], head[::-1]
