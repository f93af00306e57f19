"""What can be asked of a file's arrays, however it arranges them."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from kimport.dialects.context import Context, SavedLayer
from kimport.dialects.weights.optimization_wrappers import Roles, Wrapper
from kimport.dialects.weights.slots import Bound, Holders, Named, Slot, Storage, unused
from kimport.errors import UnsupportedError
from kimport.formats.model_file import StoredArray
from kimport.layers.base import Layer, Path, walk
from kimport.layers.network import Network

Stored = TypeVar("Stored")
Group = TypeVar("Group")
Layers = Mapping[Path, Layer]


class Taken(NamedTuple):
    """The wrappers that have claimed arrays, and those arrays."""

    paths: list[Path]
    arrays: set[StoredArray]


@dataclass(frozen=True)
class WeightLayout(ABC, Generic[Stored]):
    """Finds the arrays of a network's layers. A layout that cannot hold something keeps the default."""

    context: Context
    network: Network
    stored: Stored

    # Whether the summary of an adapted Discretization stands among the weights.
    lists_summaries: ClassVar[bool] = True

    @abstractmethod
    def bind(self, holders: Holders, taken: Taken) -> dict[Path, Bound]:
        """The arrays of layers that declare their weights. Any other array is refused, unless `taken`."""

    @abstractmethod
    def own_arrays(self, layers: Collection[Path]) -> dict[Path, Named]:
        """Before any weight is declared: the arrays of these layers by name, in the file's order."""

    @abstractmethod
    def wrapper_roles(self, holders: Holders, wrappers: Sequence[Wrapper]) -> dict[Path, Roles]:
        """The arrays that these wrappers made or took over."""

    def special_forms(self, source: SavedLayer, layer: Layer, slots: Sequence[Slot]) -> list[Storage]:
        """Where this layout stores a layer in a way of its own."""
        return []

    def vocabularies(self, lookups: Layers) -> dict[Path, Any]:
        return {}

    def first_arrays(self, names: Mapping[Path, str]) -> dict[Path, StoredArray]:
        """Each layer's first array, given the name that Keras has for it."""
        return {}

    def states(self, layers: Layers) -> dict[Path, list[StoredArray]]:
        """What stateful layers held when they were saved."""
        return {}

    def leave_out(self, arrays: Sequence[StoredArray]) -> None:
        """No layer can read a variable of the model itself, such as a counter for training."""
        if arrays:
            names = ", ".join(repr(array.name) for array in arrays[:5])
            self.context.assume(f"the model's own variables ({names}) belong to no layer, and are left out")


def check_all_used(arrays: Iterable[StoredArray], bound: Mapping[Path, Bound], taken: Taken) -> None:
    used = {array for found in bound.values() for array in found.arrays.values()}
    if left := [array for array in arrays if array not in used and array not in taken.arrays]:
        raise unused(left)


def uncalled(layer: Layer, path: Path = ()) -> set[Path]:
    """The layers that no output needs, such as those of `add_loss`, and all inside them."""
    found: set[Path] = set()
    for where, model in walk(layer, path):
        if isinstance(model, Network):
            called = {call.layer for call in model.calls}
            for child in (child for child in model.layers if child.name not in called):
                found.update(inner for inner, _ in walk(child, (*where, child.name)))
    return found


def around_uncalled(network: Network) -> set[Path]:
    """Those layers, and the ones that hold them. They may have arrays that no weight was declared for."""
    return {path[:length] for path in uncalled(network) for length in range(1, len(path) + 1)}


def without_idle(groups: Sequence[Group], is_idle: Sequence[bool]) -> list[Group]:
    """Groups of arrays follow the order of the layers. An idle layer may have one or not; others have one."""
    needed = is_idle.count(False)
    if len(groups) <= needed or needed == len(is_idle):
        return list(groups)
    if len(groups) == len(is_idle):
        return [group for group, idle in zip(groups, is_idle, strict=True) if not idle]
    if any(is_idle[:needed]):
        raise cannot_tell_idle()
    return list(groups[:needed])


def cannot_tell_idle() -> UnsupportedError:
    return UnsupportedError(
        "cannot tell which arrays of the file belong to the layers that no output needs, so the whole model "
        "must load. Without outputs= (--outputs), the error says what it lacks"
    )


def units(layer: Layer, path: Path) -> Iterator[tuple[Path, Layer]]:
    """The outermost layers that hold no model. Keras puts their names in those of the arrays."""
    if any(isinstance(inner, Network) for _, inner in walk(layer)):
        for _, child in layer.sublayers():
            yield from units(child, (*path, child.name))
    else:
        yield path, layer


def own_name(path: Path) -> str:
    """A wrapped layer goes by its wrapper's."""
    return next((name for name in reversed(path) if name), "")


def direction(array_name: str) -> str | None:
    """The half of a Bidirectional layer that an array belongs to."""
    directions = re.findall(r"(?:^|/)(forward|backward)_", array_name)
    return directions[-1] if directions else None
