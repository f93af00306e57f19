"""A config in text: JSON or YAML, perhaps encoded a second time."""

from typing import Any

from kimport.errors import InvalidFileError
from kimport.formats.configs.json_config import parse_json
from kimport.formats.containers.blobs import HEAD_BYTES
from kimport.formats.signatures import kind_of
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
    from kimport.formats.configs.yaml_config import parse_yaml

    return "YAML", parse_yaml(text, name, limits)
