"""Distances and losses, which training models compute inside a Lambda. `training/` uses them too.

Given probabilities, Keras's cross-entropies clip them. In tf.keras (`traced`) they go back to the logits
where the last operation was the activation. Up to Keras 2.0.6 (`output_first`) the output came first.
"""

import math
from collections.abc import Callable, Sequence

from kimport.graph import Builder, Tensor, ops
from kimport.layers.functions import conversion as to
from kimport.layers.functions.context import Context, Untranslatable
from kimport.layers.functions.creation import one_hot
from kimport.layers.functions.elementwise import log_add_exp
from kimport.layers.functions.indexing import take_along_axis
from kimport.layers.functions.reductions import shifted
from kimport.layers.functions.table import Table
from kimport.layers.merging import l2_normalize

TABLE = Table()
offer = TABLE.offer

EPSILON = 1e-7
_IMPOSSIBLE = -1e30  # as a logarithm; finite, so that two can be subtracted


@offer("losses.cosine_similarity", "y_true, y_pred, axis=-1")
def cosine_loss(context: Context, x: Tensor, y: Tensor, axis: list[int]) -> Tensor:
    graph = context.graph
    cosine = graph.reduce("sum", l2_normalize(graph, x, axis) * l2_normalize(graph, y, axis), axis)
    return -cosine if context.conventions.negates_cosine else cosine


@offer("losses.{mean_squared_error,mse,MSE}", "y_true, y_pred", squared=True)
@offer("losses.{mean_absolute_error,mae,MAE}", "y_true, y_pred", squared=False)
def mean_error(graph: Builder, x: Tensor, y: Tensor, *, squared: bool) -> Tensor:
    return graph.reduce("mean", (x - y) * (x - y) if squared else graph.math("abs", x - y), -1)


@offer("tf.image.psnr", "a, b, max_val", axes=(-3, -2, -1))
@offer("ops.psnr", "x1, x2, max_val", axes=None)
def signal_to_noise(
    graph: Builder, x: Tensor, y: Tensor, peak: float, *, axes: Sequence[int] | None
) -> Tensor:
    x, y = (graph.as_floats(image) for image in (x, y))
    error = graph.reduce("mean", (x - y) * (x - y), axes or range(x.rank))
    return 20 * math.log10(peak) - 10 / math.log(10) * graph.math("log", error)


@offer("ops.cdist", "x, y")
def pairwise_distances(graph: Builder, x: Tensor, y: Tensor) -> Tensor:
    gaps = graph.expand_dims(x, -2) - graph.expand_dims(y, -3)
    return graph.math("sqrt", graph.reduce("sum", gaps * gaps, -1))


def _clipped(graph: Builder, x: Tensor) -> Tensor:
    return graph.apply(ops.Clip(EPSILON, 1 - EPSILON), graph.as_floats(x))


def probabilities(graph: Builder, output: Tensor, axis: int = -1) -> Tensor:
    return _clipped(graph, output / graph.reduce("sum", output, axis, keepdims=True))


@offer(
    "tf.softmax_cross_entropy_with_logits tf1.softmax_cross_entropy_with_logits_v2",
    "labels, logits, axis|dim",
    from_logits=True,
)
def categorical_entropy(
    graph: Builder, target: Tensor, output: Tensor, from_logits: bool, axis: int | None = None
) -> Tensor:
    axis = -1 if axis is None else axis
    if from_logits:
        return -graph.reduce("sum", target * graph.softmax(output, axis, log=True), axis)
    return -graph.reduce("sum", target * graph.math("log", probabilities(graph, output, axis)), axis)


@offer("tf.sigmoid_cross_entropy_with_logits", "labels, logits", from_logits=True)
def binary_entropy(
    graph: Builder, target: Tensor, output: Tensor, from_logits: bool, margin: float = 0.0
) -> Tensor:
    """Of each value alone."""
    if from_logits:
        return target * graph.activate("softplus", -output) + (1 - target) * graph.activate(
            "softplus", output
        )
    share = _clipped(graph, output)
    return -target * graph.math("log", share + margin) - (1 - target) * graph.math("log", 1 - share + margin)


@offer("tf.sparse_softmax_cross_entropy_with_logits", "labels, logits")
def sparse_cross_entropy(context: Context, labels: Tensor, logits: Tensor, axis: int = -1) -> Tensor:
    graph = context.graph
    *rows, classes = graph.sizes(logits := graph.move_axis(logits, axis, -1))
    return categorical_entropy(graph, one_hot(context, graph.reshape(labels, rows), classes), logits, True)


