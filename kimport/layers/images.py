"""Layers that resize and crop images, and augmentations, which do nothing at inference."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from kimport.errors import UnsupportedError
from kimport.graph import INTEGERS, Builder, Extent, Tensor, ops, require_rank
from kimport.layers.base import DataFormat, Layer, Positive
from kimport.layers.lowering import Lowering
from kimport.layers.resampling import Library, resize
from kimport.layers.windows import spatial_axes

AUGMENTATIONS = (
    *("AugMix", "CutMix", "Equalization", "MaxNumBoundingBoxes", "MixUp", "Mosaic", "RandAugment"),
    *("RandomBrightness", "RandomColorDegeneration", "RandomColorJitter", "RandomContrast"),
    *("RandomElasticTransform", "RandomErasing", "RandomFlip", "RandomGaussianBlur", "RandomGrayscale"),
    *("RandomHeight", "RandomHue", "RandomInvert", "RandomPerspective", "RandomPosterization"),
    *("RandomRotation", "RandomSaturation", "RandomSharpness", "RandomShear", "RandomTranslation"),
    *("RandomWidth", "RandomZoom", "Solarization"),
)


def _require_images(x: object) -> None:
    if isinstance(x, dict):
        raise UnsupportedError("it is given a dict of images with boxes or labels; only images are supported")


def _require_inference(graph: Lowering) -> None:
    if graph.training:
        raise UnsupportedError(
            "it was called with training=True, so it distorts images at random in every prediction. Save the "
            "model without that argument."
        )


class Augmentation(Layer, frozen=True):
    settings: dict[str, Any] | None = None  # as the file has them; only the .keras export reads them

    keras_classes = {name: {} for name in AUGMENTATIONS}
    masks = "keep"

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        _require_images(x)
        _require_inference(graph)
        return x


class Pipeline(Layer, frozen=True):
    layers: tuple[Layer, ...]

    keras_classes = {"Pipeline": {}}
    masks = "own"
    casts_inputs = False

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = graph.call(layer, x)
        return x


class ImageLayer(Layer, frozen=True, kw_only=True):
    """As in Keras, an input of rank 3 is one image, and its first axis is no batch."""

    data_format: DataFormat = "channels_last"
    keeps_integers: bool | None = False  # None where that depends on a back end which the file omits

    keras_keys = {"bounding_box_format": None, "rng_type": None}
    casts_inputs = False

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        _require_images(x)
        require_rank(x, 3, 4)
        if x.rank == 3:
            return graph.squeeze(self.transform(graph, graph.expand_dims(x, 0)), 0)
        return self.transform(graph, x)

    def transform(self, graph: Lowering, images: Tensor) -> Tensor:
        """Takes a batch in any numeric type, and returns floats."""
        raise NotImplementedError

    def stays_whole(self, graph: Lowering, images: Tensor) -> bool:
        """Whether Keras gives the result the images' integer type."""
        if images.dtype not in INTEGERS:
            return False
        if self.keeps_integers is None:
            graph.assume(
                "integer images give whole numbers, as in Keras on JAX; the file does not say which back end "
                'wrote it. On TensorFlow they do not: use keras_backend="tensorflow" (--keras-backend)',
                changes_numbers=True,
            )
        return self.keeps_integers is not False

    @property
    def axes(self) -> range:
        return spatial_axes(4, self.data_format)


