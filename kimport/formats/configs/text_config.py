"""JSON or YAML as plain, bounded data."""

import json
from typing import Any

from kimport.collector import collector_paused
from kimport.errors import InvalidFileError
from kimport.formats.accounting import damaged, truncated
from kimport.formats.containers.blobs import HEAD_BYTES, Blob
from kimport.formats.signatures import check_arrived, kind_of
from kimport.limits import Limits

_MAX_ENCODINGS = 3


def parse_config(text: bytes, name: str, limits: Limits) -> tuple[str, Any]:
    """The language and the data. `json.dump(model.to_json(), file)` gives a string that holds them."""
    for _ in range(_MAX_ENCODINGS):
        language, data = _parse(text, name, limits)
        if not isinstance(data, str):
            break
        text = data.encode(errors="replace")
    return language, data


def _parse(text: bytes, name: str, limits: Limits) -> tuple[str, Any]:
    if kind_of(text[:HEAD_BYTES]) != "yaml":
        try:
            return "JSON", parse_json(text, name, limits)
        except InvalidFileError:
            if not text.startswith(b'"'):  # a quoted string may be YAML's, folded over lines
                raise
    from kimport.formats.configs.yaml_config import yaml_as_json

    return "YAML", parse_json(yaml_as_json(text, name, limits), name, limits)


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
