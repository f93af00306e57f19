"""What is left at inference of tensorflow-model-optimization's wrappers.

Masks, centroids and the rounding of kernels are applied when the weights are read.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from kimport.errors import UnsupportedError
from kimport.graph import Tensor
from kimport.layers.activations import ActivationField, activate
from kimport.layers.base import Layer
from kimport.layers.lowering import Lowering

Math = Callable[..., Any]  # an elementwise function by name: `Builder.math` for tensors, or `numpy_math`


def numpy_math(function: str, *operands: Any) -> Any:
    return getattr(np, function)(*operands)


def quantization_grid(math: Math, low: Any, high: Any, bits: int, narrow_range: bool) -> list[Any]:
    """TensorFlow's levels for a range, moved so that zero is one: lowest, highest, step, and 1 / step."""
    if not 2 <= bits <= 16:
        raise ValueError(f"num_bits must be from 2 to 16, not {bits}")
    first, last = int(narrow_range), (1 << bits) - 1
    step = (high - low) / (last - first)
    span = high - low + math("equal", high, low)  # an empty range gives zeros
    zero = math("floor", first - low / (span / (last - first)) + 0.5)
    zero = math("minimum", math("maximum", zero, first), last)
    return [(first - zero) * step, (last - zero) * step, step, (last - first) / span]


def fake_quantize(math: Math, x: Any, grid: Iterable[Any]) -> Any:
    """Move each value to the nearest level of a `quantization_grid`."""
    lowest, highest, step, inverse = grid
    shifted = math("maximum", math("minimum", x, highest), lowest) - lowest
    return math("floor", shifted * inverse - math("floor", 0.5 - lowest * inverse) + 0.5) * step


def _quantized(graph: Lowering, x: Tensor, name: str, per_channel: bool = False) -> Tensor:
    grid = graph.weight(name, (4, x.shape[-1]) if per_channel else (4,), trainable=False)
    y: Tensor = fake_quantize(graph.math, x, (graph.gather(grid, row, 0) for row in range(4)))
    return y


class QuantizedActivation(Layer, frozen=True):
    activation: ActivationField
    quantizes_input: bool
    quantizes_output: bool

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        if self.quantizes_input:
            x = _quantized(graph, x, "pre_activation")
        y = activate(graph, self.activation, x)
        return _quantized(graph, y, "post_activation") if self.quantizes_output else y


class Optimized(Layer, frozen=True):
    """A pruned, clustered or quantization-aware layer. As in Keras, a mask goes in but none comes out."""

    layer: Layer
    quantizes_output: bool = False
    per_channel: bool = False

    casts_inputs = False

    def lower(self, graph: Lowering, *args: Any, **kwargs: Any) -> Any:
        if graph.training and self.kind != "ClusterWeights":
            raise UnsupportedError("it is called with training=True, so it changes at each call")
        y = graph.call(self.layer, *args, **kwargs)
        return _quantized(graph, y, "output", self.per_channel) if self.quantizes_output else y
