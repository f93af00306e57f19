"""The Keras model in a pickle: the bytes of a file that it holds, or Keras 2.2's dict of an HDF5 file."""

import io
from collections.abc import Callable
from typing import Any

from kimport.errors import InputError, UnsupportedError
from kimport.formats.accounting import NotAModelError, damage_reported
from kimport.formats.configs.keras_config import as_architecture
from kimport.formats.configs.text_config import parse_json
from kimport.formats.containers.blobs import Blob, stream_blob
from kimport.formats.model_file import LayerLists, ModelFile, StoredArray, Writer
from kimport.formats.pickles.machine import Instance
from kimport.formats.pickles.values import Pickle, as_bytes, class_of, describe, is_array, keras_name

# Each takes a saved model as its first argument.
_LOADERS = ("deserialize_model_from_bytecode", "_unpickle_model", "unpack_keras_model")
_MODELS = ("Sequential", "Functional", "Model")
_MOST_SPELLING = 6  # the characters in which protocol 0 may write a byte
_HOLDERS = ("History", "KerasClassifier", "KerasRegressor")
_HELD_AS = ("model_", "_model", "model")


def read_model(pickle: Pickle, digest: Callable[[], str]) -> Blob | ModelFile:
    with damage_reported(pickle.name):
        found = pickle.search(pickle.root, lambda value: _model_in(pickle, value) is not None)
        models = {model: key for key, value in found if (model := _model_in(pickle, value))}
        if not models:
            raise NotAModelError(f"{pickle.name} holds {describe(pickle.root)}, not a Keras model.")
        if len(models) > 1:
            first, second, *_ = models.values()
            raise InputError(
                f"{pickle.name} holds several models, such as {first!r} and {second!r}. Save each by itself."
            )
        (model,) = models
        attributes = pickle.attributes(model)
        if "model_config" in attributes:
            return _from_groups(pickle, attributes, digest)
        if keras_name(model) in _LOADERS or "model_str" in attributes:  # by a recipe for Keras before 2.2.3
            saved = model.args[0] if model.args else attributes["model_str"]
            return stream_blob(f"the model in {pickle.name}", io.BytesIO(_file_bytes(pickle, saved)))
    raise UnsupportedError(
        f"{pickle.name} holds {describe(model)} as live Python objects: its Keras had no format for "
        "pickles. If you trust it, load it where it was made and call model.save()."
    )


def _is_model(pickle: Pickle, value: Any) -> bool:
    if keras_name(value) in (*_LOADERS, *_MODELS):
        return True
    return isinstance(value, Instance) and {"_is_group", "model_config"} <= pickle.attributes(value).keys()


def _model_in(pickle: Pickle, value: Any) -> Instance | None:
    """No other object is searched: one such as a Pipeline does more than its model."""
    held = pickle.attributes(value) if keras_name(value) in _HOLDERS else {}
    return next((each for each in (value, *map(held.get, _HELD_AS)) if _is_model(pickle, each)), None)


def _file_bytes(pickle: Pickle, saved: Any) -> bytes:
    if class_of(saved) == "_io.BytesIO":
        return as_bytes(saved.state[0])
    return pickle.array(saved).tobytes() if is_array(saved) else as_bytes(saved)


def _text(value: Any) -> str:
    return as_bytes(value).decode()


def _from_groups(pickle: Pickle, root: dict[str, Any], digest: Callable[[], str]) -> ModelFile:
    """Keras 2.2.3 to 2.3.1 nest dicts as HDF5 nests groups, and pickle each array again."""
    limits, name = pickle.reading.limits, f"the model_config of {pickle.name}"

    def names(listed: Any) -> list[str]:
        return list(map(_text, pickle.plain(listed)))

    def arrays(group: dict[str, Any]) -> list[StoredArray]:
        return [_array(pickle, weight, group[weight]) for weight in names(group["weight_names"])]

    groups = pickle.entries(root["model_weights"]) or {}
    layers = [(layer, arrays(pickle.entries(groups[layer]) or {})) for layer in names(groups["layer_names"])]
    writer = Writer(_text(root["keras_version"]), _text(root["backend"]))
    training = parse_json(as_bytes(root.get("training_config", "null")), name, limits)
    return ModelFile(
        format="pickle",
        config=as_architecture(parse_json(as_bytes(root["model_config"]), name, limits), name),
        weights=LayerLists(layers),
        writer=writer,
        weights_writer=writer,
        digest=digest,
        training_config=training if isinstance(training, dict) else None,
    )


def _array(pickle: Pickle, name: str, pickled: Any) -> StoredArray:
    pickle.reading.count_members(1, pickle.name)
    data = as_bytes(pickled)
    array = pickle.array(pickle.parse(io.BytesIO(data)))
    pickle.spend(max(len(data) - _MOST_SPELLING * array.nbytes, 0) // 64)  # whatever else came with it
    if array.dtype.kind not in "biuf":
        raise ValueError(f"the weight {name!r} holds no numbers")
    return StoredArray(name, array.shape, array.dtype, array.copy)
