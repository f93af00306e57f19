"""What the caller of `load` or `inspect` says about how a file is read."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from kimport.dialects.era_detection import parse_version
from kimport.errors import InputError
from kimport.limits import DEFAULT_LIMITS, Limits

# What `assume=` may settle. None stands for any value.
ASSUMABLE: dict[str, tuple[str, ...] | None] = {
    "bilinear_grid": ("half_pixel", "asymmetric"),
    "hard_sigmoid": ("0.2", "1/6"),
    "data_format": ("channels_last", "channels_first"),
    "gates": ("sigmoid", "hard_sigmoid"),
    "rms_scaling": ("false", "true"),
    "deconvolution_size": ("least", "greatest"),
    "text_matrix": ("binary", "count", "freq", "tfidf"),
    "classifier_activation": ("softmax", "sigmoid", "linear"),
    "keras_version": None,
}
_NOT_FOR_READING = (
    "weights",
    "outputs",
    "layout",
    "dtype",
    "engine",
    "seed",
    "preprocess",
    "postprocess",
    "padding",
    "truncating",
)


@dataclass(frozen=True)
class ReadOptions:
    """The keywords of `load` and `inspect` that decide how a file is read."""

    keras_backend: str | None = None
    custom_objects: Mapping[str, Any] = field(default_factory=dict)
    assume: Mapping[str, str] = field(default_factory=dict)
    limits: Limits = DEFAULT_LIMITS
    input_shapes: Sequence[Sequence[int | None]] | None = None
    script: str | os.PathLike[str] | None = None
    builder: str | None = None
    arguments: Mapping[str, Any] = field(default_factory=dict)
    by_name: bool = False

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Self:
        """From any keywords of `load`. None stands for the default."""
        given = {name: value for name, value in keywords.items() if value is not None}
        return cls(**{name: value for name, value in given.items() if name not in _NOT_FOR_READING})

    def __post_init__(self) -> None:
        if not isinstance(self.script, str | os.PathLike | None) or not isinstance(self.builder, str | None):
            raise InputError("script must be the path of a file or a folder, and builder a name in it")
        if self.script is None and (self.builder or self.arguments):
            raise InputError("builder and arguments name things in a script. Give it with script= (--script)")
        for argument in ("custom_objects", "assume", "arguments"):
            given = getattr(self, argument)
            if not isinstance(given, Mapping) or not all(isinstance(key, str) for key in given):
                raise InputError(f"{argument} must be a dict with names for keys, not {given!r}")
        if not isinstance(self.limits, Limits):
            raise InputError(f"limits must be a kimport.Limits, not {self.limits!r}")
        for name, value in self.assume.items():
            if name not in ASSUMABLE:
                raise InputError(f"cannot assume {name!r}; the choices are {', '.join(ASSUMABLE)}")
            if name == "keras_version" and not (isinstance(value, str) and parse_version(value)):
                raise InputError(f"keras_version must be text such as '2.2.4' or '3.8', not {value!r}")
            if (allowed := ASSUMABLE[name]) and value not in allowed:
                raise InputError(f"{name} must be {' or '.join(map(repr, allowed))}, not {value!r}")
