"""An open pickle, and the closed table that makes Python's, NumPy's and pandas's records plain values."""

import io
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from kimport.errors import InputError, UnsupportedError, nearest
from kimport.formats.accounting import MAX_RANK, Reading, damage_reported, truncated
from kimport.formats.containers.blobs import Blob
from kimport.formats.pickles.machine import Instance, Machine, Name
from kimport.graph import Array

_DICTS = {"builtins.dict", "collections.OrderedDict", "collections.defaultdict", "collections.Counter"}
_ARRAYS = {
    "numpy._reconstruct",
    "numpy._frombuffer",
    "dill._create_array",
    "joblib.NumpyArrayWrapper",
    "joblib.NDArrayWrapper",
}
_DTYPE = re.compile(r"[biufOSU]\d{1,6}")
_HOLDS_OBJECTS = 1  # among the flags of a dtype
_DEEPEST_CONTAINER = 3  # in which a model or a scaler is looked for
_KERAS_PACKAGES = ("keras", "tf_keras", "tensorflow", "keras_preprocessing", "scikeras")
_LIBRARIES = {
    "sklearn": "scikit-learn",
    "keras": "Keras",
    "tf_keras": "Keras",
    "keras_preprocessing": "Keras",
    "tensorflow": "TensorFlow",
    "numpy": "NumPy",
    "torch": "PyTorch",
    "xgboost": "XGBoost",
    "lightgbm": "LightGBM",
}


def class_of(value: Any) -> str:
    """A record's class or function, or a name itself, as `package.Name`: the modules between them move."""
    name = value.maker if isinstance(value, Instance) else value
    if not isinstance(name, Name):
        return ""
    package = "joblib" if name.module.startswith("sklearn.externals.joblib") else name.module[:80]
    return f"{package.partition('.')[0]}.{name.name[:80]}"


def name_of(value: Any) -> str:
    """The same without the package."""
    return class_of(value).partition(".")[2]


def keras_name(value: Any) -> str:
    """The class or function that makes an object of Keras. Empty for any other value."""
    is_keras = isinstance(value, Instance) and class_of(value).partition(".")[0] in _KERAS_PACKAGES
    return name_of(value).rpartition(".")[2] if is_keras else ""


def describe(value: Any) -> str:
    """For a message: "a scikit-learn LinearRegression"."""
    kind = class_of(value)
    package, _, name = kind.partition(".")
    if kind in _ARRAYS:
        text = "NumPy array"
    elif package in ("builtins", "collections"):
        text = name
    elif package == "__main__":
        text = f"{name} from its author's own script"
    elif kind:
        text = f"{_LIBRARIES.get(package, package)} {name}"
    else:
        text = "object" if isinstance(value, Instance) else type(value).__name__
    return f"{'an' if text[:1].lower() in 'aeiox' else 'a'} {text}"


