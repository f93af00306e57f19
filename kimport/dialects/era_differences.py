"""Where the same config means other maths: for each kind of layer, the fields that the era decides."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from kimport.dialects.era_detection import Era
from kimport.errors import UnsupportedError
from kimport.formats.configs.keras_config import objects
from kimport.layers.activations import Softmax, SReLU
from kimport.layers.base import Layer, walk
from kimport.layers.categories import CategoryEncoding, Discretization
from kimport.layers.cells import ConvLSTMCell, DenseCell
from kimport.layers.contrast import AdaptiveEqualization
from kimport.layers.convolution import Conv, ConvTranspose, DepthwiseConv, SeparableConv
from kimport.layers.core import Embedding
from kimport.layers.functions.doubts import ASSUMED, REFUSED
from kimport.layers.images import RandomCrop, Resizing
from kimport.layers.lookups import StringLookup
from kimport.layers.merging import Concatenate, Cosine, Dot, Merge
from kimport.layers.normalization import BatchNormalization, LayerNormalization
from kimport.layers.pooling import GlobalPooling, Pooling
from kimport.layers.recurrent import RNN, Bidirectional
from kimport.layers.regularization import Identity
from kimport.layers.resampling import Library
from kimport.layers.rescaling import GroupNormalization, Normalization, Rescaling, UnitNormalization
from kimport.layers.reshaping import Permute, Reshape, UpSampling
from kimport.layers.wrappers import TimeDistributed

if TYPE_CHECKING:
    from kimport.dialects.context import Context

Fields = dict[str, Any]

_GATE_KEYS = ("recurrent_activation", "inner_activation")
_SIGMOIDS = ("sigmoid", "hard_sigmoid_fifth", "hard_sigmoid_sixth")


def era_fields(context: Context, kind: type[Layer], fields: Fields) -> Fields:
    """Those that the era decides, given the ones that a config holds."""
    decided = _by_era_alone(context.era).get(kind, {})
    return decided | _RULES[kind](context, fields) if kind in _RULES else decided


@functools.lru_cache
def _by_era_alone(era: Era) -> dict[type[Layer], Fields]:
    is_keras3, on_theano = era.lineage == "keras3", era.backend == "theano"
    merging = {"mask_rule": "any" if is_keras3 else "all", "drops_mask": era.before("keras3", 3, 4)}
    is_blind = era.before("keras3", 3, 6) and era.backend == "jax"  # its traced arrays could hold no mask
    contraction = {"by_matmul": dots_by_matmul(era), "resolves_axes": not era.is_early}
    encoding = {"squeezes": not era.before("keras3", 3, 4), "expands_vectors": era.before("tf.keras", 2, 6)}
    sequences = {"drops_mask": era.since("keras3", 3, 16)}  # they use a mask, but pass none on
    images: Fields = {}
    cropping = "resize_then_crop" if era.before("tf.keras", 2, 7) else "crop_then_resize"
    if era.since("keras3", 3, 6):
        images = {"keeps_integers": None if era.backend_basis == "guessed" else era.backend != "tensorflow"}
        cropping = "identity" if era.since("keras3", 3, 8) else "corner"
    return {
        **dict.fromkeys([AdaptiveEqualization, Resizing], images),
        **dict.fromkeys([CategoryEncoding, Discretization], encoding),
        **dict.fromkeys([Cosine, Dot], contraction),
        **dict.fromkeys([Bidirectional, RNN, TimeDistributed], sequences),
        Concatenate: merging,
        Embedding: {"counts_from_end": is_keras3 or on_theano},
        GlobalPooling: {"uses_mask": not era.predates(keras2=(2, 2, 3), tensorflow=(1, 13))},
        GroupNormalization: {"uses_mask": era.since("tf.keras", 2, 14)},
        Identity: {"drops_mask": era.lineage == "tf.keras"},
        Merge: {**merging, "skips_masked": era.since("keras3", 3, 4) and not is_blind},
        RandomCrop: {"inference": cropping},
        Rescaling: {"drops_mask": not is_keras3},
        Softmax: {
            "uses_mask": is_keras3 or era.since("tf.keras", 2, 4),
            "zeroes_masked": era.since("keras3", 3, 10),
            "spans_matrix_rows": era.lineage == "keras2",
        },
        SReLU: {"clips_last": on_theano},
        StringLookup: {"knows_oov_token": era.before("tf.keras", 2, 5)},
        UnitNormalization: {"least_norm": 1e-12 if era.since("keras3", 3, 6) else 1e-6},
    }


def _convolution(context: Context, fields: Fields) -> Fields:
    return {"padding": "half"} if fields.get("padding") == "same" and context.on_theano() else {}


def _plain_convolution(context: Context, fields: Fields) -> Fields:
    era, window = context.era, fields.get("kernel_size", 1)
    if np.size(window) == 3 and era.is_early and not era.since("keras1", 1, 1, 1):
        return {}  # Keras padded these itself, as TensorFlow does
    decided = _convolution(context, fields)
    skips_cells = np.any(np.subtract(fields.get("strides", 1), window) > 1)
    if era.is_early and not decided and fields.get("padding") == "same" and skips_cells:
        context.assume(
            "a `same` convolution whose stride exceeds its window by 2 or more starts at the first cell. On "
            "the CPU, early TensorFlow could start it later",
            changes_numbers=True,
        )
    return decided


def _transposed(context: Context, fields: Fields) -> Fields:
    decided = _convolution(context, fields)
    if decided and np.any(
        (np.remainder(fields["kernel_size"], 2) == 0) & np.greater(fields.get("strides", 1), 1)
    ):
        raise UnsupportedError(
            "on Theano, Keras cut short the output of a strided `same` transposed convolution with an even "
            'window. If TensorFlow wrote the file, give keras_backend="tensorflow"'
        )
    return decided | _deconvolution_size(context, fields)


def _deconvolution_size(context: Context, fields: Fields) -> Fields:
    """Early Keras 1 saved the least size that fits a stride, not the one that the layer was given."""
    size, strides = fields.get("output_size"), fields.get("strides", 1)
    if size is None or not context.era.before("keras1", 1, 1, 2) or np.max(strides) == 1:
        return {}
    given = context.options.assume.get("deconvolution_size")
    if given is None:
        context.assume(
            "a strided Deconvolution2D gives the least size that fits; this Keras did not save the one "
            "that it was given. --assume deconvolution_size=least or greatest decides it",
            changes_numbers=True,
        )
    return {"output_size": (np.add(size, strides) - 1).tolist()} if given == "greatest" else {}


def _separable(context: Context, fields: Fields) -> Fields:
    decided: Fields = {"padding": "symmetric"} if _convolution(context, fields) else {}
    return {**decided, "dilation_rate": 1} if context.era.before("keras2", 2, 0, 9) else decided


def _gates(context: Context, fields: Fields) -> Fields:
    """The default changed, so the same line of code builds another model, into which old weights fit."""
    gate, is_convolutional = fields.get("recurrent_activation"), "filters" in fields
    if gate not in _SIGMOIDS or fields.get("cell") == "simple":
        return {}
    if given := context.options.assume.get("gates"):
        return {"recurrent_activation": context.activation(given, ())}
    was_hard, is_hard = (_has_hard_gates(era, is_convolutional) for era in (context.weights_era, context.era))
    if gate != "sigmoid" or not was_hard or is_hard or _has_cudnn_weights(context, fields):
        return {}
    recorded = {
        str(item[key])
        for item in objects(context.file.weights_config or {})
        for key in _GATE_KEYS
        if key in item
    }
    if recorded not in ({"sigmoid"}, {"hard_sigmoid"}):
        raise UnsupportedError(
            "its gates are sigmoid, the default of the Keras that wrote the architecture. The weights come "
            "from an older one whose default was hard_sigmoid, and do not say what they were trained with. "
            "Give --assume gates=hard_sigmoid (assume={'gates': 'hard_sigmoid'}) unless the training "
            "script set recurrent_activation, and gates=sigmoid if it did"
        )
    context.assume("recurrent gates are those of the model that holds the weights")
    return {"recurrent_activation": context.activation(recorded.pop(), ())}


def _has_hard_gates(era: Era, is_convolutional: bool) -> bool:
    if is_convolutional:
        return era.lineage != "keras3"
    return era.predates(keras2=(2, 3), tensorflow=(2,))


def _has_cudnn_weights(context: Context, fields: Fields) -> bool:
    """cuDNN has only sigmoid gates. Its bias is twice as long as the recurrent kernel is wide."""
    lists = context.file.layer_lists
    pairs = (pair for _, arrays in lists for pair in itertools.pairwise(array.shape for array in arrays))
    return any(
        len(kernel) == 2 and kernel[0] == fields.get("units") and bias == (2 * kernel[1],)
        for kernel, bias in pairs
    )


def _conv_lstm(context: Context, fields: Fields) -> Fields:
    return {
        **_convolution(context, fields),
        **_gates(context, fields),
        "recurrent_padding": "half" if context.on_theano() else "same",
    }


def _pooling(context: Context, fields: Fields) -> Fields:
    if fields.get("padding") != "same" or not context.on_theano():
        return {}
    if np.size(fields.get("pool_size", 2)) == 3:
        return {"padding": "theano" if cuts_volumes(context.era) else "theano_uncut"}
    is_average = fields["reduction"] == "average"
    return {"padding": "theano", "counts_padding": is_average and counts_padding(context.era)}


def cuts_volumes(era: Era) -> bool:
    return not era.before("keras2", 2, 1, 6)


def counts_padding(era: Era) -> bool:
    return era.backend == "theano" and era.since("keras2", 2, 0, 4) and era.before("keras2", 2, 1, 5)


def resizing_library(context: Context, method: str, antialias: bool = False) -> Library:
    """Whose resizing the file means. Keras 3 leaves it to its back end, which a `.keras` file omits."""
    era = context.era
    if era.lineage != "keras3" or method not in ("bicubic", "nearest") or (antialias and method == "bicubic"):
        return "tensorflow"
    if era.backend_basis in ("given", "recorded"):
        if era.backend == "torch" and method == "bicubic":
            raise UnsupportedError(REFUSED["torch_bicubic"])
        return "tensorflow" if era.backend == "tensorflow" else "jax"
    if method == "bicubic":
        context.assumptions.append(ASSUMED["bicubic"])
    return "jax"


def _upsampling(context: Context, fields: Fields) -> Fields:
    is_interpolated = fields.get("interpolation", "nearest") != "nearest"
    if (
        is_interpolated
        and fields.get("data_format") == "channels_first"
        and context.era.before("keras3", 3, 2)
    ):
        raise UnsupportedError("before 3.2, Keras 3 interpolated channels_first images to the wrong size")
    if fields.get("interpolation") != "bilinear":
        return {"library": resizing_library(context, fields["interpolation"])} if is_interpolated else {}
    era, grid = context.era, context.options.assume.get("bilinear_grid")
    if grid is None and era.lineage == "tf.keras" and not era.release_is_known:
        context.assumptions.append(ASSUMED["upsampling_grid"])
    return {"grid": grid or context.as_trained("bilinear_grid", bilinear_grid)}


def bilinear_grid(era: Era) -> str:
    return "asymmetric" if era.is_standalone or era.before("tf.keras", 1, 15) else "half_pixel"


def _layer_normalization(context: Context, fields: Fields) -> Fields:
    """Before 3.4, `rms_scaling` was not saved. It has one weight, so it hides among the layers with one."""
    if "rms_scaling" in fields or not context.era.before("keras3", 3, 4):
        return {}
    if given := context.options.assume.get("rms_scaling"):
        return {"rms_scaling": given == "true"}
    if bool(fields.get("center", True)) != bool(fields.get("scale", True)):
        context.assume(
            "LayerNormalization subtracts the mean; Keras 3.0 to 3.3 did not save rms_scaling, and a layer "
            "with one weight may have had it. --assume rms_scaling=true or false decides it",
            changes_numbers=True,
        )
    return {}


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
        "adds_epsilon_last": era.lineage == "keras1" and era.release == (1, 0, 7) and context.on_theano(),
        "trains_when_frozen": era.is_standalone or era.before("tf.keras", 2),
        "uses_mask": era.lineage == "keras3" or era.since("tf.keras", 2, 12),
    }


def dots_by_matmul(era: Era) -> bool:
    """MXNet copied TensorFlow's early `batch_dot`. Those of CNTK and PlaidML are like Theano's."""
    return era.predates(keras2=(2, 2, 5), tensorflow=(2,)) and era.backend in ("tensorflow", "mxnet")


def squared_floor(era: Era) -> float:
    """Under the root of `K.l2_normalize`."""
    if era.backend != "theano":
        return 0.0 if era.backend == "cntk" else 1e-12
    return 1e-7 if era.since("keras2", 2, 0, 8) else 1e-12 if era.since("keras2", 2, 0, 6) else 0.0


def _dot(context: Context, fields: Fields) -> Fields:
    floor = 1e-14 if context.era.lineage == "keras3" else squared_floor(context.era)
    return {"squared_floor": floor} if fields.get("normalize") else {}


def _rearrangement(context: Context, fields: Fields) -> Fields:
    era = context.era
    is_faulty = era.release_is_known and era.since("keras1", 1, 0, 8) and era.before("keras1", 1, 2, 1)
    if is_faulty and -1 in fields.get("target_shape", ()) and context.has_fixed_batch:
        raise UnsupportedError(
            "with a -1 and a fixed batch size, this Keras put an extra axis before the batch axis. "
            "--assume keras_version=1.2.2 gives the shape that the layer declares"
        )
    return {"keeps_idle_mask": context.on_jax()}


def _time_distributed(context: Context, fields: Fields) -> Fields:
    era = context.era
    if any(isinstance(inner, Cosine) for _, inner in walk(fields["layer"])):
        raise UnsupportedError("it holds a `cos` Merge, whose result has an axis more than Keras 1 declared")
    # With a fixed batch size these releases loop over the steps, and hand no mask in.
    loops = (era.is_standalone or era.before("tf.keras", 1, 14)) and context.has_fixed_batch
    is_blind = loops or era.predates(keras2=(2, 2), tensorflow=(1, 13))
    takes_mask = not is_blind and era.lineage != "keras3"
    return {
        "gives_mask": not is_blind,
        "takes_mask": takes_mask,
        "step_by_step": loops or era.lineage == "keras3",
    }


def _resizing(context: Context, fields: Fields) -> Fields:
    method = str(fields.get("interpolation", "bilinear")).lower()
    return {"library": resizing_library(context, method, bool(fields.get("antialias")))}


def _normalization(context: Context, fields: Fields) -> Fields:
    era = context.era
    if era.since("tf.keras", 2, 10) and "invert" not in fields:
        context.assume("Normalization is not inverted; TensorFlow 2.10 to 2.12 did not record `invert`")
    return {"expands_vectors": era.before("tf.keras", 2, 6), "drops_mask": era.lineage != "keras3"}


# What also depends on a layer's settings or on the file, or may be an assumption.
_RULES: dict[type[Layer], Callable[[Context, Fields], Fields]] = {
    **dict.fromkeys([Permute, Reshape], _rearrangement),
    BatchNormalization: _batch_normalization,
    Conv: _plain_convolution,
    ConvLSTMCell: _conv_lstm,
    ConvTranspose: _transposed,
    DenseCell: _gates,
    DepthwiseConv: _convolution,
    Dot: _dot,
    LayerNormalization: _layer_normalization,
    Normalization: _normalization,
    Pooling: _pooling,
    Resizing: _resizing,
    SeparableConv: _separable,
    TimeDistributed: _time_distributed,
    UpSampling: _upsampling,
}
