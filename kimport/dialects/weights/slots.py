"""The slots that a layer's stored arrays must fill, and the errors where they do not."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from kimport.errors import InvalidFileError
from kimport.formats.model_file import StoredArray
from kimport.graph import Array, Shape, fits
from kimport.layers.base import Layer, Path, join_path
from kimport.layers.weights import WeightSpec

Arrays = dict[str, Array]
Named = dict[str, StoredArray]

MISFIT_ADVICE = "Check that the weights belong to this architecture."
# An array with one of these names is never taken for a weight of another name.
_KERAS_ROLES = re.compile(r"(\w+_)?kernel|bias|gamma|beta|moving_(mean|variance)|embeddings")
_SPELLINGS = {"depthwise_kernel": [["depthwise_kernel"], ["kernel"]]}  # the second is Keras 3's


class Slot(NamedTuple):
    """One stored array. A name such as "query/kernel" puts it in a sublayer."""

    name: str
    shape: Shape  # None for any size
    trainable: bool = True

    def fits(self, array: StoredArray) -> bool:
        return fits(array.shape, self.shape)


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
    arrays: Named  # by slot name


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
        advice = MISFIT_ADVICE
        if not (kind := type(self.layer)).__module__.startswith("kimport."):
            advice = f"Check the calls of graph.weight in your class {kind.__name__}."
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


def bind_by_role(holders: Holders, owned: Mapping[Path, Named]) -> dict[Path, Bound]:
    return {path: holder.bind(partial(_pick, owned.get(path, {}))) for path, holder in holders.items()}


def _pick(arrays: Named, storage: Storage) -> list[StoredArray]:
    """By name. Weights of custom layers, whose names may be anything, take what is left in order."""
    slots, left = storage.in_keras_order(), dict(arrays)
    matched = []
    for slot in slots:
        endings = _SPELLINGS.get(slot.name, [_words(slot.name)])
        name = next((name for end in endings for name in left if _words(name)[-len(end) :] == end), None)
        matched.append(None if name is None else left.pop(name))
    picked: list[StoredArray] = []
    for slot, array in zip(slots, matched, strict=True):
        if array is None:
            free = (name for name in left if not (_is_keras_role(name) and _is_keras_role(slot.name)))
            if (name := next(free, None)) is None:
                return picked
            array = left.pop(name)
        picked.append(array)
    return picked + list(left.values())


def _words(name: str) -> list[str]:
    """Alike for `_output_dense/kernel`, `attention_output/kernel:0` and `output/kernel`."""
    parts = name.removesuffix(":0").split("/")
    return [part.lstrip("_").removesuffix("_dense").removeprefix("attention_") for part in parts]


def _is_keras_role(name: str) -> bool:
    return _KERAS_ROLES.fullmatch(_words(name)[-1]) is not None


def plain_name(name: str) -> str:
    """`dense/kernel_1:0` becomes `kernel`."""
    return re.sub(r"(_\d+)?(:0)?$", "", name[-200:].rpartition("/")[2], count=1)


def unused(arrays: Sequence[StoredArray], owner: str = "the model") -> InvalidFileError:
    listed = ", ".join(f"{array.name!r} {array.shape}" for array in arrays[:5])
    return InvalidFileError(
        f"the file has {len(arrays)} arrays that {owner} has no weight for: {listed}. {MISFIT_ADVICE}"
    )
