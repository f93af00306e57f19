"""Operations that bring values into a graph, or call code outside it."""

from collections.abc import Callable
from typing import Any, Literal

from kimport.graph.ops.base import Labels, Op, aligned_labels
from kimport.graph.values import Array, Shape, Tensor, TensorType


class Input(Op, frozen=True):
    name: str
    type: TensorType

    def infer(self) -> TensorType:
        return self.type


class State(Op, frozen=True):
    """An optional input; see `Carried`."""

    name: str
    type: TensorType

    def infer(self) -> TensorType:
        return self.type


class Weight(Op, frozen=True):
    """`params[path][name]`, cast to `type.dtype`. Statistics are not `trainable`."""

    path: str
    name: str
    type: TensorType
    trainable: bool = True

    def infer(self) -> TensorType:
        return self.type


class Constant(Op, frozen=True):
    value: Array

    def infer(self) -> TensorType:
        return TensorType.of(self.value)


class Random(Op, frozen=True):
    """(*sizes): fresh samples of the standard normal, or of the uniform distribution on [0, 1)."""

    distribution: Literal["normal", "uniform"]
    dtype: str

    def infer(self, *sizes: Tensor) -> TensorType:
        return TensorType(tuple(size.static for size in sizes), self.dtype)


class Host(Op, frozen=True):
    """A NumPy function of ours that treats each row on its own: strings and hashes.

    It runs before or after the jitted part (see `passes.host`), and no export can hold it.
    Strings are arrays of dtype object that hold `str`.
    """

    function: Callable[..., Array]
    dtype: str
    example_shape: Shape | None = None  # of the result; None where it maps each value on its own

    def infer(self, *inputs: Tensor) -> TensorType:
        shape = inputs[0].shape
        return TensorType(
            shape if self.example_shape is None else (shape[0], *self.example_shape), self.dtype
        )

    def labels(self, *inputs: Tensor) -> Labels:
        return aligned_labels(inputs) if self.example_shape is None else Labels([[0]] * len(inputs), [[0]])


class Foreign(Op, frozen=True):
    """The user's own JAX function of the operands, which returns a list. No export can hold it."""

    function: Callable[..., Any]
    result_types: Callable[..., list[TensorType]]  # of the operands' types

    def infer(self, *inputs: Tensor) -> list[TensorType]:
        return self.result_types(*(x.type for x in inputs))
