"""Which Keras a script was run with, as its weights give away, and what that Keras did with its code."""

import re
from collections.abc import Iterator
from dataclasses import replace

from kimport.dialects.context import Context
from kimport.dialects.era_detection import Era, detect_era, listed_names, parse_version
from kimport.dialects.options import ReadOptions
from kimport.formats.model_file import Checkpoint, LayerLists, ModelFile, ObjectTree
from kimport.layers.base import snake_case

_GUESSES = {"Keras 1": "1.2.2", "Keras 2.2": "2.2.4", "tf.keras": "2.15.0", "Keras 3": "3.99"}
_EITHER_TENSORFLOW = "2.2.4-tf"


class ScriptRules:
    """What one era's Keras did with a script's code, where eras differ."""

    def __init__(self, era: Era) -> None:
        is_keras3, is_tf_keras = era.lineage == "keras3", era.lineage == "tf.keras"
        # Names and arguments
        self.numbers_first_layer = era.is_standalone  # dense_1, not dense
        self.input_prefix = "input_layer" if is_keras3 else "input"
        self.numbers_first_input = not is_keras3
        batch = "batch_shape" if era.is_standalone else "batch_size"
        self.input_parameters = ("shape", batch, "dtype") if is_keras3 else ("shape", batch, "name", "dtype")
        self.add_weight_takes_shape_first = is_keras3
        self.attention_takes_mask_fourth = not is_keras3
        self.exports_merge = era.is_standalone  # in `from keras.layers import *`
        self.reserves_activation_names = is_keras3  # a script's own cannot take one of Keras's
        # Models
        self.counts_outputs_from_one = is_keras3  # the calls of a nested model, in `output_layers`
        self.output_needs_one_call = era.is_early  # `layer.output` of a shared layer fails
        self.shows_own_lists = era.is_standalone  # `layers` and `trainable_weights` are no copies
        self.repeats_need_an_input = era.since("tf.keras", 1, 14)  # or a Sequential runs each layer once
        self.hands_trainable_down = not era.is_standalone
        # Weights
        self.initializers_give_variables = era.is_early
        self.zeros_are_variables = era.is_standalone  # those of `K.zeros` and `K.ones`
        self.tracks_variables = not era.is_standalone  # in attributes, as weights
        self.tracks_backend_variables = not is_keras3  # a `tf.Variable` too
        self.stores_flipped_kernels = era.backend == "theano"
        self.lists_sublayers_by_time = is_keras3  # what is appended later comes later
        self.sorts_dicts_of_layers = self.lists_model_weights_last = is_tf_keras
        self.skips_unbuilt_in_cells = is_keras3  # it saves no sublayer that a cell has left unbuilt
        # `build` and `call`
        self.build_marks_built = self.build_takes_named_shapes = is_keras3
        self.always_passes_training = not era.is_standalone
        self.carries_training = is_keras3  # see `models/carried_training.py`
        self.fills_any_keywords = is_tf_keras and not era.builds_graphs  # with `training` and `mask`
        self.passes_masks_by_argument = is_keras3  # as `query_mask`; `mask` only beside a lone tensor
        self.replaces_output_masks = era.is_standalone  # all of them, by what `compute_mask` gives
        self.masked_cells_show_state = era.is_standalone


def script_era(file: ModelFile, options: ReadOptions, uses_tensorflow1: bool = False) -> Era:
    given = options.assume.get("keras_version")
    if file.config is not None or given:
        return detect_era(file, options.keras_backend, given)
    version = file.weights_writer.version
    if not parse_version(version):
        return _guessed(file, options, _by_layout(file))
    era = detect_era(file, options.keras_backend, version)
    release = (1, 15) if uses_tensorflow1 else (2, 1)  # most such weights are TensorFlow 2's
    return replace(era, release=release, release_is_known=False) if version == _EITHER_TENSORFLOW else era


def _guessed(file: ModelFile, options: ReadOptions, name: str) -> Era:
    return replace(detect_era(file, options.keras_backend, _GUESSES[name]), release_is_known=False)


def _by_layout(file: ModelFile) -> str:
    stored = file.weights
    if isinstance(stored, ObjectTree):
        signs = ("_layer_checkpoint_dependencies", "_query_dense")
        is_from_tf_keras = any(sign in node.children for _, node in stored.walk() for sign in signs)
        return "tf.keras" if is_from_tf_keras else "Keras 3"
    if isinstance(stored, LayerLists):
        return "Keras 2.2" if any("/" in name for name in listed_names(file)) else "Keras 1"
    return "tf.keras" if isinstance(stored, Checkpoint) else "Keras 2.2"


def other_eras(file: ModelFile, options: ReadOptions) -> Iterator[tuple[Era, str]]:
    """For a script that was brought up to date after training. Earlier releases are left out."""
    if "keras_version" in options.assume:
        return
    eras = {name: _guessed(file, options, name) for name in _GUESSES}
    lineages = [era.lineage for era in eras.values()]
    own = script_era(file, options)
    start = lineages.index(own.lineage) + (own.lineage != "tf.keras") if own.lineage in lineages else 0
    if file.weights_writer.version == _EITHER_TENSORFLOW:
        yield script_era(file, options, uses_tensorflow1=True), "TensorFlow 1"
    yield from ((era, name) for name, era in list(eras.items())[start:])


def era_of_class(era: Era, path: str) -> Era:
    """Whose defaults a class has. TensorFlow 2 kept the recurrent layers of 1 under other imports.

    Keras 2.4's own `keras.layers.recurrent` only handed on those of TensorFlow 2.
    """
    *modules, name = path.split(".")
    if era.lineage != "tf.keras" or name not in ("LSTM", "GRU", "LSTMCell", "GRUCell"):
        return era
    is_old_module = modules[-1] == "recurrent" and (modules[0] != "keras" or era.since("tf.keras", 2, 5))
    return replace(era, release=(1, 15)) if is_old_module or "v1" in modules else era


def name_prefix(era: Era, class_name: str, is_model: bool = False) -> str:
    """Of the names that Keras makes up for the objects of a script's class."""
    if era.is_early or (is_model and era.is_standalone):
        return class_name.lower()
    if era.is_standalone or era.before("tf.keras", 2, 7):  # digits counted as small letters
        words = re.sub("(.)([A-Z][a-z0-9]+)", r"\1_\2", class_name)
        name = re.sub("(?<=[a-z])(?=[A-Z])", "_", words).lower()
    else:
        name = snake_case(class_name)
    return f"private{name}" if name.startswith("_") and era.lineage != "keras3" else name


def data_formats(options: ReadOptions) -> list[str]:
    """What the global setting may have been before the script ran, the likeliest first."""
    given = options.assume.get("data_format")
    return [given] if given else ["channels_last", "channels_first"]


def script_doubts(context: Context) -> Iterator[str]:
    """Where a default that the script relies on depends on a release that the weights leave open."""
    is_open = context.file.weights_writer.version == _EITHER_TENSORFLOW and not context.era.release_is_known
    gates = (source.config.get("recurrent_activation") for source in context.sources.values())
    if (
        is_open
        and "gates" not in context.options.assume
        and any(gate in ("sigmoid", "hard_sigmoid") for gate in gates)
    ):
        yield (
            "the weights come from TensorFlow 1.13 to 2.1, and the gates have the default of TensorFlow "
            f"{context.era.release[0]}: sigmoid in 2, hard_sigmoid in 1. --assume gates=... decides it"
        )
