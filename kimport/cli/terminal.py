"""Results to standard output; notes, warnings and progress to standard error."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import click

from kimport.errors import printable

_COLOURS = {"match": "green", "ok": "green", "MISMATCH": "red", "FAILED": "red"}


def _tell(label: str, colour: str | None, text: str) -> None:
    lines = "\n".join(map(printable, text.split("\n")))
    # By way of sys.stderr as it is now, so that the line goes above a progress bar.
    click.echo(f"{click.style(f'{label}:', fg=colour, bold=bool(colour))} {lines}", sys.stderr)


def note(*texts: str) -> None:
    for text in texts:
        _tell("note", None, text)


def warn(text: str) -> None:
    _tell("warning", "yellow", text)


def error(text: str) -> None:
    _tell("error", "red", text)


def say(text: str = "") -> None:
    """Print a result, with a verdict at its start in colour."""
    verdict = next((word for word in _COLOURS if text.startswith((f"{word}:", f"{word} "))), "")
    coloured = click.style(verdict, fg=_COLOURS[verdict], bold=True) if verdict else ""
    click.echo(coloured + text.removeprefix(verdict))


def to_json(value: object, indent: int | None = None) -> str:
    """Strict JSON in ASCII: NaN and infinity become null, and no control character stays raw."""
    plain = json.loads(json.dumps(value, default=str), parse_constant=lambda _: None)
    return json.dumps(plain, indent=indent)


def print_json(value: object) -> None:
    click.echo(to_json(value, indent=2))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Columns are aligned, and never wrapped or cut, so that each row stays one line for grep."""
    cells = [[printable(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    head, *body = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    click.secho(head, bold=True)
    for line in body:
        say(line)


@contextmanager
def progress(total: int, unit: str) -> Iterator[Callable[[int], None]]:
    """Show a bar, if standard error is a terminal. Yields the function that advances it."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn, TimeRemainingColumn

    columns = BarColumn(), MofNCompleteColumn(), unit, TimeElapsedColumn(), "left:", TimeRemainingColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(unit, total=total)
        yield lambda done: bar.advance(task, done)
