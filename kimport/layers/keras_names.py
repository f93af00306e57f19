"""Make layers by the names that Keras has for them, such as Conv2D and GlobalMaxPooling1D."""

import itertools
from collections.abc import Callable
from functools import partial

from kimport.layers.base import Layer, layer_classes


def by_keras_name(name: str) -> Callable[..., Layer]:
    for kind in layer_classes():
        if name in vars(kind).get("keras_classes", ()):
            implied = dict(kind.keras_classes[name])
            leading = [
                implied.pop(field) for field in itertools.takewhile(implied.__contains__, kind.__match_args__)
            ]
            return partial(kind, *leading, keras_class=name, **implied)
    raise AttributeError(f"module 'kimport.layers' has no attribute {name!r}")
