"""Samplers. They draw afresh in each prediction, from the seed that the caller gives."""

from typing import Literal

from kimport.graph import FLOATS, INTEGERS, Operand, Tensor
from kimport.layers.functions import conversion as to
from kimport.layers.functions.context import Context, DType, Untranslatable
from kimport.layers.functions.conversion import Sizes
from kimport.layers.functions.table import Table

TABLE = Table()
offer = TABLE.offer


def _draw(
    context: Context, distribution: Literal["normal", "uniform"], shape: Sizes, dtype: str | None
) -> Tensor:
    if any(isinstance(size, int) and size < 0 for size in shape) or dtype not in (None, *FLOATS):
        raise Untranslatable("cannot draw samples of this shape or dtype")
    context.graph.assume(
        "it draws random numbers, so predictions are random. Pass seed= to repeat them; the draws "
        "are not Keras's",
        changes_numbers=True,
    )
    return context.graph.random(distribution, shape, dtype or context.graph.float_dtype)


@offer("K.random_normal K.random_normal_variable", "shape, mean, stddev|std|scale, dtype, ~seed")
@offer("tf.random.normal tf1.random_normal keras.random.normal", "shape, mean, stddev, dtype, ~seed")
@offer("raw.RandomStandardNormal", "shape, dtype:dtype, ~seed, ~seed2")
def normal(
    context: Context, shape: Sizes, mean: Operand = 0.0, deviation: Operand = 1.0, dtype: DType | None = None
) -> Tensor:
    return _draw(context, "normal", shape, dtype) * deviation + mean


@offer("K.random_uniform", "shape, minval|low, maxval|high, dtype, ~seed")
@offer("tf.random.uniform tf1.random_uniform keras.random.uniform", "shape, minval, maxval, dtype, ~seed")
@offer("keras.random.randint", "shape, minval, maxval, dtype='int32', ~seed")
@offer("raw.RandomUniform", "shape, dtype:dtype, ~seed, ~seed2")
def uniform(
    context: Context,
    shape: Sizes,
    low: Operand = 0.0,
    high: Operand | None = None,
    dtype: DType | None = None,
) -> Tensor:
    graph, whole = context.graph, dtype in INTEGERS
    unit = _draw(context, "uniform", shape, None if whole else dtype)
    values = unit * graph.math("subtract", 1.0 if high is None else high, low) + low
    return graph.cast(graph.math("floor", values), dtype) if dtype and whole else values


@offer("{K,tf1,tf.random,keras.random}.truncated_normal", "shape, mean, stddev, dtype, ~seed")
def truncated_normal(
    context: Context, shape: Sizes, mean: Operand = 0.0, deviation: Operand = 1.0, dtype: DType | None = None
) -> Tensor:
    """Draws past two deviations are drawn again; after eight rounds, one in 10^10 is still out."""
    graph = context.graph
    values = graph.full(shape, 0, dtype or context.graph.float_dtype)
    for _ in context.repeat(8):
        drawn = _draw(context, "normal", shape, dtype)
        values = graph.where(graph.math("abs", drawn) <= 2, drawn, values)
    return values * deviation + mean


@offer("K.{random_binomial,random_bernoulli}", "shape, p, dtype, ~seed")
def bernoulli(context: Context, shape: Sizes, p: Operand = 0.0, dtype: DType | None = None) -> Tensor:
    return context.graph.cast(uniform(context, shape) < p, dtype or context.graph.float_dtype)


@offer("K.dropout", "x, level, noise_shape, ~seed")
@offer("tf.dropout keras.random.dropout", "x|inputs, rate, noise_shape, ~seed")
def dropout(context: Context, x: Tensor, rate: float, noise_shape: list[object] | None = None) -> Tensor:
    """Called as a function, dropout is active in prediction too."""
    sizes: list[object] = [*context.graph.sizes(x)]
    if noise_shape is not None:
        own = sizes[len(sizes) - len(noise_shape) :]
        sizes = [size if wanted is None else wanted for wanted, size in zip(noise_shape, own, strict=True)]
    kept = uniform(context, to.shape(context, sizes)) >= rate
    return context.graph.where(kept, x / (1 - rate), 0) if rate else x


@offer("tf1.dropout", "x, keep_prob, noise_shape, ~seed, ~name, rate")
def dropout_by_share_kept(
    context: Context,
    x: Tensor,
    kept: float | None = None,
    noise_shape: list[object] | None = None,
    rate: float = 0.0,
) -> Tensor:
    return dropout(context, x, rate if kept is None else 1 - kept, noise_shape)
