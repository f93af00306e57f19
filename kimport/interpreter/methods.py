"""The methods of lists, dicts and strings."""

import functools
import string
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from kimport.interpreter.collections import delete_item, dict_key, get_item, set_item
from kimport.interpreter.formatting import as_text, formatted
from kimport.interpreter.operators import binary, equal
from kimport.layers.functions import conversion as to
from kimport.layers.functions.context import Callee, Context, StaticShape
from kimport.layers.functions.names import Partial
from kimport.layers.functions.table import Table, expand

METHODS = Table()
offer = METHODS.offer

_KINDS = {StaticShape: "Shape", list: "list", tuple: "list", dict: "dict", str: "str"}


def method(owner: object, name: str) -> Partial | None:
    """A method, bound to its owner."""
    names = (f"{word}.{name}" for kind, word in _KINDS.items() if isinstance(owner, kind))
    return next((Partial(METHODS[name], [owner], {}) for name in names if name in METHODS), None)


@offer("Shape.as_list list.copy")
def as_list(context: Context, items: list[object]) -> list[object]:
    return items


@offer("Shape.num_elements")
def element_count(context: Context, sizes: list[object]) -> object:
    return functools.reduce(functools.partial(binary, context, "*"), [1, *sizes])


def _mutable(value: object) -> list[object]:
    if not isinstance(value, list):
        raise to.refuse(value, "a list")
    return value


@offer("list.append")
def append(context: Context, items: object, item: object) -> None:
    _mutable(items).append(item)


@offer("list.extend")
def extend(context: Context, items: object, more: list[object]) -> None:
    _mutable(items).extend(more)


@offer("list.insert")
def insert(context: Context, items: object, index: int, item: object) -> None:
    _mutable(items).insert(index, item)


@offer("list.pop")
def pop(context: Context, items: object, index: int = -1) -> object:
    return _mutable(items).pop(index)


@offer("list.reverse")
def reverse(context: Context, items: object) -> None:
    _mutable(items)[:] = to.items(context, items)[::-1]


@offer("list.index")
def index_of(context: Context, items: list[object], item: object) -> int:
    return [equal(context, item, candidate) for candidate in items].index(True)


@offer("list.remove")
def remove(context: Context, items: object, item: object) -> None:
    del _mutable(items)[index_of(context, to.items(context, items), item)]


@offer("list.count")
def count(context: Context, items: list[object], item: object) -> int:
    return sum(equal(context, item, candidate) for candidate in items)


@dataclass(frozen=True)
class WithKeywords(Callee):
    """A function that takes any keywords, which the table's signatures cannot say."""

    function: Callable[..., object]

    def call(self, context: Context, arguments: Sequence[object], keywords: Mapping[str, object]) -> object:
        context.spend(1 + len(keywords))
        return self.function(context, *arguments, **keywords)


def make_dict(context: Context, pairs: object = (), /, **named: object) -> dict[object, object]:
    rows = to.items(context, list(pairs.items()) if isinstance(pairs, dict) else pairs)
    entries = {dict_key(key): value for key, value in (to.items(context, row) for row in rows)}
    return entries | dict[object, object](named.items())


def update(context: Context, entries: dict[object, object], pairs: object = (), /, **named: object) -> None:
    entries.update(make_dict(context, pairs, **named))


METHODS.enter("dict.copy", WithKeywords(make_dict))
METHODS.enter("dict.update", WithKeywords(update))


@offer("dict.setdefault")
def with_default(context: Context, entries: object, key: object, default: object = None) -> object:
    value = look_up(context, entries, key, default)
    set_item(context, entries, key, value)
    return value


@offer("dict.get")
def look_up(context: Context, entries: object, key: object, default: object = None) -> object:
    return get_item(context, entries, key) if binary(context, "in", key, entries) else default


@offer("dict.pop")
def take_out(context: Context, entries: object, key: object, *default: object) -> object:
    if default and not binary(context, "in", key, entries):
        return default[0]
    value = get_item(context, entries, key)
    delete_item(context, entries, key)
    return value


@offer("dict.keys", "entries", part=0)
@offer("dict.values", "entries", part=1)
@offer("dict.{items,iteritems}", "entries", part=slice(None))
def contents(context: Context, entries: object, *, part: int | slice) -> list[object]:
    return [(key, get_item(context, entries, key))[part] for key in to.items(context, entries)]


def with_braces(context: Context, template: str, /, *values: object, **named: object) -> str:
    context.spend(len(template))
    parts, remaining = [], iter(values)
    for literal, field, specification, _ in string.Formatter().parse(template):
        parts.append(literal)
        if field is not None:
            value = (
                values[int(field)] if field.isdecimal() else named[field] if field else next(remaining, "")
            )
            parts.append(formatted(context, value, specification or ""))
    return "".join(parts)


METHODS.enter("str.format", WithKeywords(with_braces))


@offer("str.join")
def joined(context: Context, separator: str, parts: list[object]) -> str:
    context.spend(len(parts) * 16)
    return as_text(separator).join(map(as_text, parts))


def plain_method(context: Context, text: str, *arguments: object, method: str) -> object:
    short = as_text(text)
    context.spend(len(short))
    return getattr(short, method)(*(as_text(to.text(context, value)) for value in arguments))


for name in expand("lower upper title capitalize {,l,r}strip split {starts,ends}with replace find isdigit"):
    offer(f"str.{name}", method=name)(plain_method)
