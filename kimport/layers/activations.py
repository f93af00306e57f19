"""Activations by name, and the layers that are activations."""

from collections.abc import Callable

from kimport.errors import UnsupportedError
from kimport.graph import Builder, Tensor, ops
from kimport.graph.ops.elementwise import ACTIVATIONS
from kimport.layers.base import Layer
from kimport.layers.lowering import Lowering
from kimport.layers.nests import listed

ActivationField = str | Layer  # a name below, or a layer that serves as an activation

# Keras's `hard_sigmoid` has had two slopes; the dialects say which one a file means.
NATIVE: dict[str, ops.Activation] = {
    **{name: ops.Activation(name) for name in ACTIVATIONS if name != "hard_sigmoid"},
    "elu": ops.Activation("elu", 1.0),
    "celu": ops.Activation("elu", 1.0),
    "leaky_relu": ops.Activation("leaky_relu", 0.2),
    "swish": ops.Activation("silu"),
    "hard_swish": ops.Activation("hard_silu"),
    "hard_sigmoid_fifth": ops.Activation("hard_sigmoid", 0.2),
    "hard_sigmoid_sixth": ops.Activation("hard_sigmoid", 1 / 6),
}


def glu(graph: Builder, x: Tensor, axis: int = -1) -> Tensor:
    values, gates = graph.split(x, 2, axis)
    return values * graph.activate("sigmoid", gates)


def crelu(graph: Builder, x: Tensor, axis: int = -1) -> Tensor:
    return graph.activate("relu", graph.concat([x, -x], axis))


def hard_shrink(graph: Builder, x: Tensor, threshold: float = 0.5) -> Tensor:
    return graph.where(graph.math("abs", x) > threshold, x, 0)


def soft_shrink(graph: Builder, x: Tensor, threshold: float = 0.5) -> Tensor:
    return x - graph.apply(ops.Clip(-threshold, threshold), graph.as_floats(x))


def squareplus(graph: Builder, x: Tensor, b: float = 4) -> Tensor:
    return (x + graph.math("sqrt", x * x + b)) / 2


def sparsemax(graph: Builder, x: Tensor, sums_twice: bool = False) -> Tensor:
    """Project the last axis onto the simplex. Before 3.16, Keras summed running sums instead of values."""
    size = graph.size(x, -1)
    ranked, _ = graph.emit(ops.TopK(), x, graph.extent(size))
    sums = graph.apply(ops.CumSum(x.rank - 1), ranked)
    levels = (sums - 1) / graph.cast(graph.range(size) + 1, x.dtype)
    if not sums_twice:
        return graph.activate("relu", x - graph.reduce("max", levels, -1, keepdims=True))
    support = graph.cast(ranked > levels, x.dtype)
    total, count = (graph.reduce("sum", part, -1, keepdims=True) for part in (sums * support, support))
    return graph.activate("relu", x - (total - 1) / count)


COMPOSED: dict[str, Callable[[Builder, Tensor], Tensor]] = {
    "softmax": lambda graph, x: graph.softmax(x),
    "log_softmax": lambda graph, x: graph.softmax(x, log=True),
    "exponential": lambda graph, x: graph.math("exp", x),
    "log_sigmoid": lambda graph, x: -graph.activate("softplus", -x),
    "hard_tanh": lambda graph, x: graph.apply(ops.Clip(-1, 1), x),
    "hard_shrink": hard_shrink,
    "soft_shrink": soft_shrink,
    "tanh_shrink": lambda graph, x: x - graph.math("tanh", x),
    "squareplus": squareplus,
    "sparse_plus": lambda graph, x: graph.where(x >= 1, x, graph.activate("relu", x + 1) ** 2 / 4),
    "sparse_sigmoid": lambda graph, x: graph.activate("hard_sigmoid", x, 0.5),
    "sparsemax": sparsemax,
    "early_sparsemax": lambda graph, x: sparsemax(graph, x, sums_twice=True),
    "glu": glu,
    "crelu": crelu,
}


def activate(graph: Lowering, activation: ActivationField, x: Tensor) -> Tensor:
    if isinstance(activation, Layer):
        y: Tensor = graph.call(activation, x)
        return y
    if activation in COMPOSED:
        return COMPOSED[activation](graph, x)
    if activation not in NATIVE:
        raise UnsupportedError(
            f"there is no activation {activation!r}; there are {', '.join(sorted([*NATIVE, *COMPOSED]))}"
        )
    return x if activation == "linear" else graph.apply(NATIVE[activation], x)


