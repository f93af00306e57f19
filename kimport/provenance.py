"""Where a model came from, and how it is to be run."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple

from msgspec import Struct
from numpy.typing import NDArray

from kimport.errors import InputError
from kimport.limits import DEFAULT_LIMITS, Limits
from kimport.writing.overwriting import FileIdentity

File = str | os.PathLike[str] | IO[bytes]

LAYOUTS = ("keras", "channels_first")
DTYPES = ("bfloat16", "float16", "float32", "float64")
ENGINES = ("jax", "onnxruntime")


class Assumption(NamedTuple):
    text: str
    changes_numbers: bool = False  # then it is also a warning


class Source(Struct, frozen=True):
    """The Keras file that a model was read from."""

    format: str = ""
    keras_version: str | None = None
    keras_backend: str | None = None
    sha256: str = ""
    training_config: dict[str, Any] | None = None
    assumptions: tuple[Assumption, ...] = ()


class Reference(NamedTuple):
    """Inputs, and what Keras predicted for them."""

    inputs: Sequence[NDArray[Any]]
    outputs: Sequence[NDArray[Any]]


@dataclass(frozen=True)
class Settings:
    layout: str = "keras"
    dtype: str = "float32"
    engine: str = "jax"
    seed: int | None = None
    limits: Limits = DEFAULT_LIMITS
    # The files that no output of this model, or of one made from it, may replace.
    loaded_from: frozenset[FileIdentity] = field(default=frozenset(), compare=False, repr=False)

    def __post_init__(self) -> None:
        for name, allowed in (("layout", LAYOUTS), ("dtype", DTYPES), ("engine", ENGINES)):
            if getattr(self, name) not in allowed:
                raise InputError(f"{name} must be one of {', '.join(allowed)}, not {getattr(self, name)!r}")
