"""The attributes of a pickled object. Each one is used, known not to change a result, or refused."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from kimport.errors import UnsupportedError
from kimport.formats.pickles.machine import Instance
from kimport.formats.pickles.values import Pickle, as_text, describe, name_of
from kimport.graph import Array

_REQUIRED: Any = object()


class Fields:
    def __init__(self, pickle: Pickle, instance: Instance) -> None:
        self.pickle = pickle
        self.kind = name_of(instance)
        self._description = describe(instance)
        self._attributes = pickle.attributes(instance)
        self._used: set[str] = set()

    def __contains__(self, name: str) -> bool:
        return name in self._attributes

    def get(self, name: str, default: Any = _REQUIRED) -> Any:
        """The plain value. Without a default, it is one that fitting sets."""
        if name not in self._attributes:
            if default is _REQUIRED:
                raise self.refusal(f"that has no {name}, so it was saved before it was fitted")
            return default
        self._used.add(name)
        return self.pickle.plain(self._attributes[name])

    def choice(self, name: str, known: Sequence[str], default: Any = _REQUIRED) -> Any:
        if (value := self.get(name, default)) not in known:
            raise self.refusal(f"with {name}={value!r:.40}")
        return value

    def listed(self, name: str) -> list[Any]:
        return as_list(self.get(name))

    def numbers(self, name: str, rank: int = 1) -> Array:
        value = self.get(name)
        array = np.atleast_1d(np.asarray(value, float))
        if value is None or array.ndim != rank or not array.size:
            raise ValueError(f"the {name} of its {self.kind} is no array of numbers of rank {rank}")
        return array

    def is_older_than(self, *release: int) -> bool:
        """scikit-learn records its version from 0.18 on."""
        version = re.findall(r"\d{1,4}", self.get("_sklearn_version", "0"))
        return tuple(map(int, version[:2])) < release

    def finish(self, harmless: Iterable[str]) -> None:
        if unknown := sorted(map(str, self._attributes.keys() - self._used - set(harmless))):
            raise self.refusal(f"with {', '.join(unknown)[:200]}, which kimport does not know the effect of")

    def refusal(self, detail: str) -> UnsupportedError:
        return UnsupportedError(f"{self.pickle.name} holds {self._description} {detail}.")


def as_list(values: Any) -> list[Any]:
    """The items of a plain list, tuple or array."""
    if not isinstance(values, list | tuple | np.ndarray):
        raise TypeError
    return [as_text(item) for item in (values.tolist() if isinstance(values, np.ndarray) else values)]
