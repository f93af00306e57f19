"""Match what a user gives, files or arrays, to a model's inputs or outputs."""

import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from kimport.data import arrays, images, nested_lists, table_layout, tables
from kimport.data.dataset import Dataset, chained, reading
from kimport.data.options import DEFAULT_READING, ReadOptions, Slot
from kimport.errors import InputError, format_shape, nearest

FilePath = str | os.PathLike[str]
Members = Mapping[str, Callable[[], Dataset]]

_BUNDLES: dict[bytes, Callable[[Path], Members]] = {b"PK": arrays.read_npz, b"\x89HDF": arrays.read_hdf5}
_BINARY_SUFFIXES = (".npy", ".npz", ".h5", ".hdf5")
_KINDS = "Give .npy, .npz, HDF5 (data.h5:/x), JSON, CSV or TSV, lines of text, or images."


def open_files(
    paths: Sequence[FilePath], slots: Sequence[Slot], options: ReadOptions = DEFAULT_READING
) -> list[Dataset]:
    """A dataset for each slot: from a file each, from one file for all, or from many files for one."""
    names = [os.fspath(path) for path in paths]
    if len(slots) == 1 and all(map(_is_picture, names)):
        return [_open_pictures(names, slots[0], options)]
    if len(slots) == 1:
        return [chained([_open(name, slots, options)[0] for name in names])]
    if len(names) == len(slots):
        return [_open(name, [slot], options)[0] for name, slot in zip(names, slots, strict=True)]
    if len(names) == 1:
        return _open(names[0], slots, options)
    raise _count_error(f"{len(names)} files are given", slots)


def _count_error(found: str, slots: Sequence[Slot]) -> InputError:
    wanted = ", ".join(f"{slot.name!r} {format_shape(slot.shape)}" for slot in slots)
    return InputError(
        f"{found}, but the model has {len(slots)}: {wanted}. Give a file for each, in that order, or one "
        ".npz with those keys or with arr_0, arr_1 ..."
    )


def _is_picture(name: str) -> bool:
    return os.path.isdir(name) or (Path(name).suffix.lower() in images.SUFFIXES and os.path.exists(name))


def _open_pictures(names: Sequence[str], slot: Slot, options: ReadOptions) -> Dataset:
    paths = [Path(name) for name in names]
    files = [file for path in paths for file in (images.images_below(path) if path.is_dir() else [path])]
    return images.preprocessed(images.read_images(files, slot, options), slot, options.preprocess)


def _open(name: str, slots: Sequence[Slot], options: ReadOptions) -> list[Dataset]:
    is_picture = _is_picture(name)
    found = [_open_pictures([name], slots[0], options)] if is_picture else _read(name, slots, options)
    if len(found) != len(slots):
        raise _count_error(f"{name} holds one array", slots)
    if is_picture:
        return found
    return [prepared(dataset, slot, options) for dataset, slot in zip(found, slots, strict=True)]


def prepared(dataset: Dataset, slot: Slot, options: ReadOptions = DEFAULT_READING) -> Dataset:
    """The dataset with the axes that it may leave out, and with the preprocessing that was asked for."""
    if not slot.exact and not slot.fits(dataset.shape):
        dataset = _with_axes(dataset, slot)
    if options.preprocess == "none" or dataset.dtype.kind not in "iuf":
        return dataset
    return images.preprocessed(dataset, slot, options.preprocess)


def _with_axes(dataset: Dataset, slot: Slot) -> Dataset:
    """Add the batch axis of a single example, or a last axis of size one. Other misfits stay as they are."""
    single, shape = dataset.as_one_row(), dataset.shape
    if slot.fits(single.shape):
        return single
    if slot.shape[-1:] == (1,):
        if shape and slot.fits((*shape, 1)):
            return dataset.reshaped((*shape[1:], 1))
        if slot.fits((1, *shape, 1)):
            return single.reshaped((*shape, 1))
    return dataset


def _read(name: str, slots: Sequence[Slot], options: ReadOptions) -> list[Dataset]:
    path, key = split_key(name)
    with reading(path):
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is a pipe or a device, which cannot be read twice. Save it to a file.")
        with path.open("rb") as file:
            head = file.read(1024)
    if not head:
        raise InputError(f"{path} is empty")
    for signature, read_bundle in _BUNDLES.items():
        if head.startswith(signature) and (b"\0" in head or path.suffix in _BINARY_SUFFIXES):
            return _pick(read_bundle(path), path, key, slots)
    if path.suffix.lower() == ".json":
        return _pick(nested_lists.read_json(path, options.encoding), path, key, slots)
    if key is not None:
        raise InputError(f"{path} is no .npz, HDF5 or JSON file, so it has no array {key!r}")
    if head.startswith(b"\x93NUMPY"):
        return [arrays.read_npy(path)]
    if path.suffix.lower() in _BINARY_SUFFIXES or "\0" in head.decode(options.encoding, "ignore"):
        raise InputError(
            f"{path} is in no format that kimport reads: it starts with {head[:24]!r}. {_KINDS} "
            "Text that is not UTF-8 needs a flag such as --encoding utf-16."
        )
    return _read_text(path, slots, options)


