"""A declared weight, and how Keras's array becomes the one in `params`."""

from dataclasses import dataclass
from typing import Literal

from kimport.graph import Array

WeightLayout = Literal["plain", "kernel", "depthwise"]
Initial = Literal["glorot", "zeros", "ones"]


@dataclass(frozen=True)
class WeightSpec:
    name: str
    keras_shape: tuple[int, ...]  # as Keras 2 and 3 store it
    layout: WeightLayout = "plain"
    trainable: bool = True  # False for statistics, whatever the layer's own flag says
    initial: Initial = "zeros"  # for new layers
    dtype: str | None = None  # None for the model's float type

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape in `params`."""
        if self.layout == "plain":
            return self.keras_shape
        *window, inner, outer = self.keras_shape
        return (outer, inner, *window) if self.layout == "kernel" else (inner * outer, 1, *window)

    def from_keras(self, array: Array) -> Array:
        if self.layout == "plain":
            return array
        if self.layout == "depthwise":
            array = array.reshape(*array.shape[:-2], 1, -1)
        return array.transpose(-1, -2, *range(array.ndim - 2))

    def to_keras(self, array: Array) -> Array:
        if self.layout == "plain":
            return array
        return array.transpose(*range(2, array.ndim), 1, 0).reshape(self.keras_shape)
