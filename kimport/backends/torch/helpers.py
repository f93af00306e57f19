"""The functions and classes in helpers.py.in, which an export includes only if it uses them."""

import re
from functools import cache
from importlib.resources import files


@cache
def helper_sources() -> dict[str, str]:
    """The source of each helper by its name, each after those that it uses."""
    text = files(__package__).joinpath("helpers.py.in").read_text(encoding="utf-8")
    return {re.split(r"\W", source)[1]: source.strip() for source in text.split("\n\n\n")}


def helpers_for(code: str) -> list[str]:
    needed: list[str] = []
    for name, source in reversed(helper_sources().items()):
        if any(re.search(rf"(?<![\w.]){name}\b", user) for user in (code, *needed)):
            needed.insert(0, source)
    return needed
