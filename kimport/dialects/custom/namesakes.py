"""Tell Keras's own classes from those of a user that have their names, in files that record no modules.

`layers/constructors.json` knows a dozen releases. A file of any other must not be refused, so these tables
say only what holds for all of them.
"""

import re
from typing import TypeVar

from kimport.dialects.context import Context, SavedLayer, is_keras_own
from kimport.dialects.era_detection import Era, Release

Value = TypeVar("Value")

# The release that brought each class; that of TensorFlow from 1.14 on. "2.2.4-tf" reads as 1.15 up to 2.1.
_SINCE_KERAS2: dict[str, Release] = {
    "Add|Multiply|Average|Maximum|Concatenate|Dot|Subtract|Minimum|AlphaDropout|DepthwiseConv2D": (2, 0),
    "RNN|.*Cells?": (2, 0, 9),
    "Softmax": (2, 1, 3),
    "ReLU": (2, 2),
}
_SINCE_TENSORFLOW: dict[str, Release] = {
    "(Additive)?Attention|(Layer)?Normalization|Re(scal|siz)ing|CenterCrop": (1, 13),
    "Random(Contrast|Crop|Flip|FourierFeatures|Height|Rotation|Translation|Width|Zoom)": (1, 13),
    "CategoryEncoding|Discretization|Hashing|(Integer|String)Lookup|TextVectorization": (1, 13),
    "Conv1DTranspose|EinsumDense": (2, 2),
    "MultiHeadAttention": (2, 4),
    "ConvLSTM[13]D": (2, 6),
    "DepthwiseConv1D": (2, 7),
    "HashedCrossing": (2, 8),
    "RandomBrightness|UnitNormalization": (2, 9),
    "GroupNormalization": (2, 11),
    "Identity": (2, 12),
    "SpectralNormalization": (2, 13),
}
_SINCE_KERAS3: dict[str, Release] = {
    "Group(ed)?QueryAttention": (3, 0),
    "MelSpectrogram": (3, 1),
    "AutoContrast|Pipeline|RandomShear|Solarization": (3, 6),
    "MaxNumBoundingBoxes|STFTSpectrogram": (3, 7),
    "Equalization|MixUp|RandAugment|Random(Color.*|Grayscale|Hue|Posterization|Saturation|Sharpness)": (3, 8),
    "AugMix|CutMix|RMSNormalization|Random(Erasing|GaussianBlur|Invert|Perspective)": (3, 9),
    "RandomElasticTransform": (3, 10),
    "ReversibleEmbedding": (3, 12),
    "Adaptive.*": (3, 13),
    "ContrastLimited.*": (3, 14),
    "Mosaic|TernaryDense": (3, 16),
}
# Keys that each class has saved in every release from Keras 2 on. `a|b` is either.
_SAVED_KEYS = {
    "Activation": "activation",
    "AddLoss": "unconditional",
    "AddMetric": "aggregation",
    "ActivityRegularization": "l1 l2",
    "(Additive)?Attention": "use_scale",
    "(Batch|Layer|Group)Normalization": "axis epsilon center scale",
    "Bidirectional": "layer merge_mode",
    "CategoryEncoding|Hashing": "output_mode|salt",
    "Concatenate|Normalization|Softmax|UnitNormalization": "axis",
    r"(Separable|Depthwise)?Conv\dD(Transpose)?": "kernel_size strides padding activation use_bias",
    r"Cropping\dD": "cropping",
    "Dense|(SimpleRNN|GRU|LSTM)(Cell)?": "units activation use_bias",
    "Dot": "axes normalize",
    r"(Alpha|Gaussian|Spatial)?Dropout(\dD)?": "rate",
    "ELU|LeakyReLU": "alpha|negative_slope",
    "Embedding": "input_dim output_dim mask_zero",
    "GaussianNoise": "stddev",
    "Global(Average|Max)Pooling[23]D": "data_format",
    "Highway|MaxoutDense": "init input_dim",
    "Masking": "mask_value",
    r"(Max|Average)Pooling\dD": "pool_size strides padding",
    "Merge": "mode concat_axis",
    "MultiHeadAttention": "num_heads key_dim value_dim use_bias attention_axes",
    "[PS]ReLU": "shared_axes",
    "Permute": "dims",
    "RMSNormalization": "axis epsilon",
    "Random(Brightness|Contrast|Height|Rotation|Width)": "factor",
    "RandomFlip": "mode",
    "Random(Translation|Zoom)": "height_factor width_factor",
    "(Random|Center)Crop": "height width",
    "ReLU": "max_value",
    "RepeatVector": "n",
    "Rescaling": "scale",
    "Reshape": "target_shape",
    "Resizing": "height width interpolation",
    "SpectralNormalization": "layer power_iterations",
    "ThresholdedReLU": "theta",
    "TimeDistributed": "layer",
    r"UpSampling\dD": "size",
    r"ZeroPadding\dD": "padding",
}
_SAVED_AS_GIVEN = ("ELU",)  # in Keras 3 these save only the arguments that their constructor was given
# Keys that tf.keras added, each with its first release.
_ADDED_KEYS: dict[str, dict[str, Release]] = {
    "Attention": {"dropout": (2, 4), "score_mode": (2, 10)},
    "Flatten": {"data_format": (1, 13)},
    "Global(Average|Max)Pooling1D": {"data_format": (1, 15)},
    "Rescaling": {"offset": (2, 4)},
}


def sign_of_custom_class(context: Context, source: SavedLayer) -> str | None:
    """What shows that a class with a built-in's name is not the built-in."""
    era, name, config = context.era, source.class_name, source.config
    if not is_keras_own(source.entry):
        return "it is not from a module of Keras"
    if source.entry.get("module") or era.backend == "tensor_flow.js":
        return None
    if _is_newer_than(era, name):
        return "the Keras that wrote the file had no such class"
    # A config that was written by hand has a name, and none of the other keys that every layer saves.
    is_terse = "name" in config and "trainable" not in config and not _look_up(_SINCE_TENSORFLOW, name)
    if era.is_early or is_terse or (era.lineage == "keras3" and name in _SAVED_AS_GIVEN):
        return None
    wanted = (_look_up(_SAVED_KEYS, name) or "").split()
    if era.release_is_known:
        added = _look_up(_ADDED_KEYS, name) or {}
        wanted += [key for key in added if era.lineage == "keras3" or era.since("tf.keras", *added[key])]
    missing = [keys for keys in wanted if config.keys().isdisjoint(keys.split("|"))]
    return f"Keras's own saves {', '.join(missing).replace('|', ' or ')}" if missing else None


def _is_newer_than(era: Era, name: str) -> bool:
    if release := _look_up(_SINCE_KERAS3, name):
        return not era.since("keras3", *release)
    if release := _look_up(_SINCE_TENSORFLOW, name):
        return era.is_standalone or era.before("tf.keras", *release)
    if release := _look_up(_SINCE_KERAS2, name):
        return era.predates(keras2=release)
    return False


def _look_up(table: dict[str, Value], name: str) -> Value | None:
    return next((value for pattern, value in table.items() if re.fullmatch(pattern, name)), None)