class _Sized(ImageLayer, frozen=True, kw_only=True):
    height: Positive
    width: Positive

    def sizes(self, graph: Builder, x: Tensor) -> list[Tensor]:
        return [graph.extent(graph.size(x, axis)) for axis in self.axes]

    def in_aspect(self, graph: Builder, x: Tensor, choice: Literal["minimum", "maximum"]) -> list[Tensor]:
        """The sizes of a box of the target's aspect ratio, inside the image or around it."""
        height, width = self.sizes(graph, x)
        pairs = (height, width * self.height // self.width), (width, height * self.width // self.height)
        return [graph.math("maximum", graph.math(choice, *pair), 1) for pair in pairs]

    def centre(self, graph: Builder, x: Tensor, box: Sequence[Extent], kept: Sequence[Extent] = ()) -> Tensor:
        """The box in the middle of the image, or the sizes `kept` from that box's start."""
        for axis, size, boxed, length in zip(self.axes, self.sizes(graph, x), box, kept or box, strict=True):
            start = (size - boxed) // 2
            x = graph.slice(x, axis, start, start + length)
        return x

    def bilinear(self, graph: Builder, x: Tensor, sizes: Sequence[Extent] | None = None) -> Tensor:
        if sizes is None and [x.shape[axis] for axis in self.axes] == [self.height, self.width]:
            return x
        return resize(graph, x, sizes or (self.height, self.width), "bilinear", data_format=self.data_format)


class Resizing(_Sized, frozen=True):
    interpolation: str = "bilinear"
    crop_to_aspect_ratio: bool = False
    pad_to_aspect_ratio: bool = False
    fill_mode: Literal["constant"] = "constant"
    fill_value: float = 0.0
    antialias: bool = False
    library: Library = "tensorflow"

    keras_classes = {"Resizing": {}}

    def transform(self, graph: Lowering, images: Tensor) -> Tensor:
        x = graph.to_float(images)
        if self.crop_to_aspect_ratio:
            x = self.centre(graph, x, self.in_aspect(graph, x, "minimum"))
        elif self.pad_to_aspect_ratio:
            x = self._padded(graph, x)
        y = resize(
            graph,
            x,
            (self.height, self.width),
            self.interpolation.lower(),
            data_format=self.data_format,
            antialias=self.antialias,
            library=self.library,
        )
        if self.stays_whole(graph, images):
            bounds = np.iinfo(images.dtype)
            y = graph.apply(ops.Clip(float(bounds.min), float(bounds.max)), graph.math("round", y))
        return y

    def _padded(self, graph: Builder, x: Tensor) -> Tensor:
        boxes = zip(self.axes, self.sizes(graph, x), self.in_aspect(graph, x, "maximum"), strict=True)
        for axis, size, wanted in list(boxes):
            margin = (wanted - size) // 2
            if margin.static != 0:
                sizes = [margin if a == axis else n for a, n in enumerate(graph.sizes(x))]
                border = graph.full(sizes, self.fill_value, x.dtype)
                x = graph.concat([border, x, border], axis)
        return x


class CenterCrop(_Sized, frozen=True):
    """An image that is too small is cropped to the aspect ratio and enlarged."""

    keras_classes = {"CenterCrop": {}}

    def transform(self, graph: Lowering, images: Tensor) -> Tensor:
        height, width = self.sizes(graph, images)
        fits = (height >= self.height) & (width >= self.width)
        boxes = zip((self.height, self.width), self.in_aspect(graph, images, "minimum"), strict=True)
        box = [graph.where(fits, *choices) for choices in boxes]
        return self.bilinear(graph, self.centre(graph, graph.to_float(images), box))


class RandomCrop(_Sized, frozen=True):
    """Each era does something else at inference. `corner` crops at the start of the aspect-ratio box."""

    inference: Literal["resize_then_crop", "crop_then_resize", "corner", "identity"] = "crop_then_resize"

    keras_classes = {"RandomCrop": {}}

    def transform(self, graph: Lowering, images: Tensor) -> Tensor:
        _require_inference(graph)
        x, target = graph.to_float(images), (self.height, self.width)
        if self.inference == "identity":
            return x
        if self.inference == "resize_then_crop":
            height, width = self.sizes(graph, x)
            scaled = (self.width * height // width, self.height * width // height)
            cover = [graph.math("maximum", *pair) for pair in zip(scaled, target, strict=True)]
            return self.bilinear(graph, self.centre(graph, self.bilinear(graph, x, cover), target))
        box = self.in_aspect(graph, x, "minimum")
        return self.bilinear(graph, self.centre(graph, x, box, target if self.inference == "corner" else box))
