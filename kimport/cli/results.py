"""Show or write what `kimport run` computed."""

import itertools
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import click
import numpy as np

from kimport.cli import terminal
from kimport.cli.command import print_result, wants_json
from kimport.data import outputs
from kimport.data.dataset import Dataset
from kimport.data.labels import Guess, best_classes
from kimport.errors import printable

_SHOWN_ROWS = 10
_FORMATTER: Any = {"float_kind": "{:9.4g}".format}
_DELIMITERS = {".csv": ",", ".tsv": "\t"}


@dataclass(frozen=True)
class Results:
    arrays: Mapping[str, Dataset]  # by output name
    rows: outputs.RowLabels
    notes: Sequence[str]
    labels: Sequence[str] | None
    top: int  # 0 for the arrays themselves

    def print(self) -> None:
        if self.top and wants_json():
            self._write_guesses_json(sys.stdout)
        elif self.top:
            self._print_guesses()
        elif wants_json():
            outputs.write_json(sys.stdout, self.arrays, self.rows, notes=list(self.notes))
        elif sys.stdout.isatty():
            self._print_preview()
        else:
            outputs.write_table(sys.stdout, self.arrays, self.rows)

    def write(self, path: Path) -> None:
        """A table or JSON holds the best classes, if those were asked for; an array file holds all scores."""
        suffix = path.suffix.lower()
        if not self.top or suffix in (".npy", ".npz"):
            if self.top:
                self._print_guesses(sys.stderr if wants_json() else None)
            outputs.WRITERS[suffix](path, self.arrays, self.rows)
            return
        with path.open("w", encoding="utf-8", newline="") as file:
            if suffix == ".json":
                self._write_guesses_json(file)
            else:
                outputs.write_rows(file, self._guess_table(), _DELIMITERS[suffix])

    def announce(self, path: str) -> None:
        shapes = [{"name": name, "shape": y.shape, "dtype": y.dtype.name} for name, y in self.arrays.items()]
        shapes_text = ", ".join(f"{name!r} {y.shape}" for name, y in self.arrays.items())
        data = {"ok": True, "output": path, "arrays": shapes, "notes": self.notes}
        print_result(data, printable(f"wrote {path}: {shapes_text}"))

    def _guesses(self) -> Iterator[tuple[dict[str, str], list[Guess]]]:
        """Each example's kept cells, and its best classes."""
        (scores,) = self.arrays.values()
        for row, guesses in enumerate(best_classes(scores, self.rows.names, self.labels, self.top)):
            yield {name: cells[row] for name, cells in self.rows.kept.items()}, guesses

    def _guess_table(self) -> Iterator[Sequence[object]]:
        yield "name", *self.rows.kept, "rank", "class", "label", "score"
        for kept, guesses in self._guesses():
            yield from ((name, *kept.values(), *guess) for name, *guess in guesses)

    def _captions(self, count: int) -> list[str]:
        """For the first rows, all of one width."""
        columns = [cells for _, cells in self.rows.columns]
        captions = [
            printable("  ".join(it[row] for it in columns if row < len(it)) or str(row))
            for row in range(count)
        ]
        width = max(map(len, captions), default=0)
        return [caption.ljust(width + 2) for caption in captions]

    def _print_guesses(self, file: IO[str] | None = None) -> None:
        (scores,) = self.arrays.values()
        for caption, (_, guesses) in zip(self._captions(scores.rows), self._guesses(), strict=True):
            classes = ", ".join(f"{guess.label} ({guess.score:.4g})" for guess in guesses)
            click.echo(caption + printable(classes), file)

    def _write_guesses_json(self, file: IO[str]) -> None:
        file.write(f'{{"notes": {terminal.to_json(list(self.notes))}, "predictions": [')
        for index, (kept, guesses) in enumerate(self._guesses()):
            best = [{"class": guess.number, "label": guess.label, "score": guess.score} for guess in guesses]
            example = {"name": guesses[0].name, **({"kept": kept} if kept else {}), "top": best}
            file.write(f"{',' * bool(index)}\n{terminal.to_json(example)}")
        file.write("\n]}\n")

    def _print_preview(self) -> None:
        for name, y in self.arrays.items():
            click.secho(printable(f"{name} {y.shape} {y.dtype}"), bold=True)
            rows = list(itertools.islice(outputs.rows_of(y), _SHOWN_ROWS))
            for prefix, row in zip(self._captions(len(rows)), rows, strict=True):
                text = np.array2string(
                    np.asarray(row), 120, prefix=prefix, threshold=50, formatter=_FORMATTER
                )
                click.echo(prefix + text)
        if any(y.rows > _SHOWN_ROWS or y.row_bytes > 200 for y in self.arrays.values()):
            terminal.note("this is shortened. -o FILE, --json or a pipe gives every value.")
