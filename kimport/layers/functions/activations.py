"""Activation functions and normalizations, with the parameters that each library gives them."""

from kimport.graph import INTEGERS, Builder, Operand, Tensor, resolve_axes
from kimport.graph.ops.normalization import scale_and_shift
from kimport.layers import activations
from kimport.layers.functions.context import Context, Untranslatable
from kimport.layers.functions.reductions import axes_of, moments
from kimport.layers.functions.table import Table
from kimport.layers.normalization import neighbouring_squares

TABLE = Table()
offer = TABLE.offer

_INPUT = "x|features|logits"

_PLAIN = {
    "linear": "activations.linear",
    "relu": "{tf,ops}.relu raw.Relu",
    "relu6": "{tf,ops,activations}.relu6 raw.Relu6 applications.mobilenet.relu6",
    "sigmoid": "{K,tf,ops,T,activations}.sigmoid raw.Sigmoid",
    "tanh": "{K,tf,ops,T,math,activations}.tanh raw.Tanh",
    "softplus": "{K,tf,ops,T,activations}.softplus raw.Softplus",
    "softsign": "{K,tf,ops,T,activations}.softsign raw.Softsign",
    "selu": "{tf,ops,activations}.selu raw.Selu",
    "elu": "tf.elu raw.Elu",
    "silu": "{ops,activations}.{silu,swish}",
    "hard_silu": "{ops,activations}.{hard_silu,hard_swish}",
    "mish": "activations.mish",
    "exponential": "activations.exponential",
    "log_sigmoid": "{tf,ops,activations}.log_sigmoid",
    "hard_sigmoid": "activations.hard_sigmoid",
    "hard_sigmoid_fifth": "{K,T}.hard_sigmoid",
    "hard_sigmoid_sixth": "ops.hard_sigmoid",
    **{
        name: f"{{ops,activations}}.{name}"
        for name in ("hard_tanh", "tanh_shrink", "sparse_plus", "sparse_sigmoid")
    },
}


def activate(context: Context, x: Tensor, *, name: str) -> Tensor:
    if name in ("sigmoid", "tanh"):  # as plain functions, they also apply to constants
        return context.graph.math(name, x)
    if name == "relu" and x.dtype in INTEGERS:
        return context.graph.math("maximum", x, 0)
    if name == "hard_sigmoid":
        name = context.conventions.hard_sigmoid
    return activations.activate(context.graph, name, x if name == "linear" else context.graph.as_floats(x))


for activation, names in _PLAIN.items():
    TABLE.define(names, activate, _INPUT, name=activation)
TABLE.define("tf.crelu", activations.crelu, "features, axis")
for shared in (activations.glu, activations.soft_shrink, activations.hard_shrink, activations.squareplus):
    TABLE.define(f"{{ops,activations}}.{shared.__name__}", shared)


@offer("{K,T,activations}.relu", "x, alpha|negative_slope, max_value, threshold")
@offer("{ops,activations}.leaky_relu", "x, negative_slope=0.2")
def relu(
    context: Context, x: Tensor, slope: float = 0.0, ceiling: float | None = None, threshold: float = 0.0
) -> Tensor:
    if x.dtype in INTEGERS and (slope, ceiling, threshold) == (0, None, 0):
        return activate(context, x, name="relu")
    return activations.relu(context.graph, context.graph.as_floats(x), slope, ceiling, threshold)


@offer("tf.leaky_relu raw.LeakyRelu", "features, alpha")
def leaky_relu(context: Context, x: Tensor, slope: float = 0.2) -> Tensor:
    if slope > 1 and context.conventions.steep_slope_varies:
        raise Untranslatable("the releases of TensorFlow 1 differ in what a slope above 1 means")
    return relu(context, x, slope)


@offer("{K,ops,T,activations}.elu")
def elu(graph: Builder, x: Tensor, alpha: float = 1.0) -> Tensor:
    return graph.activate("elu", x, alpha)


@offer("{ops,activations}.celu")
def celu(graph: Builder, x: Tensor, alpha: float = 1.0) -> Tensor:
    return alpha * graph.activate("elu", x / alpha, 1.0)


@offer("{tf,activations}.gelu", f"{_INPUT}, approximate=False")
@offer("ops.gelu", "x, approximate=True")
def gelu(graph: Builder, x: Tensor, approximate: bool) -> Tensor:
    return graph.activate("gelu_tanh" if approximate else "gelu", x)


