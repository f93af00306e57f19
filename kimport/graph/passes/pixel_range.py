"""Whether a graph shows that an input takes pixels from 0 to 255."""

from kimport.graph import ops
from kimport.graph.ops.sources import computed
from kimport.graph.values import Graph, Node, Params, Tensor

_PIXEL_SIZED = 32  # a mean or a divisor this large suits values up to 255, and none up to 1
_DEEPEST_CONSTANT = 8
_LEARNED = (ops.Conv, ops.ConvTranspose, ops.Linear, ops.MatMul, ops.Recurrent, ops.Scan, ops.Embedding)


def scales_pixels(graph: Graph, params: Params, x: Tensor) -> bool:
    """Whether an input takes bytes, or is brought down from 0 to 255 on every way to a learned layer."""
    if x.dtype == "uint8":
        return True
    consumers = graph.consumers()
    raw, seen = [x], {x}
    for tensor in raw:
        if tensor in graph.outputs:
            return False
        for node in consumers.get(tensor, ()):
            if isinstance(node.op, _LEARNED):
                return False
            if not isinstance(node.op, ops.Size) and not _shrinks(node, params):
                raw += [y for y in node.outputs if y not in seen]
                seen.update(node.outputs)
    return True


def _shrinks(node: Node, params: Params) -> bool:
    """Whether the operation takes off a mean, or divides by a range, that only raw pixels have."""
    function = node.op.function if isinstance(node.op, ops.Elementwise) else None
    if function not in ("add", "subtract", "multiply", "divide") and not isinstance(node.op, ops.BatchNorm):
        return False
    operands = node.operands if function in ("add", "multiply") else node.operands[1:2]
    values = [value for x in operands if (value := computed(x, params, _DEEPEST_CONSTANT)) is not None]
    if not values or not values[0].size:
        return False
    typical = float(values[0].astype(float).mean())
    if function == "multiply":
        return 0 < abs(typical) <= 1 / _PIXEL_SIZED
    return (-typical if function == "add" else typical) >= _PIXEL_SIZED
