"""Layers that are the identity at inference, unless their call was saved with `training=True`."""

from collections.abc import Collection
from typing import Literal

from kimport.graph import Builder, Tensor, ops
from kimport.layers.base import DataFormat, Layer
from kimport.layers.lowering import Lowering
from kimport.layers.windows import spatial_axes

_SELU_FLOOR = -1.7580993408473766  # what selu saturates to


def report_noise(graph: Lowering) -> None:
    graph.assume(
        "it was called with training=True, so its noise stays on and predictions are random. Pass seed= to "
        "repeat them; the draws are not Keras's",
        changes_numbers=True,
    )


def kept_values(graph: Builder, x: Tensor, rate: float, shared_axes: Collection[int] = ()) -> Tensor:
    """A random boolean for each value of x, False at `rate`."""
    sizes = [1 if axis in shared_axes else size for axis, size in enumerate(graph.sizes(x))]
    return graph.random("uniform", sizes, "float32") >= rate


def drop(graph: Builder, op: ops.Dropout, x: Tensor) -> Tensor:
    """What dropout does in training."""
    kept = kept_values(graph, x, op.rate, op.shared_axes)
    if op.kind == "plain":
        return graph.where(kept, x / (1 - op.rate), 0)
    scale: float = ((1 - op.rate) * (1 + op.rate * _SELU_FLOOR**2)) ** -0.5
    return scale * (graph.where(kept, x, _SELU_FLOOR) - _SELU_FLOOR * op.rate)


class Identity(Layer, frozen=True):
    keras_classes = {"Identity": {}}
    masks = "own"
    casts_inputs = False

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        return x


class LossTerm(Identity, frozen=True):
    """Layers that only add to the loss or the metrics."""

    keras_classes = {"ActivityRegularization": {}, "AddLoss": {}, "AddMetric": {}}
    keras_keys = {"unconditional": None, "aggregation": None, "metric_name": None}


class Dropout(Layer, frozen=True):
    rate: float
    noise_shape: tuple[int | None, ...] | None = None
    spatial: bool = False  # drops whole channels
    data_format: DataFormat = "channels_last"
    style: Literal["plain", "alpha"] = "plain"

    keras_classes = {
        "Dropout": {},
        "AlphaDropout": {"style": "alpha"},
        **{f"SpatialDropout{rank}D": {"spatial": True} for rank in (1, 2, 3)},
    }
    masks = "keep"
    casts_inputs = False

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        shared = self._shared_axes(x)
        if not 0 < self.rate < 1 or not (graph.training or "float" in x.dtype):
            return x
        op = ops.Dropout(self.rate, self.style, shared)
        if not graph.training:
            return x if graph.never_trains else graph.apply(op, x)
        report_noise(graph)
        return drop(graph, op, x)

    def _shared_axes(self, x: Tensor) -> tuple[int, ...]:
        if self.spatial:
            return tuple(spatial_axes(x.rank, self.data_format))
        shape = self.noise_shape or ()
        return tuple(axis for axis, size in enumerate(shape, x.rank - len(shape)) if size == 1 and axis >= 0)


class GaussianNoise(Layer, frozen=True):
    stddev: float = 0.0  # of added noise
    rate: float = 0.0  # of the dropout whose variance multiplied noise has

    keras_classes = {"GaussianNoise": {}, "GaussianDropout": {}}
    masks = "keep"

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        if not graph.training or not (self.stddev or 0 < self.rate < 1):
            return x
        report_noise(graph)
        noise = graph.random("normal", graph.sizes(x), x.dtype)
        spread: float = self.stddev or (self.rate / (1 - self.rate)) ** 0.5
        return x + spread * (noise if self.stddev else x * noise)
