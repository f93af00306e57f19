"""What the binder of weights needs to know of a layer that a script's class put together."""

from collections.abc import Iterator

from kimport.layers.base import Layer, Path


class Composite(Layer, frozen=True, kw_only=True):
    layers: tuple[Layer, ...] = ()  # in the order in which Keras lists their weights
    # The attributes and indices that lead to each: none for a base class, None if Keras cannot see it.
    attributes: tuple[Path | None, ...] = ()
    other_attributes: tuple[str, ...] = ()  # what Keras saved under these, such as a metric, is no weight
    lists_own_weights_last: bool = False
    is_whole_model: bool = False  # the subclassed model whose weights the file holds

    def placed_layers(self) -> Iterator[tuple[Path, Layer]]:
        pairs = zip(self.attributes, self.layers, strict=True)
        return ((attributes, layer) for attributes, layer in pairs if attributes is not None)
