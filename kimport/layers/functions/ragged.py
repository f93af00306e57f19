"""Methods of ragged tensors. In the graph all rows have one length; uneven ones run one by one."""

from kimport.graph import Tensor
from kimport.layers.functions.context import Context
from kimport.layers.functions.table import Table

TABLE = Table()
offer = TABLE.offer

PADS_TO_LONGEST = "to_tensor pads nothing, since the rows of an array have one length"


@offer("Tensor.to_tensor", "self, ~default_value=None, ~name=None, !shape=None")
def to_tensor(context: Context, x: Tensor) -> Tensor:
    context.graph.assume(PADS_TO_LONGEST)
    return x.with_mask(None)


@offer("Tensor.row_lengths", "self, !axis=1")
def row_lengths(context: Context, x: Tensor) -> Tensor:
    graph = context.graph
    return graph.broadcast_to(graph.extent(graph.size(x, 1)), [graph.size(x, 0)])
