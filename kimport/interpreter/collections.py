"""Reading, assigning and deleting the items of Python's collections."""

import math
from dataclasses import dataclass

import numpy as np

from kimport.layers.functions import conversion as to
from kimport.layers.functions import indexing
from kimport.layers.functions.context import Context, Fields, StaticShape, Untranslatable
from kimport.layers.functions.indexing import numpy_key, python_slice


@dataclass(frozen=True)
class Members:
    """A set. Only `in` can ask it, since its order depends on the Python."""

    items: list[object]


def get_item(context: Context, container: object, key: object) -> object:
    match container:
        case Fields(values):
            return get_item(context, tuple(values.values()), key)
        case dict():
            if key_in(container, key) not in container:
                raise Untranslatable(f"a dict has no key {key!r:.40}")
            return container[key_in(container, key)]
        case list() | tuple() | str() | range() if isinstance(key, slice):
            part = container[python_slice(context, key)]
            context.spend(len(part) // 16)
            return StaticShape(part) if isinstance(container, StaticShape) else part
        case list() | tuple() | str() | range():
            return container[to.integer(context, key)]
    return indexing.get_item(context, container, key)


def set_item(context: Context, container: object, key: object, value: object) -> None:
    if isinstance(container, dict):
        container[dict_key(key)] = value
    elif isinstance(container, list) and isinstance(key, slice):
        context.spend(len(container) // 16)
        container[python_slice(context, key)] = to.items(context, value)
    elif isinstance(container, list):
        container[to.integer(context, key)] = value
    elif isinstance(container, np.ndarray):
        parts = key if isinstance(key, tuple) else (key,)
        index = tuple((numpy_key(context, part) or [to.constant(context, part)])[0] for part in parts)
        context.spend(container.size * math.prod(x.size for x in index if isinstance(x, np.ndarray)) // 256)
        container[index] = to.constant(context, value)
    else:
        raise to.refuse(container, "a list, dict or NumPy array to assign to")


def delete_item(context: Context, container: object, key: object) -> None:
    if isinstance(container, dict):
        del container[key_in(container, key)]
    elif isinstance(container, list):
        context.spend(len(container) // 16)
        del container[python_slice(context, key) if isinstance(key, slice) else to.integer(context, key)]
    else:
        raise to.refuse(container, "a list or dict to delete from")


def key_in(entries: dict[object, object], key: object) -> object:
    """JSON turns the numbers among a stored dict's keys into text."""
    return key if dict_key(key) in entries or not isinstance(key, int | float) else str(key)


def dict_key(key: object) -> object:
    if not (key is None or isinstance(key, int | float | str)):
        raise to.refuse(key, "text or a number as a dict's key")
    return key
