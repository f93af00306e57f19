"""JSON as plain, bounded data, and the Keras architecture in it."""

import json
from collections.abc import Iterator
from typing import Any

from kimport.collector import collector_paused
from kimport.errors import InvalidFileError
from kimport.formats.accounting import NotAModelError, damaged, truncated
from kimport.formats.containers.blobs import Blob
from kimport.formats.model_file import Writer
from kimport.formats.signatures import check_arrived
from kimport.limits import Limits

_PREPROCESSORS = ("Tokenizer", "TimeseriesGenerator")
_TRAINING_KEYS = ("loss", "optimizer", "metrics", "loss_weights")


def read_json(blob: Blob, limits: Limits) -> Any:
    check_arrived(blob)
    return parse_json(blob.read(limits), blob.name, limits)


@collector_paused()
def parse_json(text: bytes | str, name: str, limits: Limits) -> Any:
    limits.check("config_bytes", len(text), f"the size of {name} in bytes")
    marks = sum(text.count(mark) if isinstance(text, str) else text.count(ord(mark)) for mark in ",:[{")
    limits.check("config_values", marks, f"the number of values in {name}")
    try:
        data = json.loads(text, object_hook=_untag)
    except RecursionError as error:
        raise InvalidFileError(
            f"the nesting of {name} is too deep: its depth is past the limit of what Python can parse. "
            "No Keras writes such a file."
        ) from error
    except ValueError as error:
        if isinstance(error, json.JSONDecodeError) and _stops_short(error):
            raise truncated(name, "its JSON stops before the end") from error
        raise damaged(name, f"it is not valid JSON ({error})") from error
    _check_depth(data, name, limits)
    return data


def _stops_short(error: json.JSONDecodeError) -> bool:
    in_last_value = not any(error.doc.find(mark, error.pos) >= 0 for mark in ",]}")
    return error.msg.startswith("Unterminated string") or (in_last_value and error.msg != "Extra data")


def _untag(value: dict[str, Any]) -> Any:
    """Keras tags the tuples and shapes that it writes, in one of three ways."""
    if value.get("class_name") not in ("__tuple__", "TensorShape"):
        return value
    items = value.get("items", value.get("config"))
    return items.get("value") if isinstance(items, dict) else items


def _check_depth(data: Any, name: str, limits: Limits) -> None:
    level = [data] if isinstance(data, dict | list) else []
    depth = 0
    while level:
        depth += 1
        limits.check("config_depth", depth, f"the nesting of {name} is too deep; its depth")
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]


def objects(data: Any) -> Iterator[dict[str, Any]]:
    """Every JSON object in a config, in the file's order."""
    pending = [data]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            yield item
            item = list(item.values())
        pending += [part for part in reversed(item) if isinstance(part, dict | list)]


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
