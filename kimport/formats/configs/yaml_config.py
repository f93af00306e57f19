"""YAML as plain data. The Python tags that `to_yaml` wrote are read through a closed table; no object
that the file names is ever constructed."""

import json
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import yaml

from kimport.errors import InvalidFileError
from kimport.formats.accounting import damage_reported
from kimport.limits import Limits

_PYTHON_TAG = "tag:yaml.org,2002:python/"
_PLAIN_TAGS = {"tuple": "seq", "list": "seq", "dict": "map", "unicode": "str", "str": "str", "long": "int"}


class _Loader(yaml.CSafeLoader):
    pass


def yaml_as_json(text: bytes | str, name: str, limits: Limits) -> str:
    """On the way through JSON, anchors become copies and keys become strings."""
    with damage_reported(f"the YAML in {name}"):
        _check_size(text, name, limits)
        data = yaml.load(text, _Loader)
        return json.dumps(data, default=lambda binary: binary.decode("latin-1"))


def _check_size(text: bytes | str, name: str, limits: Limits) -> None:
    """Measure the document with its aliases written out, without building it."""
    size = 0
    anchors: dict[str | None, int] = {}
    unfinished: list[tuple[str | None, int]] = []
    for count, event in enumerate(yaml.parse(text, _Loader)):
        limits.check("config_values", count, f"the number of values in {name}")
        if isinstance(event, yaml.ScalarEvent):
            anchors[event.anchor] = len(event.value) + 1
            size += anchors[event.anchor]
        elif isinstance(event, yaml.CollectionStartEvent):
            unfinished.append((event.anchor, size))
            size += 1
            limits.check("config_depth", len(unfinished), f"the nesting of {name} is too deep; its depth")
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = unfinished.pop()
            anchors[anchor] = size - start
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise InvalidFileError(
                    f"the YAML alias *{event.anchor} in {name} is undefined or forms a cycle"
                )
            size += anchors[event.anchor]
            limits.check("expansion", size // len(text), f"the expansion of the YAML aliases in {name}")
            limits.check("config_values", size - len(text), f"what the YAML aliases in {name} add")


def _numpy_dtype(call: dict[str, Any]) -> np.dtype[Any]:
    code = f"{call['state'][1]}{call['args'][0]}"
    if not re.fullmatch(r"[<>|][biuf][1248]", code):
        raise ValueError(f"it has a NumPy value of type {code!r}")
    return np.dtype(code)


def _numpy_values(dtype: object, data: bytes | str) -> np.ndarray[Any, Any]:
    if not isinstance(dtype, np.dtype):
        raise ValueError("it has a NumPy value without a type")
    # Python 2 writes bytes that happen to be text as text.
    return np.frombuffer(data.encode() if isinstance(data, str) else data, dtype)


def _numpy_array(call: dict[str, Any]) -> Any:
    _, shape, dtype, is_fortran, data = call["state"]
    values = _numpy_values(dtype, data)
    return values.reshape(shape, order="F" if is_fortran else "C").tolist() if values.size else []


def _first_argument(call: dict[str, Any]) -> Any:
    return call["args"][0] if call.get("args") else call.get("listitems", call.get("dictitems", []))


# By the pattern of the dotted name. Each takes the arguments and the state that pickling would pass.
_VALUES: dict[str, Callable[[dict[str, Any]], Any]] = {
    r"numpy\.dtype": _numpy_dtype,
    r"numpy\._?core\.multiarray\.scalar": lambda call: _numpy_values(*call["args"]).item(),
    r"numpy\._?core\.multiarray\._reconstruct": _numpy_array,
    r"collections\.OrderedDict|builtins\.dict": lambda call: dict(_first_argument(call)),
    r"tensorflow\.[\w.]+\._?(List|Dict|Tuple)Wrapper": _first_argument,
    r"tensorflow\.[\w.]+\.(TensorShape(V[12])?|Dimension|as_dtype)": _first_argument,
}


def _python_value(loader: _Loader, tag: str, node: yaml.Node) -> Any:
    if tag == "name:numpy.ndarray":
        return None
    form, _, dotted_name = tag.partition(":")
    for pattern, build in _VALUES.items():
        if form in ("object/apply", "object/new") and re.fullmatch(pattern, dotted_name):
            if isinstance(node, yaml.SequenceNode):
                return build({"args": loader.construct_sequence(node, deep=True)})
            if isinstance(node, yaml.MappingNode):
                return build({str(k): v for k, v in loader.construct_mapping(node, deep=True).items()})
    raise InvalidFileError(
        f"the YAML tag !!python/{tag} asks for a Python object to be constructed, which kimport never does. "
        "If you trust the file, load it where it was made and save it with model.to_json()."
    )


_Loader.add_multi_constructor(_PYTHON_TAG, _python_value)
for _python, _plain in _PLAIN_TAGS.items():
    _Loader.add_constructor(_PYTHON_TAG + _python, _Loader.yaml_constructors[f"tag:yaml.org,2002:{_plain}"])
