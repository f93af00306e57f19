"""Where the same config means other maths: for each kind of layer, the fields that the era decides."""

from collections.abc import Callable
from typing import Any

from kimport.dialects.context import Context
from kimport.layers.activations import Softmax
from kimport.layers.base import Layer
from kimport.layers.cells import ConvLSTMCell
from kimport.layers.convolution import Conv, ConvTranspose, DepthwiseConv, SeparableConv
from kimport.layers.merging import Concatenate, Dot, Merge
from kimport.layers.normalization import BatchNormalization
from kimport.layers.pooling import GlobalPooling, Pooling
from kimport.layers.recurrent import Bidirectional
from kimport.layers.reshaping import UpSampling
from kimport.layers.wrappers import TimeDistributed

Fields = dict[str, Any]
EraRule = Callable[[Context, Fields], Fields]


def _convolution(context: Context, fields: Fields) -> Fields:
    return {"padding": "half"} if fields.get("padding") == "same" and context.on_theano() else {}


def _conv_lstm(context: Context, fields: Fields) -> Fields:
    return {**_convolution(context, fields), "recurrent_padding": "half" if context.on_theano() else "same"}


def _pooling(context: Context, fields: Fields) -> Fields:
    return {"padding": "theano"} if fields.get("padding") == "same" and context.on_theano() else {}


def _global_pooling(context: Context, fields: Fields) -> Fields:
    era = context.era
    is_blind = era.is_early or era.before("keras2", 2, 2, 3) or era.before("tf.keras", 1, 13)
    return {"uses_mask": False} if is_blind else {}


def _upsampling(context: Context, fields: Fields) -> Fields:
    if fields.get("interpolation") != "bilinear":
        return {}
    era, grid = context.era, context.options.assume.get("bilinear_grid")
    if grid is None and era.lineage == "tf.keras" and not era.release_is_known:
        context.assume(
            "bilinear upsampling uses half-pixel centres, as from TensorFlow 1.15 on; the file does not say "
            "which release wrote it. For an earlier one, use --assume bilinear_grid=asymmetric",
            changes_numbers=True,
        )
    return {
        "grid": grid or ("asymmetric" if era.is_standalone or era.before("tf.keras", 1, 15) else "half_pixel")
    }


def _batch_normalization(context: Context, fields: Fields) -> Fields:
    era = context.era
    is_deviation = era.lineage == "keras0" or era.before("keras1", 1, 0, 6)
    if is_deviation and era.lineage == "keras1" and not era.release_is_known:
        context.assume(
            "BatchNormalization stores a deviation, as up to Keras 1.0.5; the file records no version. "
            "For a variance, use --assume keras_version=1.0.8",
            changes_numbers=True,
        )
    return {
        "divides_by_deviation": is_deviation or (era.before("keras1", 1, 0, 7) and context.on_theano()),
        "trains_when_frozen": era.is_standalone or era.before("tf.keras", 2),
    }


def _concatenate(context: Context, fields: Fields) -> Fields:
    if context.era.lineage != "keras3":
        return {}
    return {"mask_rule": "any", "drops_mask": context.era.before("keras3", 3, 4)}


def _merge(context: Context, fields: Fields) -> Fields:
    return {**_concatenate(context, fields), "skips_masked": context.era.since("keras3", 3, 4)}


def _dot(context: Context, fields: Fields) -> Fields:
    era = context.era
    if not fields.get("normalize"):
        return {}
    if era.lineage == "keras3":
        return {"squared_floor": 1e-14}
    if era.backend == "theano":
        return {
            "squared_floor": 1e-7 if era.since("keras2", 2, 0, 8) else 1e-12 * era.since("keras2", 2, 0, 6)
        }
    return {}


def _softmax(context: Context, fields: Fields) -> Fields:
    era = context.era
    return {
        "uses_mask": era.lineage == "keras3" or era.since("tf.keras", 2, 4),
        "zeroes_masked": era.since("keras3", 3, 10),
    }


def sequence_mask(context: Context, fields: Fields) -> Fields:
    """From Keras 3.16 on, recurrent layers and TimeDistributed use a mask but pass none on."""
    return {"drops_mask": context.era.since("keras3", 3, 16)}


def _time_distributed(context: Context, fields: Fields) -> Fields:
    era = context.era
    is_blind = era.is_early or era.before("keras2", 2, 2) or era.before("tf.keras", 1, 13)
    takes_mask = not is_blind and era.lineage != "keras3"
    return {**sequence_mask(context, fields), "gives_mask": not is_blind, "takes_mask": takes_mask}


ERA_RULES: dict[type[Layer], EraRule] = {
    **dict.fromkeys([Conv, ConvTranspose, DepthwiseConv, SeparableConv], _convolution),
    BatchNormalization: _batch_normalization,
    Bidirectional: sequence_mask,
    Concatenate: _concatenate,
    ConvLSTMCell: _conv_lstm,
    Dot: _dot,
    GlobalPooling: _global_pooling,
    Merge: _merge,
    Pooling: _pooling,
    Softmax: _softmax,
    TimeDistributed: _time_distributed,
    UpSampling: _upsampling,
}
