"""Text that code builds: mostly names and messages, but also equations, modes and keys."""

import re
import string

from kimport.layers.functions import conversion as to
from kimport.layers.functions.context import Context, Untranslatable, describe
from kimport.layers.functions.table import define, offer

_PERCENT_FIELD = re.compile(r"%[-+ #0-9.]*[a-zA-Z%]")


def as_text(value: object) -> str:
    """Only strings and plain numbers are spelled out."""
    return value[:200] if isinstance(value, str) else describe(value)


def _checked(specification: str) -> str:
    if re.search(r"\d{4}", specification):
        raise Untranslatable("it formats a value too widely")
    return specification


@offer("python.str", "object")
@offer("python.format", "value, format_spec")
def formatted(context: Context, value: object, specification: str = "") -> str:
    if isinstance(value, int | float | str):
        context.spend(len(specification) * 16)
        return as_text(format(value, _checked(specification)))
    return as_text(value)


def with_percent(context: Context, template: str, given: object) -> str:
    """`template % given`."""
    values = iter(given if isinstance(given, tuple) else [given])

    def fill(field: re.Match[str]) -> str:
        if field[0] == "%%":
            return "%"
        value = next(values, "")
        return as_text(_checked(field[0]) % value if isinstance(value, int | float | str) else value)

    context.spend(len(template))
    return _PERCENT_FIELD.sub(fill, template)


@offer("str.format")
def with_braces(context: Context, template: str, *values: object) -> str:
    context.spend(len(template))
    parts, remaining = [], iter(values)
    for literal, field, specification, _ in string.Formatter().parse(template):
        parts.append(literal)
        if field is not None:
            value = values[int(field)] if field else next(remaining, "")
            parts.append(formatted(context, value, specification or ""))
    return "".join(parts)


@offer("str.join")
def joined(context: Context, separator: str, parts: list[object]) -> str:
    context.spend(len(parts) * 16)
    return as_text(separator).join(map(as_text, parts))


def plain_method(context: Context, text: str, *arguments: object, method: str) -> object:
    short = as_text(text)
    context.spend(len(short))
    return getattr(short, method)(*(as_text(to.text(context, value)) for value in arguments))


for method in ["lower", "upper", "strip", "split", "startswith", "endswith"]:
    define(f"str.{method}", plain_method, method=method)
