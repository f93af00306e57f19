"""What a layer is: one typed record that declares its weights while it lowers itself."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta, Struct, StructMeta
from msgspec.structs import replace

from kimport.errors import UnsupportedError

Positive = Annotated[int, Meta(ge=1)]
Count = Annotated[int, Meta(ge=0)]
DataFormat = Literal["channels_last", "channels_first"]
Path = tuple[str, ...]  # layer names from the model down, the empty ones too


class Record(Struct, frozen=True):
    """Plain data that the stored format can hold, under the name of its class."""


class Penalty(Record, frozen=True):
    """A regularizer. `unknown` names one that is neither L1 nor L2."""

    l1: float = 0.0
    l2: float = 0.0
    unknown: str = ""


class _TakesKerasArguments(StructMeta):
    """A call of a built-in record that does not fit its fields is one of Keras's class of that name."""

    def __call__(cls, /, *arguments: Any, **keywords: Any) -> Any:
        try:
            return super().__call__(*arguments, **keywords)
        except TypeError:
            from kimport.layers.constructors import keras_class

            if not (cls.__module__.startswith("kimport.") and (make := keras_class(cls.__name__))):
                raise
        return make(*arguments, **keywords)


class Layer(Record, frozen=True, kw_only=True, metaclass=_TakesKerasArguments):
    """Fields are plain data or other layers. The stored format holds them, under the class's name.

    Name a field as Keras 2 names its config key, and the dialects fill it in.
    """

    name: str = ""  # empty for a layer that shares its wrapper's path
    keras_class: str = ""
    trainable: bool = True
    drops_mask: bool = False  # set where an era loses the mask that `masks` would pass on
    integer_dtype: str = ""  # where set, floats among the inputs are cast to it first
    penalties: dict[str, Penalty] = {}  # by what they weigh: "kernel", "bias", "activity" ...
    constraints: dict[str, Any] = {}  # likewise, as the file has them; only the .keras export reads them

    # Each Keras class that this record reads, with the fields that the class's name implies.
    keras_classes: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    # Config keys with another name as a field, or with None if they cannot change a prediction.
    keras_keys: ClassVar[Mapping[str, str | None]] = {}
    # Outputs get no mask, the first input's mask, or the masks that `lower` gives them.
    masks: ClassVar[Literal["drop", "keep", "own"]] = "drop"
    # Whether numeric inputs arrive in the model's float type.
    casts_inputs: ClassVar[bool] = True
    # Whether `mask=` and `training=` in a call are ordinary arguments of `lower`.
    takes_raw_call: ClassVar[bool] = False
    # Whether it can take what `Lowering.spectra` holds.
    takes_spectra: ClassVar[bool] = False
    is_model: ClassVar[bool] = False

    def lower(self, graph: Any, *args: Any, **kwargs: Any) -> Any:
        """Add the layer's operations to `graph`, a Lowering. Returns a tensor, a list or a dict.

        The other arguments are the call's.
        Declare weights in the order in which Keras creates them. Masks are on the tensors.
        """
        raise UnsupportedError(self.problem() or "it cannot be called as a layer")

    def problem(self) -> str | None:
        """Why this layer cannot run on any input. Asked where the layers before it failed to lower."""
        return None

    def source_text(self) -> str | None:
        """Code that the layer stands for, as text for people."""
        return None

    @property
    def kind(self) -> str:
        return self.keras_class or type(self).__name__

    def sublayers(self) -> Iterator[tuple[str, Layer]]:
        """The layers held directly, each with its field, which is named as Keras's attribute is."""
        for field in self.__struct_fields__:
            value = getattr(self, field)
            if isinstance(value, Layer):
                yield field, value
            elif _holds_layers(value):
                yield from ((field, item) for item in value)


class Unsupported(Layer, frozen=True):
    """Stands for a layer that cannot run, so that the rest of the model can still be read."""

    reason: str

    def problem(self) -> str:
        return self.reason


def _holds_layers(value: object) -> bool:
    return isinstance(value, tuple) and bool(value) and isinstance(value[0], Layer)


def walk(layer: Layer, path: Path = ()) -> Iterator[tuple[Path, Layer]]:
    """The layer and all that it holds, parents first. The layer's own name is not in the paths."""
    yield path, layer
    for _, child in layer.sublayers():
        yield from walk(child, (*path, child.name))


def transform(
    layer: Layer, change: Callable[[Path, Layer], Layer], path: Path = (), skipped: Container[str] = ()
) -> Layer:
    """A copy with `change` applied to each layer, children first, but to none in the `skipped` fields."""
    changed: dict[str, Any] = {}
    for field in layer.__struct_fields__:
        value: Any = None if field in skipped else getattr(layer, field)
        if isinstance(value, Layer):
            changed[field] = transform(value, change, (*path, value.name), skipped)
        elif _holds_layers(value):
            changed[field] = tuple(transform(item, change, (*path, item.name), skipped) for item in value)
    return change(path, replace(layer, **changed) if changed else layer)


def join_path(path: Path) -> str:
    """The path as users write it, and as `params` has it."""
    return "/".join(name for name in path if name)


def snake_case(class_name: str) -> str:
    """As Keras spells a class in its own names and in the paths of weights: PReLU is `p_re_lu`."""
    return re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", class_name).lower()


def numbered(stem: str, taken: Container[str]) -> str:
    """The first of `stem`, `stem_1`, `stem_2` and so on that is free."""
    name, number = stem, 0
    while name in taken:
        number += 1
        name = f"{stem}_{number}"
    return name
