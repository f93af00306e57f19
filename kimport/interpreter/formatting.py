"""Text that code builds: mostly names and messages, but also equations, modes and keys."""

import re

from kimport.layers.functions.context import Context, Untranslatable, describe

_PERCENT_FIELD = re.compile(r"%[-+ #0-9.]*[a-zA-Z%]")


def as_text(value: object) -> str:
    """Only strings and plain numbers are spelled out."""
    return value[:200] if isinstance(value, str) else describe(value)


def _checked(specification: str) -> str:
    if re.search(r"\d{4}", specification):
        raise Untranslatable("it formats a value too widely")
    return specification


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
