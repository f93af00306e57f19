"""A Keras config as plain data: the architecture in it, who wrote it, and ways to look into it."""

from collections.abc import Iterator
from typing import Any

from kimport.formats.accounting import NotAModelError
from kimport.formats.model_file import Writer

_PREPROCESSORS = ("Tokenizer", "TimeseriesGenerator")
_TRAINING_KEYS = ("loss", "optimizer", "metrics", "loss_weights")


def objects(data: Any) -> Iterator[dict[str, Any]]:
    """Every JSON object in a config, in the file's order."""
    pending = [data]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            yield item
            item = list(item.values())
        pending += [part for part in reversed(item) if isinstance(part, dict | list)]


def entry_name(entry: dict[str, Any]) -> str | None:
    name = entry.get("name") or config_of(entry).get("name")
    return None if name is None else str(name)


def config_of(entry: dict[str, Any]) -> dict[str, Any]:
    """A layer's or a model's, as a dict. That of a Sequential model was once just the list of its layers."""
    config = entry.get("config")
    if isinstance(config, list):
        return {"layers": config}
    return config if isinstance(config, dict) else {}


def as_architecture(data: Any, name: str) -> dict[str, Any]:
    """The output of `to_json` as it is; that of `get_config` with the class that it lacks."""
    if _is_layer_list(data):
        return {"class_name": "Sequential", "config": data}
    if isinstance(data, dict):
        if data.get("class_name") in _PREPROCESSORS:
            raise NotAModelError(
                f"{name} holds a Keras {data['class_name']}, not a model. Give the model's file."
            )
        if "class_name" in data:
            return data
        if _is_layer_list(data.get("layers")):
            return {"class_name": "Functional" if "input_layers" in data else "Sequential", "config": data}
        if "name" in data and ("layers" in data or "nodes" in data):  # Keras 0.3
            return data
    raise NotAModelError(
        f"{name} is not a Keras model: it has no 'class_name' and no layers. "
        "Give the file that model.save() or model.to_json() wrote."
    )


def _is_layer_list(data: Any) -> bool:
    return isinstance(data, list) and bool(data) and isinstance(data[0], dict) and "class_name" in data[0]


def writer_of(record: dict[str, Any]) -> Writer:
    version, backend = record.get("keras_version"), record.get("backend")
    return Writer(
        str(version) if isinstance(version, str | float) else None,
        backend if isinstance(backend, str) else None,
    )


def training_config_of(config: dict[str, Any]) -> dict[str, Any] | None:
    """Keras 3 has a key for it; Keras 0.3 and 1.0 put it beside the layers."""
    compiled = config.get("compile_config")
    if isinstance(compiled, dict) and compiled:
        return compiled
    return {key: config[key] for key in _TRAINING_KEYS if key in config} or None
