"""Operations that bring values into a graph, or call code outside it."""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from kimport.graph.ops.base import Labels, Op, aligned_labels, fold
from kimport.graph.values import Array, Graph, Params, Shape, ShapeError, Tensor, TensorType


class Input(Op, frozen=True):
    name: str
    type: TensorType

    def infer(self) -> TensorType:
        return self.type


class State(Op, frozen=True):
    """An optional input; see `Carried`."""

    name: str
    type: TensorType
    stored: tuple[float, ...] = ()  # the rows that the file holds, flattened

    def infer(self) -> TensorType:
        row = self.type.shape[1:]
        if self.stored and (None in row or len(self.stored) % math.prod(size or 1 for size in row)):
            raise ShapeError(f"has a state of shape {row}, which the stored one does not fit")
        return self.type

    def default(self) -> Array:
        """What it is when left out: the stored rows, or else zeros, with 1 for each unknown size."""
        shape = [1 if size is None else size for size in self.type.shape]
        if self.stored:
            return np.array(self.stored).reshape(-1, *shape[1:]).astype(self.type.dtype)
        return np.zeros(shape, self.type.dtype)


def argument_name(x: Tensor) -> str:
    """The name of one of a graph's inputs or states."""
    assert isinstance(x.node.op, Input | State)
    return x.node.op.name


def stored_state(graph: Graph) -> list[Array] | None:
    """The state that a model goes on from, if its file holds one."""
    states = [op for x, _ in graph.states if isinstance(op := x.node.op, State)]
    return [state.default() for state in states] if any(state.stored for state in states) else None


class Weight(Op, frozen=True):
    """`params[path][name]`, cast to `type.dtype`. Statistics are not `trainable`."""

    path: str
    name: str
    type: TensorType
    trainable: bool = True

    def infer(self) -> TensorType:
        return self.type


def computed(x: Tensor, params: Params, depth: float = math.inf) -> Array | None:
    """The value of a tensor that NumPy can make of weights and constants, in at most `depth` steps."""
    op = x.node.op
    if isinstance(op, Weight):
        return np.asarray(params[op.path][op.name], x.dtype)
    if x.value is not None or not depth or not x.node.operands:
        return x.value
    values = {y: computed(y, params, depth - 1) for y in x.node.operands}
    if any(value is None for value in values.values()):
        return None
    return fold(op, [y if y is None else values[y] for y in x.node.inputs], x.type)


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
