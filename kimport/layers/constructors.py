"""From the arguments of a Keras layer's constructor to the config that its Keras would have saved.

constructors.json holds what changed in each release, as fixtures/constructor_table.py found it. In a
signature, `rate|p` has an older spelling, `seed=` defaults to None, `~fused=` is saved only if given,
and keywords follow a `*`. `a b -> c; -> d` replaces two words of the signature that a class had, and adds one
at its end. `= Conv2D` makes a name an alias.
"""

import ast
import functools
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kimport.errors import InputError
from kimport.layers.base import DataFormat, Layer

Config = dict[str, Any]
Release = dict[str, str]  # for each name, its signature or the class that it stands for

_OF_EVERY_LAYER = frozenset(
    {"name", "trainable", "dtype", "autocast", "dynamic", "weights", "activity_regularizer", "implementation"}
    | {"input_shape", "batch_input_shape", "batch_size", "input_dim", "input_length", "input_dtype"}
)
_PER_AXIS = ("kernel_size", "strides", "dilation_rate", "pool_size", "subsample", "atrous_rate")
KERAS1_WINDOW = ("nb_row", "nb_col", "kernel_dim1", "kernel_dim2", "kernel_dim3")
KERAS1_ORDERINGS = {"th": "channels_first", "tf": "channels_last"}
_KERAS1_VALUES: dict[str, Mapping[str, Any]] = {
    "dim_ordering": {**KERAS1_ORDERINGS, "default": None},
    "consume_less": {"cpu": 0, "mem": 1, "gpu": 2},
}


@dataclass(frozen=True)
class Constructor:
    """A layer class in one release."""

    release: str
    class_name: str  # as saved, whichever alias was called
    positional: tuple[str, ...]
    spellings: Mapping[str, str]  # each keyword, with its parameter
    required: tuple[str, ...]
    defaults: Mapping[str, Any]  # of the parameters that are always saved

    def config(
        self, arguments: Sequence[Any], keywords: Mapping[str, Any], data_format: DataFormat | None
    ) -> Config:
        """The config of a call, under the global setting `data_format`. It has a name only if given one.

        Values that are not plain data, such as the entry of a wrapped layer, stay as they are.

        >>> constructor("MaxPool1D", "keras2 2.2").config([3], {"border_mode": "same"}, "channels_last")
        {'trainable': True, 'pool_size': [3], 'strides': [3], 'padding': 'same', ...}
        """
        given = self._bind(_plain(arguments), {key: _plain(value) for key, value in keywords.items()})
        config = {"trainable": True, **self.defaults, **given}
        for key in config.keys() & (_OF_EVERY_LAYER - self.defaults.keys() | {"name", "dtype"}):
            if config[key] is None or key == "weights":
                del config[key]
        self._complete(config, data_format)
        self._state_input(config)
        return config

    @property
    def rank(self) -> int:
        """How many spatial axes its name states, or 0."""
        return int(found[1]) if (found := re.search(r"(\d)D", self.class_name)) else 0

    def _bind(self, arguments: list[Any], keywords: Config) -> Config:
        if self.spellings.get("nb_filter") == "filters":
            arguments, keywords = self._with_keras1_window(arguments, keywords)
        if len(arguments) > len(self.positional):
            raise self._wrong(f"takes {len(self.positional)} arguments by position, not {len(arguments)}")
        given = dict(zip(self.positional, arguments, strict=False))
        for key, value in keywords.items():
            if key == "forget_bias_init" and "inner_init" in self.spellings and key not in self.spellings:
                continue  # Keras 2 only warned of it
            if key not in self.spellings and key not in _OF_EVERY_LAYER:
                raise self._wrong(f"has no argument {key[:40]!r}")
            if (name := self.spellings.get(key, key)) in given:
                raise self._wrong(f"is given {name!r} twice")
            is_old = name != key and isinstance(value, str)
            given[name] = _KERAS1_VALUES.get(key, {}).get(value, value) if is_old else value
        if missing := [name for name in self.required if name not in given]:
            raise self._wrong(f"needs {' and '.join(map(repr, missing))}")
        return given

    def _with_keras1_window(self, arguments: list[Any], keywords: Config) -> tuple[list[Any], Config]:
        """Keras 2.0 to 2.3 still read `Convolution2D(32, 3, 3)` as a window; tf.keras reads a stride."""
        others = {key: value for key, value in keywords.items() if key not in KERAS1_WINDOW}
        if "atrous_rate" in others:
            others["dilation_rate"] = others.pop("atrous_rate")
        window = [*arguments[1:], *(keywords[key] for key in KERAS1_WINDOW if key in keywords)]
        if self.rank == 1 or len(window) != self.rank or any(isinstance(size, list) for size in window):
            return arguments, others | {key: keywords[key] for key in KERAS1_WINDOW if key in keywords}
        if len(arguments) > self.rank and others.keys() & {"padding", "strides", "data_format"}:
            raise self._wrong("cannot tell a stride from the width of its window; give strides= by name")
        return arguments[:1], others | {"kernel_size": window}

    def _complete(self, config: Config, data_format: DataFormat | None) -> None:
        """Fill in what a constructor works out before it saves."""
        for stride, size in (("strides", "pool_size"), ("stride", "pool_length")):
            if size in config and config.get(stride) is None:
                config[stride] = config[size]
        for key in config.keys() & _PER_AXIS:
            if isinstance(config[key], int) and self.rank:
                config[key] = [config[key]] * self.rank
        for key in ("padding", "data_format"):
            if isinstance(config.get(key), str):
                config[key] = config[key].lower()
        if config.get("activation", "") is None:
            config["activation"] = "linear"
        if config.get("data_format", "") is None:
            config["data_format"] = data_format
        if config.get("dim_ordering", "") in (None, "default"):
            config["dim_ordering"] = "th" if data_format == "channels_first" else "tf"
        if self.class_name == "Discretization" and config.get("output_mode") == "int":
            config.setdefault("dtype", "int64")

    def _state_input(self, config: Config) -> None:
        """Every way to give a first layer its input's shape becomes `batch_input_shape`."""
        if self.class_name == "InputLayer":
            return
        shape, batch = config.pop("input_shape", None), config.pop("batch_size", None)
        length, width = config.get("input_length"), config.get("input_dim")
        if shape is None and self.class_name == "Embedding":
            if "input_length" in self.defaults:
                shape = length if isinstance(length, list) else [length]
        elif shape is None and width is not None:
            has_steps = self.rank == 1 or self.spellings.keys() & {"return_sequences", "input_length"}
            shape = [length, width] if has_steps else [width]
        if shape is not None:
            config.setdefault("batch_input_shape", [batch, *shape] if isinstance(shape, list) else shape)

    def _wrong(self, problem: str) -> InputError:
        listed = [*self.positional[:7], "..."] if len(self.positional) > 7 else self.positional
        return InputError(f"{self.class_name}({', '.join(listed)}) {problem}")


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def short_name(class_name: str) -> str:
    """The alias that each pooling class has had since Keras 2. Any other name stays as it is."""
    return class_name.replace("AveragePooling", "AvgPool").replace("MaxPooling", "MaxPool")


