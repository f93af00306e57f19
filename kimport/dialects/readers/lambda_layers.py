"""Read a Lambda: its functions and stored values, and what the names in its code meant in its era."""

import itertools
import re
import types
from typing import Any

import numpy as np
from msgspec.structs import replace

from kimport.dialects.activations import known_activation
from kimport.dialects.context import Context, SavedLayer, is_keras_own
from kimport.dialects.custom.well_known import usual_data_format
from kimport.dialects.models.nodes import parse_links
from kimport.dialects.models.sequential import is_sequential
from kimport.dialects.semantics import semantics_of
from kimport.errors import InvalidFileError, KimportError, UnsupportedError
from kimport.lambdas.layer import Lambda, StoredFunction
from kimport.lambdas.python_versions import read_function
from kimport.layers.base import Layer
from kimport.layers.functions.names import aliases, canonical
from kimport.layers.nests import leaves

_KEYS = re.compile(
    r"(function|mode|mask|output_mask|output_shape)(_type|_module)?|module|arguments|concat_axis|dot_axes|layers"
)
# Where a library keeps the source of a function that was given to Lambda as it is, and its public home.
_LIBRARY_FILES = [
    (r"keras(\.src)?(\._?legacy)?\.backend(\.\w+_backend)?", "keras.backend"),
    (r"keras(\.src)?\.activations(\.activations)?", "keras.activations"),
    (r"keras(\.src)?[._]applications\.(?P<network>\w+)", "keras.applications"),
    (r"keras(\.src)?\.ops\.image", "keras.ops.image"),
    (r"keras(\.src)?\.ops(\.\w+)?", "keras.ops"),
    (r"tensorflow(_core)?\.python\.ops\.(gen_)?image_ops\w*", "tf.image"),
    (r"tensorflow(_core)?\.python\.ops\.(\w+_)?(math|nn|array|clip|linalg|sort|tensor)_(ops|impl)\w*", "tf"),
]


def read_lambda(context: Context, source: SavedLayer, key: str = "function", mask_key: str = "mask") -> Layer:
    config = source.config
    function = _read_function(context, config, key)
    if function is None:
        raise InvalidFileError("it has no function")
    mask = _read_function(context, config, mask_key)
    arguments = _stored_value(config.get("arguments") or {})
    supplied = _supplied_globals(context, [function, mask])
    for name in leaves([function.defaults, function.closure, arguments], str):  # perhaps a function's name
        if callable(value := context.options.custom_objects.get(name)) or isinstance(value, str):
            supplied[name] = _as_plain(value)
    if (
        function.name
        and function.name not in supplied
        and (meaning := known_activation(context, function.name))
    ):
        function = StoredFunction(name=f"keras.activations.{meaning}")
    return context.record(
        Lambda,
        source,
        {name: value for name, value in config.items() if not _KEYS.fullmatch(name)},
        function=function,
        mask=mask,
        semantics=replace(semantics_of(context), data_format=usual_data_format(context)),
        arguments=arguments,
        supplied=supplied,
        has_one_output=bool(source.path) and is_sequential(context.sources[source.path[:-1]].entry),
        gets_training=not context.era.is_standalone,
        identity_keeps_mask=not context.era.builds_graphs,
    )


def _read_function(context: Context, config: dict[str, Any], key: str) -> StoredFunction | None:
    given, module = config.get(key), config.get("module" if key == "function" else f"{key}_module")
    if given is None:
        return None
    if isinstance(given, dict) and given.get("class_name") == "__lambda__":
        given = [given["config"].get(part) for part in ("code", "defaults", "closure")]
    elif isinstance(given, dict):
        if given.get("class_name") != "function":
            raise UnsupportedError(f"its {key} is an object of the class {given.get('class_name')}")
        module = given.get("module") if is_keras_own(given) else None
        given = str(given["config"])
    elif isinstance(given, str) and "\0" in given:  # Keras 0.3 and 1.0 store the code alone
        given = [given, None, None]
    if isinstance(given, str):
        return StoredFunction(name=_library_function(context, str(module), [given]) or given)
    code, defaults, closure = given
    if not isinstance(code, str):
        raise InvalidFileError(f"its {key} holds no code")
    function = StoredFunction(
        code, "", tuple(_stored_value(defaults or [])), tuple(_stored_value(closure or []))
    )
    return _as_library_function(context, function, str(module)) or function


def _as_library_function(context: Context, function: StoredFunction, module: str) -> StoredFunction | None:
    """`Lambda(K.sum)` stores the library's own code, or that of a wrapper which holds the function's name."""
    try:
        reading = read_function(function.code)
    except KimportError:
        return None  # the layer reports it, and the user may have replaced the layer
    if reading.repaired:
        context.assume("a Lambda was saved on Windows: the backslash bytes of its code are restored")
    names = [reading.program.name, *(value for value in function.closure if isinstance(value, str))]
    file = re.sub(r"[\\/]", ".", reading.filename[-300:]).removesuffix(".py")
    if module == "None" and re.search(r"tensorflow(_core)?\.python\.util\.(deprecation|dispatch)$", file):
        module = "tensorflow.python.ops.math_ops"  # Keras up to 2.3 stores no module
    name = _library_function(context, file, names[:1]) or _library_function(context, module, names[-8:])
    return StoredFunction(name=name) if name else None


def _library_function(context: Context, module: str, names: list[str]) -> str | None:
    for (pattern, home), name in itertools.product(_LIBRARY_FILES, names):
        if match := re.search(rf"(^|\.|tf_){pattern}$", module[-300:]):
            # Inside TensorFlow, the plain name is the first version's.
            space = home.replace("tf", "tf.compat.v2" if name.endswith("_v2") else "tf.compat.v1", 1)
            leaf = re.sub(r"(_images)?_v[12]$", "", name) if home.startswith("tf") else name
            path = ".".join(filter(None, [space, match.groupdict().get("network"), leaf]))
            if canonical(path, semantics_of(context)):
                return path
    return None


def _supplied_globals(context: Context, functions: list[StoredFunction | None]) -> dict[str, Any]:
    """What custom_objects gives for the code's globals. Each alias that it leaves open is an assumption."""
    supplied, given = {}, context.options.custom_objects
    for function in filter(None, functions):
        try:
            names = function.global_names()
        except KimportError:
            continue
        for name in names:
            value = given.get(name, given.get(name.rpartition(">")[2], types))
            if not isinstance(value, types.ModuleType):  # a file of custom code imports modules of its own
                supplied[name] = _as_plain(value)
            elif name in aliases() and function.code:
                context.assume(f"in a Lambda's code, the global {name!r} is taken to be {aliases()[name]}")
    return supplied


def _as_plain(value: Any) -> Any:
    if isinstance(value, type) and issubclass(value, Layer):
        return value()
    if isinstance(value, np.generic):
        return value.item()
    return np.asarray(value) if hasattr(value, "__array__") and not callable(value) else value


def _stored_value(value: Any) -> Any:
    """A default, a closure's value or an argument."""
    if isinstance(value, list):
        return list(map(_stored_value, value))
    if not isinstance(value, dict):
        return value
    if value.get("type") == "ndarray" and value.keys() == {"type", "value"}:
        return np.array(
            value["value"], dtype=float if np.array(value["value"]).dtype.kind not in "ib" else None
        )
    if value.get("class_name") == "function":
        return (
            f"{value['module']}.{value['config']}"
            if is_keras_own(value) and "module" in value
            else value["config"]
        )
    if str(value.get("class_name")).startswith("__"):
        return parse_links(value, ())
    return {key: _stored_value(item) for key, item in value.items()}
