"""The constructors of Keras's built-in layers: from a script's arguments to a config."""

import dataclasses
import re
from typing import Any

from kimport.dialects.construction import constructor_in
from kimport.errors import InputError
from kimport.graph import Tensor
from kimport.interpreter.frames import EMPTY, Cell, Closure
from kimport.interpreter.unknowns import Unknown
from kimport.layers.constructors import Constructor
from kimport.scripts.keras_layers import FOR_TRAINING, RATES, start
from kimport.scripts.keras_objects import LayerObject, is_from_script

# The settings that the shapes of weights can tell, each with its stand-in if that must be small.
_SIZES: dict[str, int | None] = {
    **dict.fromkeys(["units", "filters", "input_dim", "output_dim", "nb_filter", "num_heads", "key_dim"]),
    **dict.fromkeys(["value_dim", "head_dim", "n", "target_shape", "height", "width", "max_tokens"]),
    **dict.fromkeys(["kernel_size", "nb_row", "nb_col", "filter_length", "depth_multiplier"], 3),
}
_ACTIVATIONS = ("activation", "recurrent_activation", "inner_activation")
# Methods that a subclass of a built-in may have without changing what the built-in's `call` does.
_OWN_METHODS = re.compile(
    "__init__|__call__|build|call|compute_.*|(get|from)_.*config|.*_step|summary|metrics"
)


def start_built_in(found: Constructor, layer: LayerObject, /, *arguments: object, **keywords: object) -> None:
    session = layer.session
    layer.class_name = found.class_name
    data_format: Any = session.data_format.value
    if (
        isinstance(data_format, Unknown)
        and found.defaults.keys() & {"data_format", "dim_ordering"} - keywords.keys()
    ):
        layer.note_doubt("the image data format is not known", data_format)
    try:
        config = found.config(session.resolved(arguments), session.resolved(keywords), data_format)
    except InputError as error:
        session.keras.fits_era = False
        layer.base_doubt = layer.note_doubt(str(error))
        return
    is_subclass = is_from_script(layer.kind)
    layer.give_name(config.pop("name", None), layer.class_prefix)
    layer.assign("trainable", config.pop("trainable") is not False)
    layer.declared_input = config.pop("batch_input_shape", None)
    for key in ("input_length", "input_dim") if found.class_name != "Embedding" else ("input_length",):
        config.pop(key, None)
    config["dtype"] = session.keras.dtype(config.get("dtype") or session.keras.policy)
    for key, value in config.items():
        layer.config[key] = _setting(layer, key, value, found.defaults.get(key))
        shown = session.keras.activation_function(value) if key in _ACTIVATIONS else layer.config[key]
        if key != "dtype":
            layer.assign(key, tuple(shown) if isinstance(shown, list) and key != "cells" else shown)
    if rank := re.search(r"(\d)D", found.class_name):
        layer.assign("rank", int(rank[1]))
    if found.class_name == "Merge" and not isinstance(config["mode"], str):
        layer.function, layer.arguments = config["mode"], config.get("arguments") or {}
    if is_subclass:
        _check_methods(layer)


def _check_methods(layer: LayerObject) -> None:
    """A method that the script does not call itself may be one that the built-in's `call` does."""
    functions = dict(layer.kind.functions())
    called = {name for f in functions.values() for name in f.program.origin.mentions - {f.program.name}}
    if hooks := [name for name in functions if not _OWN_METHODS.fullmatch(name) and name not in called]:
        layer.base_doubt = layer.session.unknown(
            f"{layer.kind.name} may change how {layer.class_name} works, by its method {hooks[0]}"
        )


def _setting(layer: LayerObject, key: str, value: Any, default: object) -> object:
    """A constructor's argument as a config holds it."""
    session, what = layer.session, f"the {key} of {layer.name!r}"
    if key in _ACTIVATIONS and not isinstance(value, Unknown):
        return session.keras.activation_setting(value)
    if key in _SIZES:
        sizes = [
            session.size(size, layer, what, _SIZES[key])
            for size in (value if isinstance(value, list) else [value])
        ]
        if session.sizes.is_final and layer.demands:
            layer.note_doubt(f"the weights do not tell {what}", layer.demands[0].unknown)
        value = sizes if isinstance(value, list) else sizes[0]
    if isinstance(value, Tensor) and value.value is not None:
        return value.value.tolist()
    odd = next((x for x in session.flattened([value]) if not isinstance(x, list | dict | LayerObject)), None)
    if odd is None:
        return value
    if key.endswith("regularizer"):
        return {"class_name": "unknown"}
    if (key == "output_shape" and layer.class_name == "Merge") or (
        key == "mode" and isinstance(odd, Closure)
    ):
        return None
    if key in RATES:
        layer.has_unknown_rate = True
        return 0.0
    if not FOR_TRAINING.fullmatch(key):
        layer.note_doubt(f"{what} is not known", odd if isinstance(odd, Unknown) else None)
    return "linear" if key in _ACTIVATIONS else default


def start_lambda(layer: LayerObject, /, *arguments: object, **keywords: Any) -> None:
    found = constructor_in(layer.session.era, "Lambda")
    assert found
    given = dict(zip(found.positional, arguments, strict=False)) | keywords
    function = given.pop("function")
    if layer.session.keras.builds_graphs and isinstance(function, Closure):
        # Such a Keras runs a Lambda once, so later values of its variables do not count.
        cells = {name: x if x.value is EMPTY else Cell(x.value) for name, x in function.cells.items()}
        function = dataclasses.replace(function, cells=cells)
    layer.function, layer.mask_function = function, given.pop("mask", None)
    layer.arguments = layer.session.resolved(given.pop("arguments", None) or {})
    given.pop("output_shape", None)
    start(layer, **given)


def start_input(layer: LayerObject, shape: object = None, batch_size: object = None, **given: Any) -> None:
    session = layer.session
    shape = session.resolved(given.get("input_shape", shape))
    whole = session.resolved(given.get("batch_shape", given.get("batch_input_shape")))
    if isinstance(whole, Unknown):
        shape, whole = session.derived(whole), None
    if isinstance(shape, Unknown):
        layer.declared_input = shape
        shape = [
            session.member(shape, axis)
            for axis in range(session.sizes.ranks.get(shape.key, session.sizes.rank))
        ]
    batch_size, *sizes = (
        whole if whole is not None else [batch_size, *([shape] if isinstance(shape, int) else shape)]
    )
    layer.give_name(given.get("name"), session.rules.input_prefix, session.rules.numbers_first_input)
    declared = [batch_size if isinstance(batch_size, int) else None]
    for size in sizes:
        before = len(layer.demands)
        declared.append(session.size(size, layer, "a size of the input"))
        layer.axes.append(layer.demands[-1] if len(layer.demands) > before else None)
    session.has_open_input |= session.sizes.is_final and bool(layer.demands)
    layer.class_name = "InputLayer"
    layer.config = {
        "batch_input_shape": declared,
        "dtype": session.keras.dtype(given.get("dtype", given.get("input_dtype"))),
        "ragged": given.get("ragged") is True,
    }
    session.wiring.add_input(layer)
