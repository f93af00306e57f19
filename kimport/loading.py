"""`kimport.load`: from any file to a Model."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from kimport.dialects.architecture import describe_source
from kimport.dialects.options import ReadOptions
from kimport.dialects.weights.binding import read_weights
from kimport.errors import InputError, KimportWarning, printable
from kimport.formats import stored
from kimport.formats.model_file import ModelFile
from kimport.formats.open_model import open_model
from kimport.layers.model_graph import lower_model
from kimport.layers.output_names import Names
from kimport.limits import DEFAULT_LIMITS, Limits
from kimport.model import Model, from_stored
from kimport.provenance import File, Settings
from kimport.scripts import architecture_of
from kimport.surgery.preprocessing import Processing, Steps, warn_of_double_scaling
from kimport.writing.overwriting import identities


def load(
    path: File,
    weights: File | None = None,
    *,
    script: str | os.PathLike[str] | None = None,
    builder: str | None = None,
    arguments: Mapping[str, Any] | None = None,
    by_name: bool = False,
    preprocess: Steps | None = None,
    postprocess: Steps | None = None,
    padding: str | None = None,
    truncating: str | None = None,
    outputs: Names | None = None,
    keras_backend: str | None = None,
    layout: str | None = None,
    dtype: Any = None,
    custom_objects: Mapping[str, Any] | None = None,
    input_shapes: Sequence[Sequence[int | None]] | None = None,
    assume: Mapping[str, str] | None = None,
    engine: str = "jax",
    seed: int | None = None,
    limits: Limits = DEFAULT_LIMITS,
) -> Model:
    """Open a Keras model of any era, or one that kimport stored. The format is recognised by content.

    weights: the weights, where they were saved apart from the architecture.
    preprocess: a pickled scaler or Tokenizer, or an image mode such as "0-1"; a list of them; or a dict by
        input. They become layers, so the model takes raw values.
    postprocess: likewise the scaler of the targets, whose inverse follows the output.
    padding, truncating: "pre" or "post", as `pad_sequences` had them in training.
    outputs: end the model at these layers. What lies past them is ignored, and need not be supported.
    script: the author's .py, .ipynb or project folder, for weights alone and for custom layers. It is read
        and never run.
    builder: the function, class, `Class.method` or variable that gives the model, if several could.
    arguments: values for the builder's parameters, or for any other name of the script.
    by_name: give each layer the weights that have its name, and leave out the others.
    keras_backend: the back end that wrote the file, where the file does not record it.
    layout: "channels_first" makes the model take and return NCW, NCHW or NCDHW arrays.
    dtype: compute in float16, bfloat16, float32 or float64; by default as Keras did, but at least float32.
    custom_objects: code and constants that the file refers to, by class, layer or global name.
    input_shapes: replace the file's input shapes, batch axis included; None stands for any size.
    assume: settle what the file leaves open: such as gates or keras_version; see docs/eras.md.
    engine: "jax", or "onnxruntime" for the quickest start.
    seed: the seed of a random model's draws.
    limits: bounds on what the file may ask for.

    >>> kimport.load("model.h5", layout="channels_first").input_shapes
    [(None, 1, 8, 8)]
    """
    keywords = dict(locals())  # first, so that these are the arguments alone
    del keywords["path"]
    layout = "keras" if layout == "channels_last" else layout
    chosen: dict[str, Any] = {
        name: value
        for name, value in (("layout", layout), ("dtype", _dtype_name(dtype)))
        if value is not None
    }
    options, processing = ReadOptions.of(keywords), Processing.of(keywords)
    settings = Settings(engine=engine, seed=seed, limits=options.limits)
    replace(settings, **chosen)  # wrong arguments fail before any file is read
    with open_model(path, weights, options.limits) as file:
        if file.stored is None:
            with _naming_pieces(path, file, keywords):
                model = _load_keras(file, options, outputs, settings, chosen)
        elif weights or keras_backend or assume or input_shapes or script or by_name:
            raise InputError(
                "a file that kimport stored takes no weights, script, keras_backend, assume or input_shapes: "
                "give them when converting the Keras file"
            )
        else:
            settings = replace(settings, loaded_from=identities(file.paths))
            model = from_stored(stored.read(file.stored, options.limits), settings, chosen)
    model = _processed(model if outputs is None else model.cut(outputs=outputs), processing)
    if isinstance(path, str | os.PathLike) and isinstance(weights, str | os.PathLike | None):
        model.origin = (path, keywords)
    doubts = (*model.source.assumptions, *model.lowered.assumptions)
    for text in dict.fromkeys(doubt.text for doubt in doubts if doubt.changes_numbers):
        warnings.warn(printable(text), KimportWarning, stacklevel=2)
    return model


@contextmanager
def _naming_pieces(path: File, file: ModelFile, keywords: Mapping[str, Any]) -> Iterator[None]:
    """Add to the refusal of weights alone what lies beside them and fits."""
    try:
        yield
    except InputError as error:
        if file.contents != "weights" or keywords.get("script"):
            raise
        from kimport.inspection.pieces import look_beside

        raise InputError(f"{error}{look_beside(path, keywords)[1]}") from None


def _processed(model: Model, processing: Processing) -> Model:
    network = processing.applied(model.network, model.lowered.graph)
    if network is model.network:
        return model
    warn_of_double_scaling(model.network, network, model.lowered.graph, model.held_params)
    settings = replace(model.settings, loaded_from=model.settings.loaded_from | identities(processing.paths))
    is_same = len(network.calls) == len(model.network.calls)
    return Model(network, model.held_params, settings, model.source, model.reference if is_same else None)


def _dtype_name(dtype: Any) -> str | None:
    try:
        return None if dtype is None else np.dtype(dtype).name
    except TypeError:
        return str(dtype)


def _load_keras(
    file: ModelFile, options: ReadOptions, outputs: Names | None, settings: Settings, chosen: dict[str, Any]
) -> Model:
    architecture = architecture_of(file, options, outputs)
    settings = replace(settings, **{"dtype": architecture.float_dtype, **chosen})
    lowered = lower_model(architecture.network, settings.dtype, settings.limits)
    params = read_weights(architecture, lowered.weights)
    source = describe_source(architecture, file.digest())
    settings = replace(settings, loaded_from=identities(file.paths))
    return Model(architecture.network, params, settings, source, None, lowered)