def inherited(before: Release, release: str) -> Release:
    """What a release starts from. tf.keras began without Keras 1's spellings."""
    if release == "keras2 2.0.8":
        return {short_name(name): f"= {name}" for name in before} | before
    if release == "tf.keras 1.15":
        return {name: re.sub(r"\|\w+", "", words) for name, words in before.items()}
    return dict(before)


def changed(before: str, change: str) -> str:
    """An entry of a release, from that of the release before and what the table says."""
    if "->" not in change:
        return change
    for edit in change.split("; "):
        old, _, new = edit.partition("->")
        before = f" {before} ".replace(f" {old}", f"{new} ").strip() if old else before + new
    return before


@functools.cache
def releases() -> dict[str, Release]:
    """The classes of each release, oldest first."""
    changes = json.loads(Path(__file__).with_suffix(".json").read_bytes())
    whole, current = {}, Release()
    for release, differences in changes.items():
        whole[release] = current = inherited(current, release)
        for names, change in differences.items():
            for name in names.split():
                before = current.pop(name, "")
                if change is not None:
                    current[name] = changed(before, change)
    return whole


@functools.lru_cache(maxsize=1024)
def constructor(name: str, release: str) -> Constructor | None:
    """The class that has this name or alias in one of `releases()`, if any has."""
    if name not in releases()[release]:
        return None
    words = releases()[release][name].split()
    if words[:1] == ["="]:
        return constructor(words[1], release)
    spellings: dict[str, str] = {}
    required, defaults = [], {}
    for word in (word for word in words if word != "*"):
        spelled, has_default, literal = word.partition("=")
        names = spelled.lstrip("~").split("|")
        spellings |= dict.fromkeys(names, names[0])
        if not has_default:
            required.append(names[0])
        elif not spelled.startswith("~"):
            defaults[names[0]] = ast.literal_eval(literal or "None")
    positional = tuple(dict.fromkeys(spellings.values()))[: [*words, "*"].index("*")]
    return Constructor(release, name, positional, spellings, tuple(required), defaults)


def constructors(name: str) -> Iterator[Constructor]:
    """The class in each release that has it, newest first."""
    return filter(None, (constructor(name, release) for release in reversed(releases())))


def keras_class(name: str) -> Callable[..., Layer] | None:
    """What users call to make a layer from Keras's arguments, if any release has a class of that name."""
    from kimport.dialects.construction import make_layer  # against the order of packages, so at first use

    return functools.partial(make_layer, name) if any(constructors(name)) else None


def config_in_any_release(
    name: str, arguments: Sequence[Any], keywords: Mapping[str, Any], data_format: DataFormat | None
) -> tuple[Constructor, Config]:
    """A call as the newest release that accepts it reads it. If none does, the newest says why."""
    errors = []
    for found in constructors(name):
        try:
            return found, found.config(arguments, keywords, data_format)
        except InputError as error:
            errors.append(error)
    raise errors[0] if errors else InputError(f"Keras has no layer {name!r}")