@offer("tf.{silu,swish}", "features, beta")
def silu(graph: Builder, x: Tensor, beta: float = 1.0) -> Tensor:
    return graph.activate("silu", x) if beta == 1 else x * graph.math("sigmoid", beta * x)


@offer("{ops,activations}.threshold")
def threshold(graph: Builder, x: Tensor, threshold: float, default_value: float) -> Tensor:
    return graph.where(x > threshold, x, default_value)


@offer("{ops,activations}.sparsemax")
def sparsemax(context: Context, x: Tensor, axis: int = -1) -> Tensor:
    graph = context.graph
    context.depend_on("sparsemax")
    rows = graph.move_axis(graph.as_floats(x), axis, -1)
    return graph.move_axis(activations.sparsemax(graph, rows, context.semantics.early_sparsemax), -1, axis)


@offer("ops.softmax", "x, axis=-1", log=False)
@offer("ops.log_softmax", "x, axis=-1", log=True)
def numpy_softmax(graph: Builder, x: Tensor, axis: list[int] | None, *, log: bool) -> Tensor:
    return softmax(graph, x, list(axes_of(x, axis)), log=log)


@offer("{K,tf,T}.softmax raw.Softmax", f"{_INPUT}, axis|dim", log=False)
@offer("{tf,activations}.log_softmax T.logsoftmax raw.LogSoftmax", f"{_INPUT}, axis|dim", log=True)
def softmax(graph: Builder, x: Tensor, axis: list[int] | None = None, *, log: bool) -> Tensor:
    return graph.softmax(graph.as_floats(x), axis or -1, log=log)


@offer("activations.softmax", f"{_INPUT}, axis|dim")
def softmax_activation(context: Context, x: Tensor, axis: list[int] | None = None) -> Tensor:
    spans_rows = context.semantics.softmax_spans_rows and x.rank == 2
    return softmax(context.graph, x, None if spans_rows else axis, log=False)


@offer("tf.batch_normalization", "x, mean, variance, offset, scale, variance_epsilon")
@offer("K.batch_normalization", "x, mean, var, beta, gamma, ~axis, epsilon")
def batch_normalization(
    graph: Builder, x: Tensor, mean: Operand, variance: Operand, offset: Operand | None,
    scale: Operand | None, epsilon: float = 1e-3,
) -> Tensor:  # fmt: skip
    y = (x - mean) / graph.math("sqrt", graph.math("add", variance, epsilon))
    return scale_and_shift(y, scale, offset)


@offer("ops.batch_normalization")
def batch_normalization_along(
    graph: Builder, x: Tensor, mean: Tensor, variance: Tensor, axis: int, offset: Tensor | None = None,
    scale: Tensor | None = None, epsilon: float = 1e-3,
) -> Tensor:  # fmt: skip
    mean, variance = (graph.along(w, axis, x.rank) for w in (mean, variance))
    offset, scale = (w if w is None else graph.along(w, axis, x.rank) for w in (offset, scale))
    return batch_normalization(graph, x, mean, variance, offset, scale, epsilon)


@offer("ops.layer_normalization", "x, gamma, beta, axis=-1, epsilon, !rms_scaling=False")
def layer_normalization(
    graph: Builder, x: Tensor, gamma: Tensor | None = None, beta: Tensor | None = None,
    axis: list[int] | None = None, epsilon: float | None = None,
) -> Tensor:  # fmt: skip
    axes = resolve_axes(axis or -1, x.rank)
    beta, gamma = (
        w if w is None or w.rank == x.rank else graph.along(w, axes, x.rank) for w in (beta, gamma)
    )
    mean, variance = moments(graph, x, list(axes), keepdims=True)
    return batch_normalization(graph, x, mean, variance, beta, gamma, 1e-7 if epsilon is None else epsilon)


@offer("ops.rms_normalization", "x, scale, axis=-1, epsilon")
def rms_normalization(
    graph: Builder,
    x: Tensor,
    scale: Tensor | None = None,
    axis: list[int] | None = None,
    epsilon: float | None = None,
) -> Tensor:
    squares = graph.reduce("mean", x * x, axis or -1, keepdims=True)
    return batch_normalization(graph, x, 0, squares, None, scale, 1e-7 if epsilon is None else epsilon)


@offer("tf.{lrn,local_response_normalization} raw.LRN", "input, depth_radius, bias, alpha, beta")
def local_response_normalization(
    context: Context, x: Tensor, radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5
) -> Tensor:
    context.repeat(2 * radius + 1)
    return x / (bias + alpha * neighbouring_squares(context.graph, x, -1, 2 * radius + 1)) ** beta
