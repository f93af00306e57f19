"""Where a loop ends and writes its result. XLA fuses all it can, also into loops that it cannot vectorize."""

from collections.abc import Sequence
from typing import Any

from kimport.backends.jax.operations import Routine
from kimport.backends.jax.rewrites.common import Window, barrier, written
from kimport.graph import Builder, Graph, Node, Tensor, ops, passes

_LEAST_VALUES = 2048  # with fewer, a scalar loop takes no longer than a further kernel


def end_loops(graph: Graph) -> Graph:
    ends, outside_loops = _ends(graph), set(graph.nodes)

    def rule(builder: Builder, node: Node, inputs: list[Any]) -> Tensor | None:
        y = node.outputs[0]
        if node not in outside_loops or y.known_size < _LEAST_VALUES:
            return None
        if isinstance(node.op, ops.Linear) and y.rank == 2 and y.shape[0] != 1:
            x, kernel, bias = inputs
            product = written(builder, builder.linear(x, kernel))  # or the next loop would write over it
            return product if bias is None else product + bias
        return written(builder, builder.apply(node.op, *inputs)) if y in ends else None

    return passes.rewrite(graph, rule)


def _ends(graph: Graph) -> set[Tensor]:
    readers = graph.consumers()
    varying = set(graph.arguments)
    sums: dict[Tensor, set[Tensor]] = {}  # the sums of views that are in the loop that makes each tensor
    ends: set[Tensor] = set()
    for node in graph.nodes:
        if varying.isdisjoint(node.operands):
            continue
        varying.update(node.outputs)
        op, y = node.op, node.outputs[0]
        if y.known_size < _LEAST_VALUES:
            continue
        own_readers = readers.get(y, [])
        if isinstance(op, Routine) and op.sums_views:
            sums[y] = {y}
        elif isinstance(op, ops.Pointwise):
            sums[y] = {total for x in node.operands if x not in ends for total in sums.get(x, ())}
        joins_channels = op == ops.Concat(y.rank - 1)  # a loop would choose between the parts value by value
        if joins_channels or (y in sums and _needs_memory(y, own_readers)):
            ends.add(y)
        elif y in sums and any(map(_pads, own_readers)):  # an activation is vectorized there, but no sum
            ends |= sums[y]
        elif sums.get(y) and not all(isinstance(reader.op, ops.Pointwise) for reader in own_readers):
            ends.add(y)
    return ends


def _pads(node: Node) -> bool:
    settings = node.op.settings if isinstance(node.op, Routine) else ()
    windows = [setting for setting in settings if isinstance(setting, Window)]
    return isinstance(node.op, ops.Pad) or any(any(pair) for window in windows for pair in window.pads)


def _needs_memory(x: Tensor, readers: Sequence[Node]) -> bool:
    """Whether x is flattened, after which a loop would divide to find each channel, or written out anyway.

    Then all its readers go behind the barrier. Or one would write over x, which XLA does in scalar code.
    """
    for reader in readers:
        match reader.op:
            case Routine(function=function) if function is barrier:
                return True
            case ops.Reshape() if reader.outputs[0].known_shape[-1:] > x.known_shape[-1:]:
                return True
    return False