def relu(
    graph: Builder, x: Tensor, slope: float = 0.0, ceiling: float | None = None, threshold: float = 0.0
) -> Tensor:
    """Keras's general rectifier."""
    if ceiling is None and threshold == 0:
        return graph.activate("leaky_relu", x, slope) if slope else graph.activate("relu", x)
    y = graph.where(x > threshold, x, 0) if threshold else x
    if ceiling is not None:
        y = graph.activate("relu6", y) if ceiling == 6 else graph.apply(ops.Clip(0, ceiling), y)
    return y - slope * graph.activate("relu", threshold - x) if slope else y


class Activation(Layer, frozen=True):
    activation: ActivationField

    keras_classes = {"Activation": {}}
    masks = "keep"

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        return activate(graph, self.activation, x)


class ReLU(Layer, frozen=True):
    max_value: float | None = None
    negative_slope: float = 0.0
    threshold: float = 0.0

    keras_classes = {"ReLU": {}, "LeakyReLU": {"negative_slope": 0.3}, "ThresholdedReLU": {"threshold": 1.0}}
    keras_keys = {"alpha": "negative_slope", "theta": "threshold"}
    masks = "keep"

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        return relu(graph, x, self.negative_slope, self.max_value, self.threshold)


class ELU(Layer, frozen=True):
    alpha: float = 1.0

    keras_classes = {"ELU": {}}
    masks = "keep"

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        return graph.activate("elu", x, self.alpha)


class Softmax(Layer, frozen=True):
    axis: int | tuple[int, ...] = -1
    uses_mask: bool = True
    zeroes_masked: bool = False
    spans_matrix_rows: bool = False  # whatever `axis` says

    keras_classes = {"Softmax": {}}
    keras_keys = {"robust_masking": None}
    masks = "keep"

    def lower(self, graph: Lowering, x: Tensor, given_mask: Tensor | None = None) -> Tensor:
        mask = x.mask if given_mask is None else graph.cast(given_mask, "bool")
        if mask is None or not self.uses_mask:
            return graph.softmax(x, -1 if self.spans_matrix_rows and x.rank == 2 else self.axis)
        # Keras lines the mask up with the last axes here, not with the first.
        y = graph.softmax(graph.where(mask, x, -3e4 if x.dtype == "float16" else -1e9), self.axis)
        return graph.where(mask, y, 0) if self.zeroes_masked else y


class _Learned(Layer, frozen=True):
    """An activation with a weight for each value of an example, but one along each of `shared_axes`."""

    shared_axes: int | tuple[int | None, ...] | None = None

    masks = "keep"

    def listed_axes(self) -> list[int]:
        return [axis for axis in listed(self.shared_axes) if axis is not None]

    def _weights(self, graph: Lowering, x: Tensor, *names: str) -> list[Tensor]:
        shape = [size or 1 for size in x.shape[1:]]  # an unknown axis can only have been shared
        for axis in self.listed_axes():
            shape[axis - 1] = 1  # as in Keras, where -1 therefore means the last axis but one
        return [graph.expand_dims(graph.weight(name, shape), 0) for name in names]


class PReLU(_Learned, frozen=True):
    keras_classes = {"PReLU": {}}

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        return graph.apply(ops.PRelu(), x, *self._weights(graph, x, "alpha"))


class ParametricSoftplus(_Learned, frozen=True):
    keras_classes = {"ParametricSoftplus": {}}

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        alpha, beta = self._weights(graph, x, "alpha", "beta")
        return alpha * graph.activate("softplus", beta * x)


class SReLU(_Learned, frozen=True):
    clips_last: bool = False  # on Theano a negative left slope rises no higher than the right threshold

    keras_classes = {"SReLU": {}}

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        left, left_slope, width, right_slope = self._weights(
            graph, x, "t_left", "a_left", "t_right", "a_right"
        )
        right = left + graph.math("abs", width)
        below = left_slope * graph.activate("relu", left - x)
        y = graph.math("maximum", x, left)
        y = (
            graph.math("minimum", y - below, right)
            if self.clips_last
            else graph.math("minimum", y, right) - below
        )
        return y + right_slope * graph.activate("relu", x - right)
