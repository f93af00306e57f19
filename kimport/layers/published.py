"""Custom classes that published models often hold. `dialects/custom/well_known.py` says when each is used."""

from typing import Annotated

from msgspec import Meta

from kimport.errors import UnsupportedError
from kimport.graph import Tensor, require_rank, resolve_axis
from kimport.layers.base import DataFormat, Layer
from kimport.layers.lowering import Lowering
from kimport.layers.normalization import neighbouring_squares
from kimport.layers.weights import Initial
from kimport.layers.windows import channel_axis, spatial_axes


def _along(graph: Lowering, x: Tensor, name: str, axis: int | None, initial: Initial = "zeros") -> Tensor:
    """A weight for each position along an axis, or without one, a single weight."""
    size = 1 if axis is None else x.shape[resolve_axis(axis, x.rank)]
    return graph.along(graph.weight(name, [size], initial), axis or 0, x.rank)


class ChannelScale(Layer, frozen=True):
    """Caffe's Scale layer; without `center`, ConvNeXt's LayerScale."""

    axis: int = -1
    center: bool = True

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        y = x * _along(graph, x, "gamma", self.axis, "ones")
        return y + _along(graph, x, "beta", self.axis) if self.center else y


class ScaledResidual(Layer, frozen=True):
    scale: float

    def lower(self, graph: Lowering, inputs: list[Tensor]) -> Tensor:
        shortcut, residual = inputs
        return shortcut + residual * self.scale


class LocalResponseNormalization(Layer, frozen=True):
    """Caffe's, across channels: `alpha` weighs the mean of `n` squares."""

    alpha: float
    k: float
    beta: float
    n: Annotated[int, Meta(ge=1, le=4096)]
    data_format: DataFormat

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        squares = neighbouring_squares(graph, x, channel_axis(x.rank, self.data_format), self.n)
        return x / (self.k + self.alpha / self.n * squares) ** self.beta


class InstanceNormalization(Layer, frozen=True):
    axis: int | None = -1
    epsilon: float = 1e-3
    center: bool = True
    scale: bool = True
    epsilon_outside: bool = False  # keras-contrib adds it to the deviation, the others to the variance

    masks = "keep"

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        kept = None if self.axis is None else resolve_axis(self.axis, x.rank)
        axes = [axis for axis in range(1, x.rank) if axis != kept]
        if self.epsilon_outside:
            centred, variance = graph.centre(x, axes)
            y = centred / (graph.math("sqrt", variance) + self.epsilon)
        else:
            y = graph.standardize(x, axes, self.epsilon)
        y = y * _along(graph, x, "gamma", kept, "ones") if self.scale else y
        return y + _along(graph, x, "beta", kept) if self.center else y


class ReflectionPadding(Layer, frozen=True):
    amount: int
    data_format: DataFormat

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        require_rank(x, 4)
        axes = spatial_axes(x.rank, self.data_format)
        return graph.pad(x, [[self.amount * (axis in axes)] * 2 for axis in range(x.rank)], "reflect")


class LatentSample(Layer, frozen=True):
    """A variational autoencoder's draw from a normal distribution, given its mean and log variance."""

    def lower(self, graph: Lowering, inputs: list[Tensor]) -> Tensor:
        if not isinstance(inputs, list | tuple) or len(inputs) != 2:
            raise UnsupportedError(
                "it is a custom class, and not called with a mean and a log variance like the usual one"
            )
        mean, log_variance = inputs
        graph.assume(
            "it is taken to draw mean + exp(log_variance / 2) * noise, so predictions are random. "
            "Pass seed= to repeat them; the draws are not Keras's. outputs= (--outputs) stops before it",
            changes_numbers=True,
        )
        noise = graph.random("normal", graph.sizes(mean), mean.dtype)
        return mean + graph.math("exp", 0.5 * log_variance) * noise
