"""The shapes of a script's data. Its values are unknown, but `x.reshape(-1, 48, 48, 1)` tells its sizes."""

from collections.abc import Sequence

from kimport.interpreter.actions import Action
from kimport.interpreter.unknowns import Journal, Unknown

_DATASETS = {"mnist": (28, 28), "fashion_mnist": (28, 28), "cifar10": (32, 32, 3), "cifar100": (32, 32, 3)}
_KEEPING = ("astype", "copy", "array", "asarray", "float32", "float64", "convert_to_tensor", "cast")
_ARITHMETIC = ("+", "-", "*", "/", "classic/")


def shape_of(value: object) -> tuple[object, ...] | None:
    shape = value.members.get("shape") if isinstance(value, Unknown) else getattr(value, "shape", None)
    return shape if isinstance(shape, tuple) else None


def with_shape(journal: Journal, array: Unknown, sizes: Sequence[object] | None) -> Unknown:
    """None and -1 stand for sizes that are not known."""
    if sizes is not None:
        array.members["shape"] = tuple(
            size
            if isinstance(size, Unknown) or (isinstance(size, int) and size >= 0)
            else journal.derived(array, (), axis)
            for axis, size in enumerate(sizes)
        )
    return array


def note_shape(journal: Journal, result: Unknown, action: Action) -> None:
    """Give an unknown result its shape, where the function's name tells it. A method's owner comes first."""
    *modules, name = action.name.split(".")
    arguments, keywords = action.arguments, action.keywords
    first, *others = [*arguments] or [None]
    shape = shape_of(first)
    match name, others:
        case "reshape", [list(sizes) | tuple(sizes)]:
            with_shape(journal, result, sizes)
        case "reshape", [_, _, *_]:
            with_shape(journal, result, others)
        case "zeros" | "ones" | "empty", _ if isinstance(first, list | tuple):
            with_shape(journal, result, first)
        case "expand_dims", _ if shape and isinstance(
            axis := keywords.get("axis", next(iter(others), None)), int
        ):
            place = axis % (len(shape) + 1)
            with_shape(journal, result, [*shape[:place], 1, *shape[place:]])
        case "[]", [slice()] if shape:
            with_shape(journal, result, [None, *shape[1:]])
        case "pad_sequences", _ if (length := keywords.get("maxlen", next(iter(others), None))) is not None:
            with_shape(journal, result, [None, length])
        case "train_test_split", _:
            for index, array in enumerate(array for array in arguments for _ in range(2)):
                if shape := shape_of(array):
                    result.members[index] = with_shape(journal, journal.derived(result), [None, *shape[1:]])
        case "load_data", _ if modules and modules[-1] in _DATASETS:
            for index in range(2):
                images = with_shape(journal, journal.derived(result), [None, *_DATASETS[modules[-1]]])
                result.members[index] = images, journal.derived(result)
        case _ if name in _KEEPING and not keywords.keys() - {"dtype"}:
            with_shape(journal, result, shape)
        case _, [int() | float()] if name.removesuffix("=") in _ARITHMETIC:
            with_shape(journal, result, shape)
