"""The forms in which one layer's weights may be stored."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kimport.dialects.context import Context
from kimport.errors import InvalidFileError
from kimport.formats.model_file import StoredArray
from kimport.graph import Array, Shape
from kimport.layers.base import Layer, Path, join_path, walk
from kimport.layers.network import Network
from kimport.layers.weights import WeightSpec

Arrays = dict[str, Array]


class Slot(NamedTuple):
    """One stored array. A name such as "query/kernel" puts it in a sublayer."""

    name: str
    shape: Shape  # None for any size
    trainable: bool = True

    def fits(self, array: StoredArray) -> bool:
        return len(array.shape) == len(self.shape) and all(
            wanted in (None, size) for wanted, size in zip(self.shape, array.shape, strict=True)
        )


@dataclass(frozen=True)
class Storage:
    slots: Sequence[Slot]  # in the order in which Keras creates them
    convert: Callable[[Arrays], Arrays] = dict  # by slot name -> by weight name, in Keras 2's layouts

    def in_keras_order(self) -> list[Slot]:
        return sorted(self.slots, key=lambda slot: not slot.trainable)


def plain_storage(specs: Sequence[WeightSpec]) -> Storage:
    return Storage([Slot(spec.name, spec.keras_shape, spec.trainable) for spec in specs])


class Bound(NamedTuple):
    storage: Storage
    arrays: dict[str, StoredArray]  # by slot name


@dataclass(frozen=True)
class Holder:
    """A layer with stored arrays of its own, and the forms that they may have, the likeliest first."""

    path: Path
    layer: Layer
    storages: Sequence[Storage]

    def bind(self, pick: Callable[[Storage], Sequence[StoredArray]]) -> Bound:
        """The first form that fits the arrays which `pick` finds for its slots, in Keras's order."""
        for storage in self.storages:
            slots, arrays = storage.in_keras_order(), pick(storage)
            if len(slots) == len(arrays) and all(map(Slot.fits, slots, arrays)):
                return Bound(storage, {slot.name: array for slot, array in zip(slots, arrays, strict=True)})
        raise self.misfit(self.storages[0].in_keras_order(), pick(self.storages[0]))

    def misfit(self, slots: Sequence[Slot], arrays: Sequence[StoredArray]) -> InvalidFileError:
        layer = f"layer {join_path(self.path)!r} ({self.layer.kind})"
        advice = "Check that the weights belong to this architecture."
        for slot, array in zip(slots, arrays, strict=False):
            if not slot.fits(array):
                missing = f" It has {len(arrays)} arrays for {len(slots)} weights." * (
                    len(arrays) != len(slots)
                )
                return InvalidFileError(
                    f"{layer} needs its {slot.name} with shape {slot.shape}, but the file has "
                    f"{array.name!r} with shape {array.shape}.{missing} {advice}"
                )
        if len(arrays) < len(slots):
            slot = slots[len(arrays)]
            return InvalidFileError(
                f"{layer} needs its {slot.name} with shape {slot.shape}, but that is missing "
                f"from the file. {advice}"
            )
        return unused(arrays[len(slots) :], layer)


Holders = Mapping[Path, Holder]


def uncalled(layer: Layer, path: Path = ()) -> set[Path]:
    """The layers that no output needs, such as those of `add_loss`, and all inside them."""
    found: set[Path] = set()
    for where, model in walk(layer, path):
        if isinstance(model, Network):
            called = {call.layer for call in model.calls}
            for child in (child for child in model.layers if child.name not in called):
                found.update(inner for inner, _ in walk(child, (*where, child.name)))
    return found


def leave_out_own(context: Context, arrays: Sequence[StoredArray]) -> None:
    """No layer can read a variable of the model itself, such as a counter for training."""
    if arrays:
        names = ", ".join(repr(array.name) for array in arrays[:5])
        context.assume(f"the model's own variables ({names}) belong to no layer, and are left out")


def unused(arrays: Sequence[StoredArray], owner: str = "the model") -> InvalidFileError:
    listed = ", ".join(f"{array.name!r} {array.shape}" for array in arrays[:5])
    return InvalidFileError(
        f"the file has {len(arrays)} arrays that {owner} has no weight for: {listed}. "
        "Check that the weights belong to this architecture."
    )
