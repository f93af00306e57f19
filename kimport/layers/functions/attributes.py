"""The attributes and methods of tensors, arrays, shapes and dtypes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from kimport.graph import FLOATS, Tensor
from kimport.layers.functions import conversion as to
from kimport.layers.functions import shaping
from kimport.layers.functions.context import (
    Callee,
    Context,
    DType,
    Fields,
    OpenSize,
    Scope,
    StaticShape,
    Untranslatable,
    describe,
)  # fmt: skip
from kimport.layers.functions.selection import dtype_range
from kimport.layers.functions.table import FUNCTIONS, Table

TABLE = Table()
offer = TABLE.offer

_KINDS = {Tensor: "Tensor", np.ndarray: "Tensor", StaticShape: "Shape", Scope: "Scope"}  # in the table
PADS_TO_LONGEST = "to_tensor pads nothing, since the rows of an array have one length"


@dataclass(frozen=True)
class _Method(Callee):
    name: str  # in the table
    owner: object

    def call(self, context: Context, arguments: Sequence[object], keywords: Mapping[str, object]) -> object:
        function = FUNCTIONS[self.name]
        if isinstance(self.owner, np.ndarray):
            result = function.call(context.for_constants(), [self.owner, *arguments], keywords)
            return to.as_numpy_shares(self.name, self.owner, to.to_python(result))
        return function.call(context, [self.owner, *arguments], keywords)


def attribute(context: Context, owner: object, name: str) -> object:
    properties = _properties(context, owner, name)
    if name in properties:
        return properties[name]
    kind = next((word for kind, word in _KINDS.items() if isinstance(owner, kind)), "")
    if f"{kind}.{name}" in FUNCTIONS:
        return _Method(f"{kind}.{name}", owner)
    raise Untranslatable(f"the attribute {name[:40]!r} of {describe(owner)} is not supported")


def _properties(context: Context, owner: object, name: str) -> Mapping[str, object]:
    match owner:
        case Tensor() | np.ndarray() if name == "T":
            return {name: _Method("K.transpose", owner).call(context, [], {})}
        case np.ndarray():
            return {
                "shape": owner.shape,
                "ndim": owner.ndim,
                "size": owner.size,
                "dtype": DType(owner.dtype.name),
            }
        case Tensor() if name == "shape" and not context.conventions.has_static_shapes:
            return {name: shaping.shape(context, owner)}
        case Tensor() if name in ("shape", "_keras_shape"):
            return dict.fromkeys(["shape", "_keras_shape"], shaping.static_shape(context, owner))
        case Tensor() if name == "size":
            return {name: shaping.size(context.graph, owner)}
        case Tensor():
            return {"ndim": owner.rank, "dtype": DType(owner.dtype), "_keras_mask": owner.mask}
        case StaticShape():
            return {"ndims": len(owner), "rank": len(owner), "dims": list(owner)}
        case DType() if name in ("min", "max") and owner not in ("bool", "string"):
            return dict(zip(["min", "max"], dtype_range(owner), strict=True))
        case DType():
            return dict.fromkeys(["name", "base_dtype", "as_numpy_dtype"], owner) | {
                "is_floating": owner in FLOATS
            }
        case Fields(values):
            return values
        case int() | OpenSize():  # a Dimension of TensorFlow 1
            return {"value": owner}
    return {}


@offer("Shape.concatenate")
def concatenate_shapes(context: Context, first: list[object], second: list[object]) -> StaticShape:
    return StaticShape([*first, *second])


@offer("Tensor.tolist")
def to_list(context: Context, x: Tensor) -> object:
    context.spend(to.constant(context, x).size)
    return to.constant(context, x).tolist()


@offer("Tensor.to_tensor", "self, ~default_value=None, ~name=None, !shape=None")
def to_tensor(context: Context, x: Tensor) -> Tensor:
    """In the graph all rows of a ragged tensor have one length; uneven ones run one by one."""
    context.graph.assume(PADS_TO_LONGEST)
    return x.with_mask(None)


@offer("Tensor.row_lengths", "self, !axis=1")
def row_lengths(context: Context, x: Tensor) -> Tensor:
    graph = context.graph
    return graph.broadcast_to(graph.extent(graph.size(x, 1)), [graph.size(x, 0)])
