"""The JSON that Keras's preprocessing classes write: a config, some of whose values are JSON again."""

import json
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from kimport.errors import InvalidFileError
from kimport.limits import DEFAULT_LIMITS

SavedJson = str | bytes | os.PathLike[str] | Mapping[str, Any]  # JSON text, its file, or the parsed JSON
Config = TypeVar("Config")


class _Saved(msgspec.Struct):
    class_name: str
    config: dict[str, Any]


def read_config(source: SavedJson, class_name: str, kind: type[Config], encoded: Collection[str]) -> Config:
    """The config as a checked `kind`. The values of the `encoded` keys are decoded first."""
    try:
        data = source if isinstance(source, Mapping) else json.loads(_text(source))
        # Keras's own guides pass the result of to_json() through json.dumps once more.
        saved = msgspec.convert(json.loads(data) if isinstance(data, str) else data, _Saved)
        if saved.class_name != class_name:
            raise InvalidFileError(
                f"expected the JSON of a {class_name}, but got a {saved.class_name[:80]!r}"
            )
        config = {
            key: json.loads(value) if key in encoded and isinstance(value, str) else value
            for key, value in saved.config.items()
        }
        return msgspec.convert(config, kind, str_keys=True)
    except (msgspec.MsgspecError, ValueError, RecursionError) as error:
        raise InvalidFileError(f"this is not what {class_name}.to_json() writes: {error}") from error


def _text(source: str | bytes | os.PathLike[str]) -> str | bytes:
    if isinstance(source, bytes) or (isinstance(source, str) and source.lstrip().startswith(("{", '"'))):
        return source
    path = Path(source)
    try:
        DEFAULT_LIMITS.check("config_bytes", path.stat().st_size, f"bytes in {path}")
        return path.read_bytes()
    except OSError as error:
        raise InvalidFileError(f"cannot read {str(path)[:200]}: {error.strerror}") from error