def split_key(name: str) -> tuple[Path, str | None]:
    """`data.h5:/x` is a file and a key, unless a file has that whole name."""
    if not os.path.exists(name):
        for colon in re.finditer(":", name):
            if os.path.isfile(name[: colon.start()]):
                return Path(name[: colon.start()]), name[colon.end() :].lstrip("/")
    return Path(name), None


def _pick(members: Members, path: Path, key: str | None, slots: Sequence[Slot]) -> list[Dataset]:
    if not members:
        raise InputError(f"{path} holds no arrays. {_KINDS}")
    if key is not None:
        if key not in members:
            raise InputError(f"{path} has no array {key!r}. {nearest(key, members)}")
        return [members[key]()]
    numbered = [f"arr_{index}" for index in range(len(members))]
    for keys in ([slot.name for slot in slots], numbered, list(members)[: len(members) == 1]):
        if len(keys) == len(slots) and set(keys) <= members.keys():
            return [members[each]() for each in keys]
    listed = ", ".join(list(members)[:6]) + " and more" * (len(members) > 6)
    if len(slots) > 1:
        raise _count_error(f"{path} holds {listed}", slots)
    raise InputError(f"{path} holds several arrays: {listed}. Choose one, as in {path}:{next(iter(members))}")


def _read_text(path: Path, slots: Sequence[Slot], options: ReadOptions) -> list[Dataset]:
    slot = slots[0]
    is_text = slot.dtype == "string"
    if len(slots) == 1 and is_text and path.suffix.lower() not in (".csv", ".tsv") and not options.columns:
        return [tables.read_lines(path, options)]
    may_be_named = len(slots) > 1 or (is_text and not options.columns)
    if may_be_named and (named := table_layout.find_named(path, options, [each.name for each in slots])):
        return [
            _unflattened(replace(named, columns=[column], is_text=each.dtype == "string"), each)
            for each, column in zip(slots, named.columns or (), strict=True)
        ]
    width = None if None in slot.shape[1:] else math.prod(size or 0 for size in slot.shape[1:])
    return [_unflattened(table_layout.find_layout(path, options, width, is_text), slot)]


def _unflattened(layout: table_layout.Layout, slot: Slot) -> Dataset:
    """A row of a table is a flattened example, unless the whole table is a single one."""
    table = tables.read_table(layout)
    (rows, columns), example = table.shape, slot.shape[1:]
    known = math.prod(size for size in example if size is not None)
    if slot.fits(table.shape) or ((columns > 1 or known == 1) and slot.fits((1, rows, columns))):
        return table
    if columns == known and None not in example:
        return table.reshaped(tuple(size or 0 for size in example))
    if example.count(None) == 1 and known and columns % known == 0:
        return table.reshaped(tuple(size or columns // known for size in example))
    if slot.fits((1, rows, columns, 1)):
        return table
    if columns == 1 and slot.fits((1, rows)):
        return table.reshaped(())
    raise InputError(
        f"{layout.path}, row {layout.first_line}: the table has {columns} columns of values, "
        f"but {slot.name!r} is {format_shape(slot.shape)}, which is {known} a row. Try --columns."
    )


def open_given(given: object, slots: Sequence[Slot], options: ReadOptions = DEFAULT_READING) -> list[Dataset]:
    """Like `open_files`, for whatever Python code passes: paths, an array, or a list or dict of either."""
    if isinstance(given, Mapping):
        names = [slot.name for slot in slots]
        given = [given[key] for key in (names if set(names) == set(given) else sorted(given))]
    items: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
    takes_text = any(slot.dtype == "string" for slot in slots)
    if items and all(_is_path(item, takes_text and item is not given) for item in items):
        return open_files(items, slots, options)
    if len(slots) == 1 and not all(
        isinstance(item, np.ndarray) and item.ndim == len(slots[0].shape) for item in items
    ):
        items = [given]  # nested lists, or a list of examples
    if len(items) != len(slots):
        raise _count_error(f"{len(items)} arrays are given", slots)
    return [_open_item(item, slot, options) for item, slot in zip(items, slots, strict=True)]


def _is_path(item: object, may_be_text: bool) -> bool:
    if isinstance(item, str):
        return not may_be_text or os.path.exists(split_key(item)[0])
    return isinstance(item, os.PathLike)


def _open_item(item: object, slot: Slot, options: ReadOptions) -> Dataset:
    if isinstance(item, str | os.PathLike):
        return open_files([item], [slot], options)[0]
    with reading(f"the values for {slot.name!r}", ValueError, TypeError):
        return prepared(Dataset.of(np.asarray(item)), slot, options)
