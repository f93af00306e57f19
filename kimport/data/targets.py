"""The true values that a model is scored against: from files, a table's columns, or class folders."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from kimport.data import numerals
from kimport.data.dataset import Dataset, listed
from kimport.data.inputs import FilePath, is_table_or_text, open_files
from kimport.data.options import FILE_COLUMN, ReadOptions, Slot, shown
from kimport.errors import InputError, nearest
from kimport.formats.companions import split_name


def from_files(
    paths: Sequence[FilePath], slots: Sequence[Slot], options: ReadOptions, rows: int
) -> list[Dataset]:
    """Shaped as the outputs are, or else as class numbers."""
    with suppress(InputError):
        datasets = open_files(paths, slots, options)
        if all(dataset.given_rows == rows for dataset in datasets):
            return datasets
    sparse = [slot._replace(shape=(*slot.shape[:-1], 1)) for slot in slots]
    return open_files(paths, sparse, options)


def from_columns(
    paths: Sequence[FilePath],
    inputs: Sequence[Dataset],
    slots: Sequence[Slot],
    options: ReadOptions,
    labels: Sequence[str] | None,
) -> list[Dataset]:
    """`options.columns` of the tables among the inputs, which have kept those before any others."""
    files = [split_name(os.fspath(path))[1] for path in paths if is_table_or_text(path)]
    table = next((dataset for dataset in inputs if dataset.kept.keys() - {FILE_COLUMN}), None)
    if table is None:
        raise InputError("--target-column needs an input that is a table, with an example a row")
    if len(slots) == len(options.columns) == 1:
        cells = next(cells for name, cells in table.kept.items() if name != FILE_COLUMN)
        names = sorted(name for name in set(cells) if not numerals.is_missing(name))
        are_words = not any(map(numerals.conventions, names))
        if are_words and names and labels is None:
            raise InputError(
                f"the targets are names ({listed(names)}), and the model does not record their order. "
                "Give it with --labels: a file with a name a line, or the pickled encoder."
            )
        if labels is not None and not _are_class_numbers(names, labels):
            return [_as_classes(cells, labels, table, slots)]
    # Tables that lie side by side have these columns alike. Others follow one another.
    return from_files([table.origin] if table.origin in files else files, slots, options, table.given_rows)


def _are_class_numbers(names: Sequence[str], labels: Sequence[str]) -> bool:
    """Numbers are names themselves where the labels hold any."""
    return all(map(numerals.conventions, names)) and not any(map(numerals.conventions, labels))


def from_folders(
    paths: Sequence[FilePath], inputs: Sequence[Dataset], slots: Sequence[Slot], labels: Sequence[str] | None
) -> Dataset:
    """An image's class is the folder that it is in. Keras numbers those in sorted order."""
    folders = [folder for path in paths if (folder := Path(split_name(os.fspath(path))[1])).is_dir()]
    pictures = [dataset for dataset in inputs if dataset.is_pictures]
    if len(folders) != 1 or len(pictures) != 1:
        raise InputError(
            "give the inputs and the targets: MODEL INPUT TARGET, a table with --target-column, "
            "or one folder with a folder for each class"
        )
    (root,), names = folders, []
    for image in map(Path, pictures[0].row_names or ()):
        if root not in image.parents[1:]:
            raise InputError(
                f"{image} is in no class folder of {root}. Move it into one, or give the targets."
            )
        names.append(image.relative_to(root).parts[0])
    if labels is not None:
        return _as_classes(names, labels, pictures[0], slots)
    found = sorted(path.name for path in root.iterdir() if path.is_dir() and not path.name.startswith("."))
    order = listed([f"{number} {name}" for number, name in enumerate(found)])
    classes = _as_classes(names, found, pictures[0], slots)
    return classes.noting(f"the classes are the folders in Keras's order: {order}")


def _as_classes(
    names: Sequence[str], labels: Sequence[str], source: Dataset, slots: Sequence[Slot]
) -> Dataset:
    """One-hot rows, or for a single output the number of the class."""
    shape = slots[0].shape
    if len(slots) > 1 or len(shape) < 2 or set(shape[1:-1]) - {1}:
        raise InputError(f"classes by name need one output of (batch, classes), not {shown(slots)}")
    count = 2 if shape[-1] == 1 else shape[-1]
    if len(labels) != count:
        raise InputError(
            f"there are {len(labels)} classes ({listed(labels)}), but the model scores {count}. "
            "Give all of the model's, in its order, with --labels."
        )
    numbers = {_spelling(label): number for number, label in enumerate(labels)}
    if len(numbers) < len(labels):
        raise InputError("--labels has a name twice, so a name does not tell the class")
    known = {name: numbers.get(_spelling(name)) for name in set(names)}
    if unknown := sorted(name for name, number in known.items() if number is None):
        raise InputError(f"the class {unknown[0]!r} is not among the labels. {nearest(unknown[0], labels)}")
    classes = np.array([known[name] for name in names])[:, None]
    values = (classes if shape[-1] == 1 else classes == np.arange(len(labels))).astype("float32")
    values = values.reshape(len(names), *[1] * (len(shape) - 2), -1)
    return replace(Dataset.of(values, source.origin), skipped=source.skipped)


def _spelling(name: str) -> object:
    """An encoder's 3.0 is a table's 3, and its True a spreadsheet's TRUE."""
    number = numerals.parse(name, "point")
    return name if number is None or number.is_nan() else number
