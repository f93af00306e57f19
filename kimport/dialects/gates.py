"""The activation of recurrent gates, where the architecture and the weights come from different releases."""

import itertools
from typing import Any

from kimport.dialects.context import Context
from kimport.dialects.era import Era, objects
from kimport.errors import UnsupportedError
from kimport.formats.model_file import LayerLists

_KEYS = ("recurrent_activation", "inner_activation")
_SIGMOIDS = ("sigmoid", "hard_sigmoid_fifth", "hard_sigmoid_sixth")


def gate_fields(context: Context, fields: dict[str, Any]) -> dict[str, Any]:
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
        str(item[key]) for item in objects(context.file.weights_config or {}) for key in _KEYS if key in item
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
    return era.is_early or era.before("keras2", 2, 3) or era.before("tf.keras", 2)


def _has_cudnn_weights(context: Context, fields: dict[str, Any]) -> bool:
    """cuDNN has only sigmoid gates. Its bias is twice as long as the recurrent kernel is wide."""
    stored = context.file.weights
    lists = stored.layers if isinstance(stored, LayerLists) else []
    pairs = (pair for _, arrays in lists for pair in itertools.pairwise(array.shape for array in arrays))
    return any(
        len(kernel) == 2 and kernel[0] == fields.get("units") and bias == (2 * kernel[1],)
        for kernel, bias in pairs
    )
