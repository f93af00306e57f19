"""The functions and classes in helpers.py.in, which an export includes only if it uses them."""

import ast
import re
from functools import cache
from importlib.resources import files


@cache
def helper_sources() -> dict[str, str]:
    """The source of each helper by its name, each after those that it uses."""
    text = files(__package__).joinpath("helpers.py.in").read_text(encoding="utf-8")
    return {re.split(r"\W", source)[1]: source.strip() for source in text.split("\n\n\n")}


def names_in(code: str) -> set[str]:
    return {node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)}


def helpers_for(code: str) -> list[str]:
    used, needed = names_in(code), []
    for name, source in reversed(helper_sources().items()):
        if name in used:
            needed.append(source)
            used |= names_in(source)
    return needed[::-1]
