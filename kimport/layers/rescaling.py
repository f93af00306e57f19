"""Layers that bring values to a common scale: by fixed numbers, by statistics, or by each example's own."""

import math
from typing import Any

import numpy as np

from kimport.errors import UnsupportedError
from kimport.graph import ShapeError, Tensor, ops, resolve_axes, resolve_axis
from kimport.graph.ops.normalization import scale_and_shift
from kimport.layers.base import Layer, Positive
from kimport.layers.lowering import Lowering
from kimport.layers.merging import l2_normalize
from kimport.layers.normalization import standardize_valid

Numbers = float | tuple[Any, ...]  # one number, or nested lists of them

_EPSILON = 1e-7  # Keras's global one, which no file records


class Rescaling(Layer, frozen=True):
    scale: Numbers
    offset: Numbers = 0.0

    keras_classes = {"Rescaling": {}}
    masks = "keep"

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        scale, offset = np.asarray(self.scale, float), np.asarray(self.offset, float)
        if x.rank == 4 and scale.shape == x.shape[1:2] and x.shape[-1] != scale.size:
            scale = scale[:, None, None]  # as Keras 3 does where its global data format is channels_first
        y = x * scale
        return y + offset if offset.ndim or offset else y


class Normalization(Layer, frozen=True):
    """Standardize by a given mean and variance, or else by adapted ones, which are weights."""

    axis: int | tuple[int, ...] | None = -1
    mean: Numbers | None = None
    variance: Numbers | None = None
    invert: bool = False
    expands_vectors: bool = False  # an input of rank 1 gets a feature axis
    sizes: tuple[Positive, ...] | None = None  # of the adapted weights, where the input leaves them open

    keras_classes = {"Normalization": {}}
    masks = "keep"
    casts_inputs = False  # raw features can be too large or too close together for a narrow float type

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        dtype = "float64" if graph.float_dtype == "float64" else "float32"
        x = graph.cast(graph.extend(x, 2) if self.expands_vectors else x, dtype)
        axes = resolve_axes(() if self.axis is None else self.axis, x.rank)
        if self.mean is None or self.variance is None:
            shape = [x.shape[axis] for axis in axes]
            if None in shape and self.sizes:
                shape = [size or stored for size, stored in zip(shape, self.sizes, strict=True)]
            mean = graph.weight("mean", shape, trainable=False, dtype=dtype)
            variance = graph.weight("variance", shape, "ones", trainable=False, dtype=dtype)
            graph.weight("count", (), trainable=False, dtype="int64")
        else:
            mean, variance = (self._given(graph, x, axes, values) for values in (self.mean, self.variance))
        mean, variance = (
            graph.along(w, axes, x.rank) if w.rank == len(axes) else w for w in (mean, variance)
        )
        deviation = graph.math("maximum", graph.math("sqrt", variance), _EPSILON)
        return graph.to_float(mean + x * deviation if self.invert else (x - mean) / deviation)

    def _given(self, graph: Lowering, x: Tensor, axes: tuple[int, ...], values: Numbers) -> Tensor:
        array, shape = np.asarray(values, float), [x.shape[axis] or 0 for axis in axes]
        if array.size == math.prod(shape):
            array = array.reshape(shape)
        elif array.ndim < len(axes):
            array = np.expand_dims(array, tuple(range(len(axes) - array.ndim)))
        return graph.constant(array, x.dtype)


class GroupNormalization(Layer, frozen=True):
    groups: int = 32  # -1 for one a channel
    axis: int = -1
    epsilon: float = 1e-3
    center: bool = True
    scale: bool = True
    uses_mask: bool = False

    keras_classes = {"GroupNormalization": {}}
    masks = "keep"

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        axis = resolve_axis(self.axis, x.rank)
        channels = x.shape[axis] or 0
        groups = channels if self.groups == -1 else self.groups
        if not 0 < groups <= channels or channels % groups:
            raise ShapeError(f"cannot make {self.groups} groups of {x.shape[axis]} channels")
        gamma = graph.weight("gamma", [channels], "ones") if self.scale else None
        beta = graph.weight("beta", [channels]) if self.center else None
        if self.uses_mask and x.mask is not None:
            y = graph.move_axis(self._standardize_valid(graph, x, x.mask, axis, groups), axis, -1)
            return graph.move_axis(scale_and_shift(y, gamma, beta), -1, axis)
        place = 1 if axis == 1 and x.rank > 2 else x.rank - 1
        op = ops.GroupNorm(groups, self.epsilon, channels_last=place == x.rank - 1)
        return graph.move_axis(graph.apply(op, graph.move_axis(x, axis, place), gamma, beta), place, axis)

    def _standardize_valid(self, graph: Lowering, x: Tensor, mask: Tensor, axis: int, groups: int) -> Tensor:
        sizes = graph.sizes(x)
        split = [*sizes[:axis], groups, sizes[axis] // groups, *sizes[axis + 1 :]]
        values = graph.reshape(graph.widen(x), split)
        # Keras lines the mask up with the last axes here, not with the first.
        valid = graph.reshape(graph.broadcast_to(graph.cast(mask, values.dtype), sizes), split)
        within = [a for a in range(1, values.rank) if a != axis]
        return graph.to_float(
            graph.reshape(standardize_valid(graph, values, valid, within, self.epsilon), sizes)
        )


class UnitNormalization(Layer, frozen=True):
    axis: int | tuple[int, ...] = -1
    least_norm: float = 1e-6  # Keras has floored both the norm and its square at 1e-12

    keras_classes = {"UnitNormalization": {}}
    masks = "keep"

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        return graph.to_float(l2_normalize(graph, graph.widen(x), self.axis, self.least_norm**2))


class RMSNormalization(Layer, frozen=True):
    axis: int | tuple[int, ...] = -1
    epsilon: float = 1e-6

    keras_classes = {"RMSNormalization": {}}
    keras_keys = {"input_dim": None}

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        listed = (self.axis,) if isinstance(self.axis, int) else self.axis
        wide = graph.widen(x)
        squares = graph.reduce("mean", wide * wide, listed, keepdims=True)
        y = graph.to_float(wide / graph.math("sqrt", squares + self.epsilon))
        # Keras lines the scale up with the last axes, whichever were normalized.
        return y * graph.weight("scale", [x.shape[axis] for axis in listed], "ones")


class SpectralNormalization(Layer, frozen=True):
    """Training divides the wrapped layer's stored kernel, so inference only runs that layer."""

    layer: Layer
    keeps_dtype: bool = False  # so that an embedding of integers is cut to whole numbers

    keras_classes = {"SpectralNormalization": {}}
    keras_keys = {"power_iterations": None}
    masks = "own"
    casts_inputs = False

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        if graph.training:
            raise UnsupportedError(
                "it was called with training=True, so each prediction changes its kernel. Save the model "
                "without that argument."
            )
        y: Tensor = graph.call(self.layer, x)
        inner = graph.weights.get((*graph.path, self.layer.name), {})
        kernel = inner.get("kernel") or inner.get("embeddings") or inner.get("depthwise_kernel")
        if kernel is None:
            raise UnsupportedError(f"the {self.layer.kind} that it wraps has no kernel")
        graph.weight("vector_u", (1, kernel.keras_shape[-1]), trainable=False)
        return graph.cast(y, x.dtype) if self.keeps_dtype and "int" in x.dtype else y
