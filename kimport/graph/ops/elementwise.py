"""Operations on each value alone. Operands have one dtype, and one rank unless they are scalars."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from kimport.graph.ops.base import Labels, Op, aligned_labels, broadcast_shapes
from kimport.graph.values import Array, Tensor, TensorType

if TYPE_CHECKING:
    from kimport.graph.builder import Builder

# Names and meanings are NumPy's: `round` goes to even, `mod` takes the divisor's sign.
FLOAT_FUNCTIONS = frozenset(
    {"divide", "sqrt", "exp", "expm1", "log", "log1p", "erf", "sigmoid", "floor", "ceil", "round"}
    | {"sin", "cos", "tan", "arcsin", "arccos", "arctan", "isnan", "isinf"}
    | {"sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh"}
)
ARITHMETIC = frozenset(
    {"add", "subtract", "multiply", "floor_divide", "mod", "power", "maximum", "minimum"}
    | {"negative", "abs", "sign"}
)
COMPARISONS = frozenset({"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"})
PREDICATES = COMPARISONS | {"isnan", "isinf"}
LOGICAL = frozenset({"logical_and", "logical_or", "logical_xor", "logical_not"})
FUNCTIONS = FLOAT_FUNCTIONS | ARITHMETIC | COMPARISONS | LOGICAL | {"where"}

_NOT_IN_NUMPY: dict[str, Callable[[Array], Array]] = {
    "erf": np.vectorize(math.erf, otypes=[float]),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}


class Pointwise(Op, frozen=True):
    def infer(self, *inputs: Any, **_: Any) -> TensorType:
        return TensorType(broadcast_shapes([x.shape for x in inputs]), inputs[-1].dtype)

    def labels(self, *inputs: Tensor) -> Labels:
        return aligned_labels(inputs)

    def permuted(self, position: Sequence[int]) -> Self:
        return self


class Elementwise(Pointwise, frozen=True):
    """One of FUNCTIONS. The first operand of `where` is boolean."""

    function: str

    def infer(self, *inputs: Tensor) -> TensorType:
        result = super().infer(*inputs)
        return result._replace(dtype="bool") if self.function in PREDICATES else result

    def fold(self, *arrays: Array) -> Array:
        function = _NOT_IN_NUMPY.get(self.function) or getattr(np, self.function)
        return np.asarray(function(*arrays))


class Cast(Pointwise, frozen=True):
    """Floats become integers toward zero."""

    dtype: str

    def infer(self, x: Tensor) -> TensorType:
        return TensorType(x.shape, self.dtype)

    def fold(self, x: Array) -> Array:
        return x.astype(self.dtype)


class Clip(Pointwise, frozen=True):
    low: float
    high: float

    def fold(self, x: Array) -> Array:
        return np.clip(x, self.low, self.high)

    def expand(self, graph: Builder, x: Tensor) -> Tensor:
        return graph.clamp(x, self.low, self.high)


def _softplus(graph: Builder, x: Tensor) -> Tensor:
    return graph.math("maximum", x, 0) + graph.math("log1p", graph.math("exp", -graph.math("abs", x)))


def _elu(graph: Builder, x: Tensor, alpha: float) -> Tensor:
    return graph.where(x > 0, x, alpha * graph.math("expm1", graph.math("minimum", x, 0)))


def _gelu_tanh(graph: Builder, x: Tensor) -> Tensor:
    return 0.5 * x * (1 + graph.math("tanh", math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


ACTIVATIONS: dict[str, Callable[[Builder, Tensor, float], Tensor]] = {
    "linear": lambda graph, x, _: x,
    "relu": lambda graph, x, _: graph.math("maximum", x, 0),
    "relu6": lambda graph, x, _: graph.apply(Clip(0, 6), x),
    "leaky_relu": lambda graph, x, alpha: graph.where(x >= 0, x, alpha * x),
    "elu": _elu,
    "selu": lambda graph, x, _: 1.0507009873554805 * graph.activate("elu", x, 1.6732632423543772),
    "sigmoid": lambda graph, x, _: graph.math("sigmoid", x),
    "tanh": lambda graph, x, _: graph.math("tanh", x),
    "hard_sigmoid": lambda graph, x, alpha: graph.apply(Clip(0, 1), alpha * x + 0.5),
    "hard_silu": lambda graph, x, _: x * graph.activate("hard_sigmoid", x, 1 / 6),
    "softplus": lambda graph, x, _: _softplus(graph, x),
    "softsign": lambda graph, x, _: x / (1 + graph.math("abs", x)),
    "silu": lambda graph, x, _: x * graph.math("sigmoid", x),
    "mish": lambda graph, x, _: x * graph.math("tanh", graph.activate("softplus", x)),
    "gelu": lambda graph, x, _: 0.5 * x * (1 + graph.math("erf", x * math.sqrt(0.5))),
    "gelu_tanh": lambda graph, x, _: _gelu_tanh(graph, x),
}


class Activation(Pointwise, frozen=True):
    """One of ACTIVATIONS. `alpha` is the slope of leaky_relu and hard_sigmoid, and the scale of elu."""

    function: str
    alpha: float = 0.0

    def expand(self, graph: Builder, x: Tensor) -> Tensor:
        return ACTIVATIONS[self.function](graph, x, self.alpha)


class PRelu(Pointwise, frozen=True):
    """(x, slope), the slope having x's rank."""

    def expand(self, graph: Builder, x: Tensor, slope: Tensor) -> Tensor:
        return graph.where(x >= 0, x, slope * x)


class Dropout(Pointwise, frozen=True):
    """The identity. It keeps dropout's place for targets that can be trained."""

    rate: float
    kind: str = "plain"  # or "alpha"
    shared_axes: tuple[int, ...] = ()  # one draw serves every position along these

    def expand(self, graph: Builder, x: Tensor) -> Tensor:
        return x

    def permuted(self, position: Sequence[int]) -> Self:
        return type(self)(self.rate, self.kind, tuple(sorted(position[a] for a in self.shared_axes)))
