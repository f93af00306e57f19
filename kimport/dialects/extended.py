"""Readers and era rules of the layers that came with tf.keras and Keras 3."""

from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from kimport.dialects.context import Context, Source
from kimport.dialects.dtypes import dtype_name
from kimport.dialects.era import objects
from kimport.dialects.era_fields import EraRule, Fields, resizing_library
from kimport.dialects.nodes import parse_links
from kimport.dialects.quantization import quantization_fields
from kimport.dialects.recurrent import Reader
from kimport.errors import UnsupportedError
from kimport.layers.attention import Attention, MultiHeadAttention
from kimport.layers.base import Layer
from kimport.layers.categories import CategoryEncoding, Discretization, HashedCrossing, Hashing
from kimport.layers.contrast import AdaptiveEqualization
from kimport.layers.core import Dense, Embedding
from kimport.layers.images import AUGMENTATIONS, Augmentation, Pipeline, RandomCrop, Resizing
from kimport.layers.lookups import IntegerLookup, StringLookup
from kimport.layers.merging import Concatenate
from kimport.layers.projections import EinsumDense, QuantizedDense, ReversibleEmbedding, TernaryDense
from kimport.layers.regularization import Identity
from kimport.layers.rescaling import (
    GroupNormalization,
    Normalization,
    Rescaling,
    SpectralNormalization,
    UnitNormalization,
)
from kimport.layers.vectorization import TextVectorization

_WRAPS_CODE = "whose code is not in the file. Cut the model before or after it in Keras, or give your own"
_LEARNS = "its vocabulary changes as it runs. Replace it with a StringLookup and an Embedding"
# The built-in classes that cannot run, and why.
REFUSED = {
    "FlaxLayer": f"it wraps a Flax module, {_WRAPS_CODE} with custom_objects=",
    "JaxLayer": f"it wraps a JAX function, {_WRAPS_CODE} with custom_objects=",
    "TorchModuleWrapper": "it holds a pickled PyTorch module, and loading a pickle runs code. Rebuild that "
    "part with Keras layers",
    "TFSMLayer": "it runs a TensorFlow graph from another file, which kimport never executes. Load the "
    "Keras model that the graph was exported from",
    "DynamicEmbedding": _LEARNS,
    "DynamicLookup": _LEARNS,
    "CategoryCrossing": "it joins strings in a way that only TensorFlow 2.3 to 2.6 had. Use HashedCrossing",
}
_OUTPUT_MODES = {"binary": "multi_hot", "tf-idf": "tf_idf"}
_TENSORFLOW_ONLY = ("HashedCrossing", "StringLookup", "TextVectorization")
_NO_SALT = [0xDECAFCAFFE] * 2  # what Hashing recorded when it was given none, and did not use


def _refuse(context: Context, source: Source) -> Layer:
    raise UnsupportedError(f"{REFUSED[source.class_name]}.")


def _plain(value: Any) -> Any:
    """Keras 3 tags the arrays in a config."""
    parsed = parse_links(value, ()) if isinstance(value, dict) else value
    return parsed.tolist() if isinstance(parsed, np.ndarray) else parsed


def _read_quantizable(plain: type[Layer], quantized: type[Layer], context: Context, source: Source) -> Layer:
    fields = quantization_fields(context, source)
    return context.record(quantized if fields else plain, source, **fields)


def _masked_scores(source: Source, replaces: bool) -> str:
    if replaces:
        return "replaced"
    return "lowered_in_float64" if dtype_name(source.config.get("dtype")) == "float64" else "lowered"


def _read_attention(context: Context, source: Source) -> Layer:
    era = context.era
    return context.record(
        Attention,
        source,
        masked_scores=_masked_scores(source, era.since("keras3", 3, 16)),
        zeroes_masked=era.since("keras3", 3, 16),
        causal_hides_mask=era.before("keras3", 3, 0, 5),
        misaligns_mask=era.since("keras3", 3, 0, 5) and era.before("keras3", 3, 12),
    )


def _read_multi_head(context: Context, source: Source) -> Layer:
    era, config = context.era, dict(source.config)
    replaces = config.pop("softmax_robust_masking", False) or era.since("keras3", 3, 13)
    return context.record(
        MultiHeadAttention,
        source,
        config,
        uses_masks=not era.before("tf.keras", 2, 10),
        masked_scores=_masked_scores(source, replaces),
        zeroes_masked=era.since("keras3", 3, 10),
        keras_class=source.class_name.replace(
            "GroupQuery", "GroupedQuery"
        ),  # which its arrays are stored under
        erases_masks=era.since("keras3", 3, 8) and source.class_name == "MultiHeadAttention",
        fuses=era.since("keras3", 3, 7),
        **quantization_fields(context, source),
    )


def _read_encoder(kind: type[Layer], context: Context, source: Source) -> Layer:
    config = {key: _plain(value) for key, value in source.config.items()}
    if config.get("output_mode") in _OUTPUT_MODES:
        config["output_mode"] = _OUTPUT_MODES[config["output_mode"]]
    if isinstance(config.get("vocabulary"), str):
        config["vocabulary"] = None  # a path is never opened; an archive may hold a copy
    if (bins := config.pop("bins", None)) is not None:
        config["num_bins" if isinstance(bins, int) else "bin_boundaries"] = bins
    if config.get("salt") == _NO_SALT and context.era.before("tf.keras", 2, 6):
        config["salt"] = None
    return context.record(kind, source, config)


