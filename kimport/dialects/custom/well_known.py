"""Custom classes and activations known by name. A name is no proof, so each use is an assumption."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

from kimport.dialects.context import COMMON_KEYS, Context, SavedLayer
from kimport.formats.configs.keras_config import objects
from kimport.layers.activations import Activation
from kimport.layers.base import DataFormat, Layer
from kimport.layers.published import (
    ChannelScale,
    InstanceNormalization,
    LatentSample,
    LocalResponseNormalization,
    ReflectionPadding,
    ScaledResidual,
)  # fmt: skip
from kimport.layers.regularization import Dropout, Identity
from kimport.layers.reshaping import Cropping

Config = dict[str, Any]

_SEARCHED_OBJECTS = 300  # for a data format, from the start of the config
_TRAINING_SUFFIXES = ("_initializer", "_regularizer", "_constraint")


class KnownClass(NamedTuple):
    name: str
    origin: str
    keys: str  # all that its config has, beside those of every layer; a key that ends in ? may be absent
    record: type[Layer]
    fields: Callable[[Config], Config | None]  # None if the settings do not fit
    varies: bool = False  # whether classes with this name and these keys compute different things


def _picked(*keys: str, **fixed: Any) -> Callable[[Config], Config]:
    return lambda config: {key: config[key] for key in keys if key in config} | fixed


def _reflection(config: Config) -> Config | None:
    """Its copies disagree on whether the height or the width comes first, so the two must be equal."""
    amounts = set(config["padding"]) if isinstance(config["padding"], list) else {config["padding"]}
    return {"amount": amounts.pop()} if len(amounts) == 1 else None


def _activation_class(name: str) -> KnownClass:
    def fields(config: Config) -> Config | None:
        return {"activation": name} if str(config.get("activation", name)).lower() == name else None

    return KnownClass(name.title(), f"the activation {name}", "activation?", Activation, fields)


_NORMALIZATION = ("axis", "epsilon", "center", "scale")
_KNOWN_CLASSES = [
    KnownClass("Scale", "Caffe's Scale layer", "axis momentum", ChannelScale, _picked("axis")),
    KnownClass("LayerScale", "ConvNeXt's", "init_values projection_dim", ChannelScale, _picked(center=False)),
    KnownClass("CustomScaleLayer", "InceptionResNetV2's", "scale", ScaledResidual, _picked("scale")),
    KnownClass("StochasticDepth", "ConvNeXt's", "drop_path_rate", Identity, _picked(drops_mask=True)),
    KnownClass(
        "StochasticDepth", "TensorFlow Addons'", "survival_probability", ScaledResidual,
        lambda config: {"scale": config["survival_probability"]},
    ),
    KnownClass(
        "FixedDropout", "EfficientNet's", "rate noise_shape? seed?", Dropout, _picked("rate", "noise_shape")
    ),
    KnownClass(
        "LRN", "GoogLeNet's, across channels", "alpha k beta n", LocalResponseNormalization,
        _picked("alpha", "k", "beta", "n"), varies=True,
    ),
    KnownClass(
        "PoolHelper", "GoogLeNet's, which drops the first row and column", "", Cropping,
        _picked(cropping=((1, 0), (1, 0))),
    ),
    KnownClass(
        "InstanceNormalization", "keras-contrib's", " ".join(_NORMALIZATION), InstanceNormalization,
        _picked(*_NORMALIZATION, epsilon_outside=True),
    ),
    KnownClass(
        "InstanceNormalization", "TensorFlow Addons'", " ".join([*_NORMALIZATION, "groups"]),
        InstanceNormalization, _picked(*_NORMALIZATION),
    ),
    KnownClass("ReflectionPadding2D", "CycleGAN's", "padding", ReflectionPadding, _reflection),
    KnownClass("Sampling", "a variational autoencoder's", "seed?", LatentSample, _picked()),
    _activation_class("swish"),
    _activation_class("mish"),
]  # fmt: skip


def usual_data_format(context: Context) -> DataFormat:
    """The global setting is not in the file. The first layer that has a data format most likely took it."""
    early = itertools.islice(objects(context.file.config), _SEARCHED_OBJECTS)
    found = (
        item.get("data_format") or item.get("dim_ordering")
        for item in early
        if "pool_size" in item or "use_bias" in item or "bias" in item
    )
    given = context.options.assume.get("data_format") or next(filter(None, found), None)
    return "channels_first" if given in ("channels_first", "th") else "channels_last"


def read_known_class(context: Context, source: SavedLayer) -> Layer | None:
    name = source.class_name.rpartition(">")[2]
    keys = {key for key in source.config if key not in COMMON_KEYS and not key.endswith(_TRAINING_SUFFIXES)}
    for known in (known for known in _KNOWN_CLASSES if known.name == name):
        required = {key for key in known.keys.split() if not key.endswith("?")}
        if not required <= keys <= set(known.keys.replace("?", "").split()):
            continue
        if (fields := known.fields(source.config)) is not None:
            if known.record in (Cropping, LocalResponseNormalization, ReflectionPadding):
                fields["data_format"] = usual_data_format(context)
            context.assume(
                f"the custom class {name} is taken to be {known.origin}, going by its name, settings and "
                f"weights; custom_objects={{{name!r}: ...}} gives another",
                changes_numbers=known.varies,
            )
            return context.record(known.record, source, {}, **fields)
    return None


def weight_count(layer: Layer) -> int | None:
    """How many vectors a layer has if it stands for a known class; otherwise None."""
    if not any(type(layer) is k.record and layer.kind.rpartition(">")[2] == k.name for k in _KNOWN_CLASSES):
        return None
    if isinstance(layer, InstanceNormalization):
        return layer.center + layer.scale
    return 1 + layer.center if isinstance(layer, ChannelScale) else 0
