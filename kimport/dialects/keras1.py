"""Keras 1's configs in Keras 2's words, and its Merge layer."""

import itertools
from typing import Any

from kimport.dialects.context import Context, SavedLayer
from kimport.errors import InvalidFileError
from kimport.formats.configs.keras_config import objects
from kimport.layers.base import Layer
from kimport.layers.constructors import KERAS1_ORDERINGS, KERAS1_WINDOW
from kimport.layers.merging import Concatenate, Cosine, Dot, Merge

_RENAMED = {
    "output_dim": "units",
    "bias": "use_bias",
    "nb_filter": "filters",
    "filter_length": "kernel_size",
    "subsample": "strides",
    "subsample_length": "strides",
    "stride": "strides",
    "atrous_rate": "dilation_rate",
    "border_mode": "padding",
    "pool_length": "pool_size",
    "length": "size",
    "inner_activation": "recurrent_activation",
    "dropout_W": "dropout",
    "dropout_U": "recurrent_dropout",
    "consume_less": "implementation",
    "p": "rate",
    "sigma": "stddev",
}
_MAY_OMIT_ORDERING = {
    f"{stem}{rank}D"
    for stem in ("ZeroPadding", "Cropping", "UpSampling", "SpatialDropout")
    for rank in (2, 3)
}
KEPT_IN_KERAS2 = ("Highway", "MaxoutDense")  # with Keras 1's keys
_MERGE_MODES = {"sum": "add", "mul": "multiply", "ave": "average", "max": "maximum"}


def modernize(context: Context, class_name: str, config: dict[str, Any]) -> dict[str, Any]:
    if class_name == "Embedding":
        return config
    new = {_RENAMED.get(key, key): value for key, value in config.items()}
    if window := [new.pop(key) for key in KERAS1_WINDOW if key in new]:
        new["kernel_size"] = window
    if "dim_ordering" in new or class_name in _MAY_OMIT_ORDERING:
        ordering = new.pop("dim_ordering", None)
        new.setdefault("data_format", KERAS1_ORDERINGS.get(ordering) or _implied_format(context))
    if class_name == "Deconvolution2D":
        shape = new.pop("output_shape")
        new["output_size"] = shape[-2:] if new["data_format"] == "channels_first" else shape[-3:-1]
    if class_name.startswith("ZeroPadding"):
        new["padding"] = _margins(class_name, new["padding"])
    return new


def _margins(class_name: str, padding: Any) -> Any:
    if isinstance(padding, dict):
        ends = (
            ["left_pad", "right_pad"]
            if class_name == "ZeroPadding1D"
            else ["top_pad", "bottom_pad", "left_pad", "right_pad"]
        )
        padding = [padding.get(end, 0) for end in ends]
    return [padding[:2], padding[2:]] if class_name == "ZeroPadding2D" and len(padding) == 4 else padding


def _implied_format(context: Context) -> str:
    """The ordering of a layer that records none: it came from a global setting, as its neighbours' did."""
    if given := context.options.assume.get("data_format"):
        return given
    earlier = (source.config.get("data_format") for source in reversed(context.sources.values()))
    anywhere = (KERAS1_ORDERINGS.get(item.get("dim_ordering", "")) for item in objects(context.file.config))
    ordering = next(filter(None, itertools.chain(earlier, anywhere)), None)
    chosen = str(ordering or KERAS1_ORDERINGS["th" if context.era.backend == "theano" else "tf"])
    basis = "as their neighbours are" if ordering else f"the habit on {context.era.backend}"
    context.assume(
        f"layers that record no dim_ordering are {chosen}, {basis}; --assume data_format=... decides it",
        changes_numbers=ordering is None,
    )
    return chosen


def read_merge(context: Context, source: SavedLayer) -> Layer:
    config, mode = source.config, source.config.get("mode", "sum")
    if mode in _MERGE_MODES:
        return context.record(Merge, source, {}, function=_MERGE_MODES[mode], first_new_axis=0)
    if mode == "concat":
        return context.record(Concatenate, source, {}, axis=config.get("concat_axis", -1))
    if mode in ("dot", "cos"):
        return context.record(Dot if mode == "dot" else Cosine, source, {}, axes=config.get("dot_axes", -1))
    raise InvalidFileError(f"it has the unknown mode {mode!r}")