def _with_logits(context: Context, output: Tensor, from_logits: bool, activation: str) -> tuple[Tensor, bool]:
    """The values that Keras takes the loss from, and whether they are logits."""
    forms: dict[str, list[ops.Op]] = {
        "softmax": [ops.Softmax(output.rank - 1)],
        "sigmoid": [ops.Activation("sigmoid"), ops.Elementwise("sigmoid")],
    }
    if output.node.op not in forms[activation]:
        return output, from_logits
    if context.conventions.entropy_clipping_varies:
        context.graph.assume("a cross-entropy clips its probabilities, as on JAX; on TensorFlow it would not")
    return (output.node.operands[0], True) if context.semantics.losses == "traced" else (output, from_logits)


def _binary(context: Context, target: Tensor, output: Tensor, from_logits: bool, axis: int) -> Tensor:
    margin = EPSILON if context.semantics.losses == "traced" else 0.0
    return binary_entropy(
        context.graph, target, *_with_logits(context, output, from_logits, "sigmoid"), margin
    )


def _categorical(context: Context, target: Tensor, output: Tensor, from_logits: bool, axis: int) -> Tensor:
    output, from_logits = _with_logits(context, output, from_logits, "softmax")
    return categorical_entropy(context.graph, target, output, from_logits, axis)


def _sparse(context: Context, target: Tensor, output: Tensor, from_logits: bool, axis: int) -> Tensor:
    output, from_logits = _with_logits(context, output, from_logits, "softmax")
    logits = output if from_logits else context.graph.math("log", _clipped(context.graph, output))
    return sparse_cross_entropy(context, target, logits, axis)


Entropy = Callable[[Context, Tensor, Tensor, bool, int], Tensor]


def backend_entropy(
    context: Context, first: Tensor | None = None, second: Tensor | None = None, from_logits: bool = False,
    axis: int = -1, target: Tensor | None = None, output: Tensor | None = None, *, how: Entropy,
) -> Tensor:  # fmt: skip
    """`target` and `output` may come by name, or by position in the order of the era."""
    if context.semantics.losses == "output_first":
        first, second = second, first
    target, output = (
        to.tensor(context, a if a is not None else b) for a, b in [(target, first), (output, second)]
    )
    return how(context, target, output, from_logits, axis)


def loss_entropy(
    context: Context, target: Tensor, output: Tensor, from_logits: bool = False, *, how: Entropy
) -> Tensor:
    values = how(context, target, output, from_logits, -1)
    return context.graph.reduce("mean", values, -1) if how is _binary else values


for kind, entropy in [("binary", _binary), ("categorical", _categorical), ("sparse_categorical", _sparse)]:
    TABLE.define(f"{{K,ops}}.{kind}_crossentropy", backend_entropy, how=entropy)
    TABLE.define(
        f"losses.{kind}_crossentropy",
        loss_entropy,
        "y_true, y_pred, from_logits, !label_smoothing=0, !axis=-1",
        how=entropy,
    )


@offer("K.ctc_batch_cost", "y_true, y_pred, input_length, label_length")
def connectionist_loss(
    context: Context, labels: Tensor, shares: Tensor, steps: Tensor, lengths: Tensor
) -> Tensor:
    """The forward algorithm over the labels with a blank, the last class, around each."""
    graph = context.graph
    if context.conventions.own_ctc:
        raise Untranslatable("Theano's form of it is not supported")
    batch, time, classes = graph.sizes(shares)
    labels, steps, lengths = (graph.cast(x, "int64") for x in (labels, steps, lengths))
    places = graph.expand_dims(graph.range(2 * graph.size(labels, 1) + 1), 0)
    spread = graph.gather(labels, graph.math("maximum", graph.range(graph.size(places, 1)) - 1, 0) // 2, 1)
    path = graph.where((places % 2 > 0) & (places < 2 * lengths), spread, classes - 1)
    may_skip = graph.math("not_equal", path, shifted(graph, path, 1, 2, -1))
    margin = 1e-8 if context.semantics.losses == "output_first" else EPSILON
    scores = graph.softmax(graph.math("log", shares + margin), log=True)
    emitted = take_along_axis(graph, scores, graph.expand_dims(path, 1), 2)

    def advance(carries: Sequence[Tensor], step: Sequence[Tensor]) -> list[Tensor]:
        (total,), (score, is_valid) = carries, step
        near, far = (shifted(graph, total, 1, by, _IMPOSSIBLE) for by in (1, 2))
        reached = log_add_exp(graph, log_add_exp(graph, total, near), graph.where(may_skip, far, _IMPOSSIBLE))
        return [graph.where(is_valid, reached + score, total)]

    start = graph.broadcast_to(graph.where(places > 0, _IMPOSSIBLE, 0.0), [batch, graph.size(places, 1)])
    valid = graph.expand_dims(graph.expand_dims(graph.range(time), 0) < steps, 2)
    (total,) = graph.scan(advance, [graph.cast(start, emitted.dtype)], [emitted, valid])
    ends = (
        take_along_axis(graph, x, 2 * lengths, 1) for x in (total, shifted(graph, total, 1, 1, _IMPOSSIBLE))
    )
    return -log_add_exp(graph, *ends)