def _read_discretization(context: Context, source: Source) -> Layer:
    """In `fit` and `predict` on TensorFlow, Keras 3 before 3.12 cast the input to the result's type."""
    era, truncates = context.era, False
    if era.before("keras3", 3, 12) and dtype_name(source.config.get("dtype")) == "int64":
        classes = (item.get("class_name") for item in objects(context.file.config))
        if era.backend_basis == "guessed" and any(name in _TENSORFLOW_ONLY for name in classes):
            truncates = True
        else:
            truncates = not context.on_jax("Discretization keeps fractions") and era.backend == "tensorflow"
    return replace(_read_encoder(Discretization, context, source), truncates=truncates)


def _read_text(context: Context, source: Source) -> Layer:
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


def _read_pipeline(context: Context, source: Source) -> Layer:
    entries = source.config["layers"]
    layers = tuple(context.read(entry, (*source.path, entry["config"]["name"])) for entry in entries)
    return context.record(Pipeline, source, layers=layers)


def _read_spectral(context: Context, source: Source) -> Layer:
    inner = context.read(source.config["layer"], (*source.path, "layer"))
    return context.record(
        SpectralNormalization, source, layer=inner, keeps_dtype=context.era.lineage == "keras3"
    )


def _read_as(kind: type[Layer], context: Context, source: Source) -> Layer:
    return context.record(kind, source)


def _read_augmentation(context: Context, source: Source) -> Layer:
    return context.record(Augmentation, source, {})  # no setting counts at inference


def _integer_images(context: Context, fields: Fields) -> Fields:
    era = context.era
    if not era.since("keras3", 3, 6):
        return {}
    return {"keeps_integers": None if era.backend_basis == "guessed" else era.backend != "tensorflow"}


def _resizing(context: Context, fields: Fields) -> Fields:
    method = str(fields.get("interpolation", "bilinear")).lower()
    return {
        "library": resizing_library(context, method, bool(fields.get("antialias"))),
        **_integer_images(context, fields),
    }


def _random_crop(context: Context, fields: Fields) -> Fields:
    era = context.era
    if era.since("keras3", 3, 6):
        return {"inference": "identity" if era.since("keras3", 3, 8) else "corner"}
    return {"inference": "resize_then_crop" if era.before("tf.keras", 2, 7) else "crop_then_resize"}


def _normalization(context: Context, fields: Fields) -> Fields:
    era = context.era
    if era.since("tf.keras", 2, 10) and "invert" not in fields:
        context.assume("Normalization is not inverted; TensorFlow 2.10 to 2.12 did not record `invert`")
    return {"expands_vectors": era.before("tf.keras", 2, 6), "drops_mask": era.lineage != "keras3"}


def _encoding(context: Context, fields: Fields) -> Fields:
    era = context.era
    return {"squeezes": not era.before("keras3", 3, 4), "expands_vectors": era.before("tf.keras", 2, 6)}


_ENCODERS = (CategoryEncoding, HashedCrossing, Hashing, IntegerLookup, StringLookup)

READERS: dict[str, Reader] = {
    **dict.fromkeys(REFUSED, _refuse),
    **dict.fromkeys(AUGMENTATIONS, _read_augmentation),
    **dict.fromkeys(Attention.keras_classes, _read_attention),
    **dict.fromkeys(MultiHeadAttention.keras_classes, _read_multi_head),
    **{kind.__name__: partial(_read_encoder, kind) for kind in _ENCODERS},
    **{
        kind.__name__: partial(_read_quantizable, kind, kind)
        for kind in (EinsumDense, ReversibleEmbedding, TernaryDense)
    },
    "Dense": partial(_read_quantizable, Dense, QuantizedDense),
    "Discretization": _read_discretization,
    "Embedding": partial(_read_quantizable, Embedding, ReversibleEmbedding),
    "Pipeline": _read_pipeline,
    "SpectralNormalization": _read_spectral,
    "TextVectorization": _read_text,
    # FeatureSpace's private classes
    "TFDConcat": partial(_read_as, Concatenate),
    "TFDIdentity": partial(_read_as, Identity),
}
ERA_RULES: dict[type[Layer], EraRule] = {
    AdaptiveEqualization: _integer_images,
    CategoryEncoding: _encoding,
    Discretization: _encoding,
    GroupNormalization: lambda context, _: {"uses_mask": context.era.since("tf.keras", 2, 14)},
    Normalization: _normalization,
    RandomCrop: _random_crop,
    Rescaling: lambda context, _: {"drops_mask": context.era.lineage != "keras3"},
    Resizing: _resizing,
    StringLookup: lambda context, _: {"knows_oov_token": context.era.before("tf.keras", 2, 5)},
    UnitNormalization: lambda context, _: {
        "least_norm": 1e-12 if context.era.since("keras3", 3, 6) else 1e-6
    },
}
