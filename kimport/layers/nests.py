"""Lists, tuples and dicts of values, as layers take and return them. Dicts go by sorted key."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

Leaf = TypeVar("Leaf")


def leaves(nest: Any, kind: type[Leaf]) -> list[Leaf]:
    """The values of one type in a nest."""
    if isinstance(nest, kind):
        return [nest]
    if isinstance(nest, dict):
        nest = [nest[key] for key in sorted(nest)]
    elif isinstance(nest, slice):
        nest = [nest.start, nest.stop, nest.step]
    return [leaf for item in nest for leaf in leaves(item, kind)] if isinstance(nest, list | tuple) else []


def listed(nest: Any) -> list[Any]:
    """All that a nest holds, in the order of `leaves`."""
    if isinstance(nest, dict):
        nest = [nest[key] for key in sorted(nest)]
    return [leaf for item in nest for leaf in listed(item)] if isinstance(nest, list | tuple) else [nest]


def map_leaves(nest: Any, kind: type[Leaf], change: Callable[[Leaf], Any]) -> Any:
    """A copy with `change` applied to the values of one type, in the order of `leaves`."""
    if isinstance(nest, kind):
        return change(nest)
    if isinstance(nest, dict):
        changed = {key: map_leaves(nest[key], kind, change) for key in sorted(nest)}
        return {key: changed[key] for key in nest}
    if isinstance(nest, slice):
        return slice(*map_leaves([nest.start, nest.stop, nest.step], kind, change))
    if isinstance(nest, list | tuple):
        items = [map_leaves(item, kind, change) for item in nest]
        return items if isinstance(nest, list) else tuple(items)
    return nest


def refill(nest: Any, kind: type[Leaf], values: Iterable[Any]) -> Any:
    """A copy with `values` in the places of `leaves`."""
    remaining = iter(values)
    return map_leaves(nest, kind, lambda _: next(remaining))
