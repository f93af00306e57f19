"""Lay out lines of generated code much as `ruff format` does."""

import re

WIDTH = 88
INDENT = "    "


def wrap(line: str) -> list[str]:
    """Break a long line at its last pair of brackets. Its strings, being our own, hold no brackets."""
    line = _respace(line)
    if len(bare := _without_tuple_brackets(line)) <= WIDTH:
        return [bare]
    if line.lstrip().startswith("#"):
        return [line]
    margin = line[: len(line) - len(line.lstrip())]
    pairs = [(start, stop, commas) for start, stop, commas in _brackets(line) if stop > start + 1]
    if not pairs:
        return [line]
    start, stop, commas = next(
        (pair for pair in pairs if pair[0] < WIDTH and len(margin + line[pair[1] :]) <= 20), pairs[-1]
    )
    inner = [line[start + 1 : stop]]
    is_collection = line[start - 1] == " "
    if commas and (is_collection or len(margin + INDENT + inner[0]) > WIDTH):
        items = (line[a + 1 : b].strip() for a, b in zip([start, *commas], [*commas, stop], strict=True))
        inner = [f"{item}," for item in items if item]
    return [
        line[: start + 1],
        *(part for item in inner for part in wrap(margin + INDENT + item)),
        margin + line[stop:],
    ]


def _respace(line: str) -> str:
    """Where `ast.unparse` and ruff differ."""
    line = re.sub(r"(?<=\de)\+(?=\d)", "", line.replace("'", '"'))
    return re.sub(r"\b(\w+) \*\* (-?[\w.]+)\b(?![(\[.])", r"\1**\2", line)


def _without_tuple_brackets(line: str) -> str:
    for start, stop, commas in _brackets(line)[-1:]:
        if (
            commas
            and line[start] == "("
            and stop == len(line) - 1
            and line[:start].endswith(("return ", " = "))
        ):
            return line[:start] + line[start + 1 : stop]
    return line


def _brackets(line: str) -> list[tuple[int, int, list[int]]]:
    """Where each outermost pair of brackets opens and closes, and the commas directly in it."""
    pairs, depth, start = [], 0, 0
    commas: list[int] = []
    for match in re.finditer(r'"[^"]*"|[][(),]', line):
        if match[0] in "([":
            depth += 1
            if depth == 1:
                start, commas = match.start(), []
        elif match[0] in ")]":
            depth -= 1
            if depth == 0:
                pairs.append((start, match.start(), commas))
        elif match[0] == "," and depth == 1:
            commas.append(match.start())
    return pairs
