"""Make a layer from a class name, Keras's own arguments and an era: first its config, then as from a file."""

from typing import Any

from msgspec.structs import replace

from kimport.dialects.context import Context
from kimport.dialects.entries import read_entry
from kimport.dialects.era_detection import Era, parse_version
from kimport.dialects.options import ReadOptions
from kimport.errors import InputError, KimportError
from kimport.formats.model_file import ModelFile, Writer
from kimport.layers.base import Layer, Path, transform, walk
from kimport.layers.constructors import Constructor, config_in_any_release, constructor, releases
from kimport.layers.failures import reported

# New layers have the maths of the last tf.keras, which passes masks on as records do by default.
_TODAY = Era("tf.keras", (99,), True, "tensorflow", "given")
_KERAS1 = Era("keras1", (1, 2, 2), True, "tensorflow", "given")
_NO_FILE = ModelFile("", {}, None, Writer(), Writer(), str)
_NOT_FOR_NEW_LAYERS = ("weights", "dtype", "init", "_initializer", "_constraint")
_ACTIVATIONS = ("activation", "recurrent_activation")
_HARD_SIGMOIDS = ("hard_sigmoid_fifth", "hard_sigmoid_sixth")


def constructor_in(era: Era, name: str) -> Constructor | None:
    """The class of this name or alias, from the first known release that is not older than `era`."""
    if name == "Flatten" and era.before("keras2", 2, 1, 6):  # it had no data_format yet
        return constructor(name, "keras2 2.0.8")
    lineage = "keras1" if era.is_early else era.lineage
    known = [release for release in releases() if release.split()[0] == lineage]
    numbers = {release: tuple(map(int, release.split()[1].split("."))) for release in known}
    fitting = (release for release, number in numbers.items() if era.release[: len(number)] <= number)
    return constructor(name, next(fitting, known[-1]))


def make_layer(name: str, /, *arguments: Any, **keywords: Any) -> Layer:
    """A layer of `kimport.layers` by Keras's name, such as `make_layer("LSTM", 8, return_sequences=True)`."""
    found, config = config_in_any_release(name, arguments, keywords, "channels_last")
    for key, value in keywords.items():
        if key.endswith(_NOT_FOR_NEW_LAYERS) and value not in (None, found.defaults.get(key)):
            raise InputError(
                f"{name} cannot take {key}: a new layer has the model's dtype and no constraints, and starts "
                "with Glorot-uniform kernels and zero biases"
            )
    era = _KERAS1 if found.release.startswith("keras1") else _TODAY
    context = Context(_NO_FILE, era, ReadOptions(), _read_or_take, _as_given)
    entry = {"class_name": found.class_name, "module": "keras.layers", "config": config}
    try:
        with reported():
            layer = context.read(entry, (config.get("name", ""),))
    except KimportError as error:
        raise InputError(f"cannot make this {name}: {error}") from error
    if problem := layer.problem():
        raise InputError(f"cannot make this {name}: {problem}")
    return layer


def _read_or_take(context: Context, entry: Any, path: Path) -> Layer:
    """A wrapper is given layers that are made already."""
    return replace(entry, name=path[-1]) if isinstance(entry, Layer) else read_entry(context, entry, path)


def _as_given(context: Context, activation: Any, path: Path) -> Any:
    """What "hard_sigmoid" means stays open until the layer joins a model."""
    return "linear" if activation is None else activation


def in_era_of(model: Layer, keras_version: str | None, layer: Layer) -> Layer:
    """A new layer, with "hard_sigmoid" as the model that it joins means it."""

    def settled(path: Path, inner: Layer) -> Layer:
        fields = [field for field in _ACTIVATIONS if getattr(inner, field, None) == "hard_sigmoid"]
        return replace(inner, **{field: _hard_sigmoid(model, keras_version) for field in fields})

    return transform(layer, settled)


def _hard_sigmoid(model: Layer, keras_version: str | None) -> str:
    used = (getattr(layer, field, None) for _, layer in walk(model) for field in _ACTIVATIONS)
    if own := next((name for name in used if name in _HARD_SIGMOIDS), None):
        return str(own)
    if (version := parse_version(keras_version)) is None:
        raise InputError(
            'Keras 3 changed "hard_sigmoid", and the model records no version. Give "hard_sigmoid_fifth" '
            'for the earlier slope of 0.2, or "hard_sigmoid_sixth"'
        )
    return "hard_sigmoid_sixth" if version[0] == "keras3" else "hard_sigmoid_fifth"
