"""The operations that exist only on the way to Keras."""

from collections.abc import Sequence
from typing import Any

from kimport.backends.keras.wiring import KerasLayer
from kimport.graph import Builder, Scope, Shape, Tensor, TensorType, ops
from kimport.layers.nests import leaves, map_leaves


class Inexpressible(Exception):
    """No KimportError, so that it passes the layers around it without gaining their names."""

    def __init__(self, scope: Scope, reason: str) -> None:
        self.scope, self.reason = scope, reason


class Slot:
    """The place of an operand among a call's arguments."""


class LayerCall(ops.Op, frozen=True):
    """A call of a Keras layer or model."""

    layer: KerasLayer
    arguments: Any  # [args, kwargs]
    types: Sequence[TensorType]
    keeps_rows: bool = True  # whether the results have the operands' batch size

    def infer(self, *inputs: Tensor) -> list[TensorType]:
        return list(self.types)

    def labels(self, *inputs: Tensor) -> ops.Labels:
        rows = [0] if self.keeps_rows else []
        return ops.Labels([rows] * len(inputs), [rows] * len(self.types))


def call_layer(
    graph: Builder,
    layer: KerasLayer,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    types: Sequence[TensorType],
    keeps_rows: bool = True,
) -> tuple[Tensor, ...]:
    arguments = [list(args), kwargs]
    op = LayerCall(layer, map_leaves(arguments, Tensor, lambda _: Slot()), types, keeps_rows)
    return graph.emit(op, *leaves(arguments, Tensor))


class Unmasked(ops.Pointwise, frozen=True):
    """A copy, which Keras's own mask does not follow."""


class Ones(ops.Op, frozen=True):
    """A vector of ones as long as one axis. Keras's nodes cannot ask for a size, so this measures it."""

    axis: int

    def infer(self, x: Tensor) -> TensorType:
        return TensorType((x.shape[self.axis],), "int64")


class Sorted(ops.Op, frozen=True):
    """Along the last axis, whose size need not be known."""

    def labels(self, x: Tensor) -> ops.Labels:
        return ops.Labels([[0]], [[0]])


class FixedReshape(ops.Op, frozen=True):
    """To a shape with one unknown size, or with `keeps_rows` one more in the first place."""

    shape: Shape
    keeps_rows: bool = False

    def infer(self, x: Tensor) -> TensorType:
        return TensorType(self.shape, x.dtype)
