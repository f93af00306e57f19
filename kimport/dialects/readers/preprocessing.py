"""Readers of the preprocessing layers: categories, text and images."""

from functools import partial

from msgspec.structs import replace

from kimport.dialects.context import Context, Reader, SavedLayer, plain_setting
from kimport.dialects.dtypes import dtype_name
from kimport.errors import UnsupportedError
from kimport.formats.configs.keras_config import objects
from kimport.layers.base import Layer
from kimport.layers.categories import CategoryEncoding, Discretization, HashedCrossing, Hashing
from kimport.layers.images import AUGMENTATIONS, Augmentation, Pipeline
from kimport.layers.lookups import IntegerLookup, StringLookup
from kimport.layers.merging import Concatenate
from kimport.layers.regularization import Identity
from kimport.layers.vectorization import TextVectorization

_OUTPUT_MODES = {"binary": "multi_hot", "tf-idf": "tf_idf"}
_TENSORFLOW_ONLY = ("HashedCrossing", "StringLookup", "TextVectorization")
_NO_SALT = [0xDECAFCAFFE] * 2  # what Hashing recorded when it was given none, and did not use


def _read_encoder(kind: type[Layer], context: Context, source: SavedLayer) -> Layer:
    config = {key: plain_setting(value) for key, value in source.config.items()}
    if config.get("output_mode") in _OUTPUT_MODES:
        config["output_mode"] = _OUTPUT_MODES[config["output_mode"]]
    if isinstance(config.get("vocabulary"), str):
        config["vocabulary"] = None  # a path is never opened; an archive may hold a copy
    if (bins := config.pop("bins", None)) is not None:
        config["num_bins" if isinstance(bins, int) else "bin_boundaries"] = bins
    if config.get("salt") == _NO_SALT and context.era.before("tf.keras", 2, 6):
        config["salt"] = None
    return context.record(kind, source, config)


def _read_discretization(context: Context, source: SavedLayer) -> Layer:
    """In `fit` and `predict` on TensorFlow, Keras 3 before 3.12 cast the input to the result's type."""
    era, truncates = context.era, False
    if era.before("keras3", 3, 12) and dtype_name(source.config.get("dtype")) == "int64":
        classes = (item.get("class_name") for item in objects(context.file.config))
        if era.backend_basis == "guessed" and any(name in _TENSORFLOW_ONLY for name in classes):
            truncates = True
        else:
            truncates = not context.on_jax("Discretization keeps fractions") and era.backend == "tensorflow"
    return replace(_read_encoder(Discretization, context, source), truncates=truncates)


def _read_text(context: Context, source: SavedLayer) -> Layer:
    allowed = {
        "standardize": (None, "lower", "strip_punctuation", "lower_and_strip_punctuation"),
        "split": (None, "whitespace", "character"),
    }
    for key, choices in allowed.items():
        if (given := source.config.get(key)) not in choices:
            name = given.get("config") if isinstance(given, dict) else given
            raise UnsupportedError(
                f"its {key} function {str(name)[:80]!r} is custom code, which is not in the file. In Keras, "
                f"apply it to the texts beforehand, and save the model with {key}=None."
            )
    if source.config.get("output_mode", "int") is None:
        raise UnsupportedError("it returns a ragged tensor of strings. In Keras, give it an output_mode.")
    return _read_encoder(TextVectorization, context, source)


def _read_pipeline(context: Context, source: SavedLayer) -> Layer:
    entries = source.config["layers"]
    layers = tuple(context.read(entry, (*source.path, entry["config"]["name"])) for entry in entries)
    return context.record(Pipeline, source, layers=layers)


def _read_augmentation(context: Context, source: SavedLayer) -> Layer:
    return context.record(Augmentation, source, {}, settings=source.config)  # none counts at inference


_ENCODERS = (CategoryEncoding, HashedCrossing, Hashing, IntegerLookup, StringLookup)

READERS: dict[str, Reader] = {
    **dict.fromkeys(AUGMENTATIONS, _read_augmentation),
    **{kind.__name__: partial(_read_encoder, kind) for kind in _ENCODERS},
    "Discretization": _read_discretization,
    "Pipeline": _read_pipeline,
    "TextVectorization": _read_text,
    # FeatureSpace's private classes
    "TFDConcat": lambda context, source: context.record(Concatenate, source),
    "TFDIdentity": lambda context, source: context.record(Identity, source),
}