class Pickle:
    """Its methods raise Python's own errors on data of the wrong form: call them under `damage_reported`."""

    def __init__(self, blob: Blob, reading: Reading) -> None:
        self.name, self.reading = blob.name, reading
        self._machine = Machine(blob.name, reading.limits, self._read_payload)
        self._depth = self._values = 0
        reading.limits.check("weight_bytes", blob.size, f"the size of {blob.name} in bytes")
        blob.verify()
        with damage_reported(blob.name), blob.open() as file:
            self.root = self.parse(io.BytesIO(file.read()))

    def parse(self, stream: io.BytesIO) -> Any:
        """The file's pickle, or one inside it."""
        self._depth += 1
        self.reading.limits.check("nesting", self._depth, f"pickles inside each other in {self.name}")
        try:
            return self._machine.run(stream)
        except ValueError as error:
            if not stream.read(1):
                raise truncated(self.name, "the pickle ends before its last instruction") from error
            raise
        finally:
            self._depth -= 1

    def _read_payload(self, wrapper: Instance, stream: io.BytesIO) -> None:
        """joblib follows the description of an array with its bytes, or with a pickle of its objects."""
        if class_of(wrapper) != "joblib.NumpyArrayWrapper":
            return
        fields = self.attributes(wrapper)
        item_bytes = _item_bytes(fields["dtype"])
        if item_bytes is None:
            wrapper.items = [self.parse(stream)]
            return
        if fields.get("numpy_array_alignment_bytes") is not None:
            stream.read(stream.read(1)[0])
        wrapper.items = [stream.read(_count(fields["shape"]) * item_bytes)]

    def spend(self, values: int) -> None:
        """A short pickle can refer to one large value again and again."""
        self._values += values
        self.reading.limits.check("config_values", self._values, f"the number of values in {self.name}")

    def entries(self, value: Any) -> dict[Any, Any] | None:
        """A dict's values as they were read, by plain keys. None if it is no dict."""
        if not isinstance(value, Instance) or class_of(value) not in _DICTS:
            return None
        flat = list(value.entries)
        match value.args:
            case (list(pairs),):  # Python 2's OrderedDict
                flat += [part for key, item in pairs for part in (key, item)]
            case (Instance() as counts,):
                flat += counts.entries
        self.spend(len(flat) // 2 + 1)
        return {self._key(key): item for key, item in zip(flat[::2], flat[1::2], strict=True)}

    def _key(self, key: Any) -> Any:
        """Any other key stands for itself, and is not hashed by its contents."""
        if isinstance(key, str | bytes | int | float | None) or class_of(key) == "numpy.scalar":
            return self.plain(key)
        return Instance(None)

    def attributes(self, instance: Instance) -> dict[str, Any]:
        return self.entries(instance.state) or {}

    def plain(self, value: Any, depth: int = 0) -> Any:
        """Numbers, text, lists, tuples, dicts, slices and arrays. Records of other kinds stay as they are."""
        self.spend(1 + (len(value) // 64 if isinstance(value, str | bytes) else 0))
        if isinstance(value, int) and value.bit_length() > 64:
            raise ValueError("it holds a number of more than 64 bits")
        if not isinstance(value, list | tuple | Instance | Name):
            return value
        self.reading.limits.check("config_depth", depth, f"the depth of values in {self.name}")
        if isinstance(value, list | tuple):
            return type(value)([self.plain(item, depth + 1) for item in value])
        kind = class_of(value)
        if isinstance(value, Name):
            return math.nan if kind == "pandas.NA" else value
        if (entries := self.entries(value)) is not None:
            return {key: self.plain(item, depth + 1) for key, item in entries.items()}
        if kind in _ARRAYS:
            array = self.array(value, depth)
            self.spend(array.size + array.nbytes // 64)
            return array
        return self._other(value, depth + 1)

    def _other(self, value: Instance, depth: int) -> Any:
        match class_of(value), value.args:
            case "numpy.scalar", _:
                scalar = self.array(value, depth)
                self.spend(scalar.nbytes // 64)
                return self.plain(scalar.item())
            case "builtins.slice", bounds:
                return slice(*self.plain(bounds, depth))
            case "builtins.range" | "builtins.xrange", bounds:
                numbers = range(*self.plain(bounds, depth))
                self.spend(len(numbers))
                return list(numbers)
            case "pandas._new_Index", (_, contents) if "data" in (fields := self.entries(contents) or {}):
                return self.plain(fields["data"], depth)
            case "_codecs.encode" | "builtins.bytes" | "builtins.bytearray", _:
                return self.plain(as_bytes(value))
        return value

    def array(self, value: Any, depth: int = 0) -> Array:
        self.reading.limits.check("config_depth", depth, f"the depth of values in {self.name}")
        match class_of(value), value:
            case ("numpy._reconstruct", Instance(state=state)) | (
                "dill._create_array",
                Instance(args=(_, _, state, *_)),
            ):
                shape, dtype, is_fortran, data = state[-4:]
                return self._filled(_dtype(dtype), shape, data, is_fortran, depth)
            case "numpy.scalar", Instance(args=(dtype, data)):
                return self._filled(_dtype(dtype), (), data, False, depth)
            case "numpy._frombuffer", Instance(args=(data, dtype, shape, "C" | "F" as order, *_)):
                return self._filled(_dtype(dtype), shape, data, order == "F", depth)
            case "joblib.NumpyArrayWrapper", Instance(items=[Instance() as objects]):
                return self.array(objects, depth + 1)
            case "joblib.NumpyArrayWrapper", Instance(items=[bytes(data)]):
                fields = self.attributes(value)
                return self._filled(
                    _dtype(fields["dtype"]), fields["shape"], data, fields["order"] == "F", depth
                )
            case "joblib.NDArrayWrapper", _:
                raise UnsupportedError(
                    f"{self.name} is from joblib 0.9 or older, which kept arrays in files of their own. "
                    "Load it with joblib and dump it again."
                )
        raise ValueError(f"it has {describe(value)} in the place of an array")

    def _filled(self, dtype: np.dtype[Any], shape: Any, data: Any, is_fortran: bool, depth: int) -> Array:
        count = _count(shape)
        if dtype.kind == "O":
            flat = np.fromiter(self.plain(list(data), depth + 1), object)
        else:
            data = as_bytes(data)
            self.reading.declare_array(f"an array in {self.name}", shape, dtype.itemsize, len(data))
            flat = np.frombuffer(data, dtype) if dtype.itemsize else np.zeros(min(count, 1), dtype)
            if dtype.kind == "U" and np.frombuffer(data, f"{dtype.byteorder}u4").max(initial=0) > 0x10FFFF:
                raise ValueError("an array of text holds no characters")
        if flat.size != count:
            raise ValueError(f"an array of {count} values holds {flat.size}")
        return flat.astype(dtype.newbyteorder("="), copy=False).reshape(
            shape, order="F" if is_fortran else "C"
        )

    def part(self, key: str | None) -> Any:
        """What `file:key` or `file:key/inner` names in a pickled dict, list or tuple."""
        value = self.root
        while key is not None:
            members = self._members(value)
            first, slash, rest = (key, "", "") if key in members else key.partition("/")
            if first not in members:
                raise InputError(
                    f"{self.name} holds {describe(value)} with no {first!r}. {nearest(first, members)}"
                )
            value, key = members[first], rest if slash else None
        return value

    def search(self, value: Any, is_wanted: Callable[[Any], bool], depth: int = 0) -> list[tuple[str, Any]]:
        """The value if it is wanted, else those that are in its dicts, lists and tuples, by their keys."""
        if is_wanted(value):
            return [("", value)]
        members = self._members(value) if depth < _DEEPEST_CONTAINER else {}
        found = []
        for key, member in members.items():
            for inner, each in self.search(member, is_wanted, depth + 1):
                self.spend((len(key) + len(inner)) // 64)
                found.append((f"{key}/{inner}" if inner else key, each))
        return found

    def _members(self, value: Any) -> dict[str, Any]:
        if isinstance(value, list | tuple):
            self.spend(len(value))
            return {str(index): item for index, item in enumerate(value)}
        return {str(as_text(key)): item for key, item in (self.entries(value) or {}).items()}


def is_array(value: Any) -> bool:
    return isinstance(value, Instance) and class_of(value) in _ARRAYS


def as_bytes(value: Any) -> bytes:
    """Bytes, as any protocol spells them."""
    match class_of(value), value:
        case _, bytes():
            return bytes(value)
        case (_, str(text)) | ("_codecs.encode" | "builtins.bytearray", Instance(args=(str(text), _))):
            return text.encode("latin-1")
        case "builtins.bytes" | "builtins.bytearray", Instance(args=()):
            return b""
        case "builtins.bytearray", Instance(args=(data,)):
            return as_bytes(data)
    raise TypeError


def as_text(value: Any) -> Any:
    """Python 2 kept text as bytes. Other values stay."""
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _count(shape: Any) -> int:
    if len(shape) > MAX_RANK or not all(isinstance(size, int) and 0 <= size < 1 << 48 for size in shape):
        raise ValueError("an array has an impossible shape")
    return int(math.prod(shape))


def _item_bytes(dtype: Any) -> int | None:
    """None for Python objects. Records and dates have no meaning here, but must be stepped over."""
    match dtype:
        case Instance(args=("M8" | "m8", *_)):
            return 8
        case Instance(args=(str(code), *_), state=(_, _, _, _, _, int(size), _, int(flags), *_)) if (
            code[0] == "V"
        ):
            return None if flags & _HOLDS_OBJECTS else _count([size])
    known = _dtype(dtype)
    return None if known.kind == "O" else known.itemsize


def _dtype(value: Any) -> np.dtype[Any]:
    match class_of(value), value:
        case "numpy.dtype", Instance(args=(str(code), *_), state=(_, "<" | ">" | "|" | "=" as order, *_)):
            if _DTYPE.fullmatch(code):
                return np.dtype(object if code[0] == "O" else order + code)
    raise UnsupportedError("the pickle holds an array of neither numbers nor text")
