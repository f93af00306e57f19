"""The operation graph that layers lower to and back ends read. Plain data and NumPy."""

from kimport.graph import ops
from kimport.graph.builder import Axes, Builder, resolve_axes, resolve_axis
from kimport.graph.ops.base import require_rank
from kimport.graph.values import (
    DTYPES,
    FLOATS,
    INTEGERS,
    Array,
    Carried,
    Dim,
    Extent,
    Frame,
    Graph,
    Node,
    Operand,
    Params,
    Scope,
    Shape,
    ShapeError,
    Tensor,
    TensorType,
    all_of,
    describe_scope,
    fits,
    needed_nodes,
    product,
    scope_path,
)
