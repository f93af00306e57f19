"""How pixels from 0 to 255 were scaled in training: the modes of Keras's `preprocess_input`, and 0 to 1."""

import math
from typing import NamedTuple

import numpy as np

from kimport.graph import Shape, Tensor
from kimport.layers.base import Layer
from kimport.layers.lowering import Lowering


class Scaling(NamedTuple):
    text: str
    used_by: str
    mean: tuple[float, ...] = (0.0,)
    divisor: tuple[float, ...] = (1.0,)
    to_bgr: bool = False  # before the mean is taken off


KERAS_SCALINGS = {
    "tf": Scaling("values scaled to -1 to 1", "MobileNet, Inception, Xception", (127.5,), (127.5,)),
    "caffe": Scaling(
        "RGB to BGR, ImageNet's mean subtracted", "VGG, ResNet50", (103.939, 116.779, 123.68), to_bgr=True
    ),
    "torch": Scaling(
        "standardized by ImageNet's statistics",
        "DenseNet",
        (123.675, 116.28, 103.53),
        (58.395, 57.12, 57.375),
    ),
    "none": Scaling("values stay as they are", "models trained on 0 to 255"),
}
SCALINGS = {"0-1": Scaling("values divided by 255", "rescale=1/255", divisor=(255.0,)), **KERAS_SCALINGS}


def flattened_side(example: Shape) -> int:
    """The side of the square picture that an example of this shape may be, or 0."""
    pixels = (example[0] or 0) if len(example) == 1 else 0
    return math.isqrt(pixels) if pixels > 16 and math.isqrt(pixels) ** 2 == pixels else 0


class ScalePixels(Layer, frozen=True):
    mode: str  # one of SCALINGS
    axis: int = -1  # of the colours

    masks = "keep"
    casts_inputs = False

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        scaling, x = SCALINGS[self.mode], graph.widen(x)

        def by_colour(values: tuple[float, ...]) -> Tensor | float:
            if len(values) == 1:
                return values[0]
            return graph.along(graph.constant(np.array(values), x.dtype), self.axis, x.rank)

        if scaling.to_bgr:
            x = graph.flip(x, self.axis)
        if any(scaling.mean):
            x = x - by_colour(scaling.mean)
        return x if scaling.divisor == (1,) else x / by_colour(scaling.divisor)
