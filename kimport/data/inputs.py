"""Match what a user gives, files or arrays, to a model's inputs or outputs."""

import math
import operator
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from kimport.data import arrays, images, tables
from kimport.data.columns import shared_out
from kimport.data.dataset import Dataset, aligned, chained, listed, reading
from kimport.data.image_files import is_image
from kimport.data.options import DEFAULT_READING, FILE_COLUMN, ReadOptions, Slot, shown
from kimport.errors import InputError, format_shape, nearest
from kimport.formats.companions import split_key, split_name

FilePath = str | os.PathLike[str]

_BUNDLES = {b"PK": arrays.read_npz, b"\x89HDF": arrays.read_hdf5}
_BINARY_SUFFIXES = (".npy", ".npz", ".h5", ".hdf5")
_KINDS = "Give .npy, .npz, HDF5 (data.h5:/x), JSON, CSV or TSV, lines of text, or images."


def open_files(
    paths: Sequence[FilePath], slots: Sequence[Slot], options: ReadOptions = DEFAULT_READING
) -> list[Dataset]:
    """A dataset for each slot: from a file each, from one file for all, or from many files for one.

    `NAME=FILE` is for the slot of that name.
    """
    slots, options = shared_out(slots, options)
    files: dict[str, list[str]] = {}
    for name, file in (split_name(os.fspath(path)) for path in paths):
        if name and name not in (known := [slot.name for slot in slots]):
            raise InputError(
                f"there is no file {name}={file}, and the model has no {name!r}. {nearest(name, known)}"
            )
        files.setdefault(name, []).append(file)
    unnamed, others = files.pop("", []), [slot for slot in slots if slot.name not in files]
    if others and not unnamed:
        raise InputError(f"no file is given for {shown(others)}")
    if unnamed and not others:
        raise InputError(f"say what {unnamed[0]} is for, as in {slots[0].name}={unnamed[0]}")
    rest = iter(_open_all(unnamed, others, options) if others else ())
    datasets = [
        _open_all(files[it.name], [it], options)[0] if it.name in files else next(rest) for it in slots
    ]
    return list(map(images.with_known_scale, aligned(datasets), slots))


def _open_all(names: Sequence[str], slots: Sequence[Slot], options: ReadOptions) -> list[Dataset]:
    if len(slots) == 1 and all(map(_is_picture, names)):
        return [_with_file(images.read_images(list(map(Path, names)), slots[0], options), options)]
    if len(slots) == 1:
        parts = [_open(name, slots, options)[0] for name in names]
        if any(part.is_pictures for part in parts):
            raise InputError("images and arrays may be scaled differently. Give them in separate runs.")
        return [chained(parts)]
    if len(names) == len(slots):
        order = _order_by_name([_own_name(name) for name in names], slots)
        return [
            _open_one_of_several(names[index], slot, slots, options, is_moved=index != place)
            for place, (index, slot) in enumerate(zip(order, slots, strict=True))
        ]
    if len(names) == 1:
        return _open(names[0], slots, options)
    raise _count_error(f"{len(names)} files are given", slots)


def _own_name(name: str) -> str:
    path, key = split_key(name)
    return path.stem if key is None else key.rpartition("/")[2]


def _order_by_name(names: Sequence[str], slots: Sequence[Slot]) -> list[int]:
    """For each slot, the index of the name that is its own. The others keep their order."""
    wanted, given = [_words(slot.name) for slot in slots], [_words(name) for name in names]
    for matches in (operator.eq, operator.contains):  # bmi.npy, or test_bmi.npy
        found = [[index for index, name in enumerate(given) if matches(name, own)] for own in wanted]
        if sorted(found) == [[index] for index in range(len(slots))]:
            return [index for (index,) in found]
    # A number alone proves nothing: of input_0.npy and input_1.npy, the second is not for `input_1`.
    named = {
        own: given.index(own)
        for own in wanted
        if given.count(own) == wanted.count(own) == 1 and not own.rstrip()[-1:].isdigit()
    }
    others = (index for index in range(len(names)) if index not in named.values())
    return [named[own] if own in named else next(others) for own in wanted]


def _words(name: str) -> str:
    """With a space around each, so that one name is in another only as whole words."""
    return re.sub(r"[\W_]+", " ", f" {name.casefold()} ")


def _open_one_of_several(
    name: str, slot: Slot, slots: Sequence[Slot], options: ReadOptions, is_moved: bool
) -> Dataset:
    (dataset,) = _open(name, [slot], options)
    inner = _words(dataset.headings[0] if len(dataset.headings) == 1 else _own_name(dataset.origin))
    if inner not in (_words(slot.name), _words(_own_name(name))) and inner in [_words(s.name) for s in slots]:
        raise InputError(
            f"{name} holds {inner.strip()!r}, but is given for {slot.name!r}. Reorder the files."
        )
    return dataset.noting(f"{name} is taken for {slot.name!r}, going by the names") if is_moved else dataset


def _count_error(found: str, slots: Sequence[Slot]) -> InputError:
    return InputError(
        f"{found}, but the model has {len(slots)}: {shown(slots)}. Give a file for each, in that order or as "
        "NAME=FILE, or one .npz with those keys or with arr_0, arr_1 ..."
    )


def _is_picture(name: str) -> bool:
    return os.path.isdir(name) or (is_image(Path(name)) and os.path.exists(name))


def _open(name: str, slots: Sequence[Slot], options: ReadOptions) -> list[Dataset]:
    found = _read(name, slots, options)
    if len(found) != len(slots):
        raise _count_error(f"{name} holds one array", slots)
    return [_with_file(dataset, options) for dataset in map(_with_axes, found, slots)]


def _with_file(dataset: Dataset, options: ReadOptions) -> Dataset:
    if FILE_COLUMN not in options.keep or FILE_COLUMN in dataset.kept:
        return dataset
    files = (dataset.is_pictures and dataset.row_names) or [dataset.origin] * dataset.rows
    return replace(dataset, kept={FILE_COLUMN: files, **dataset.kept})


def _with_axes(dataset: Dataset, slot: Slot) -> Dataset:
    """Add the batch axis of a single example, or a last axis of size one. Other misfits stay as they are."""
    single, shape = dataset.as_one_row(), dataset.shape
    if slot.exact or slot.fits(shape):
        return dataset
    if slot.fits(single.shape):
        return single
    if slot.shape[-1:] == (1,):
        if shape and slot.fits((*shape, 1)):
            return dataset.reshaped((*shape[1:], 1))
        if slot.fits((1, *shape, 1)):
            return single.reshaped((*shape, 1))
    return dataset


def _read(name: str, slots: Sequence[Slot], options: ReadOptions) -> list[Dataset]:
    if _is_picture(name):
        return [images.read_images([Path(name)], slots[0], options)]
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
        return _pick(arrays.read_json(path, options.encoding), path, key, slots)
    if key is not None:
        raise InputError(f"{path} is no .npz, HDF5 or JSON file, so it has no array {key!r}")
    if head.startswith(b"\x93NUMPY"):
        return [arrays.read_npy(path)]
    if path.suffix.lower() in _BINARY_SUFFIXES or "\0" in head.decode(options.encoding, "ignore"):
        raise InputError(
            f"{path} is in no format that kimport reads: it starts with {head[:24]!r}. {_KINDS} "
            "Text that is not UTF-8 needs a flag such as --encoding utf-16."
        )
    is_text = len(slots) == 1 and slots[0].dtype == "string" and not slots[0].columns
    has_columns = options.columns or slots[0].chosen or set(options.keep) - {FILE_COLUMN}
    if is_text and path.suffix.lower() not in (".csv", ".tsv") and not has_columns:
        return [tables.read_lines(path, options)]
    return list(map(_unflattened, tables.read_table(path, slots, options), slots))


def is_table_or_text(name: FilePath) -> bool:
    path = Path(split_name(os.fspath(name))[1])
    if not path.is_file() or is_image(path) or path.suffix.lower() in (*_BINARY_SUFFIXES, ".json"):
        return False
    with reading(path), path.open("rb") as file:
        return not file.read(8).startswith((b"PK\x03", b"\x89HDF", b"\x93NUMPY"))


def _pick(members: arrays.Members, path: Path, key: str | None, slots: Sequence[Slot]) -> list[Dataset]:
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
    held = listed(list(members))
    if len(slots) > 1:
        raise _count_error(f"{path} holds {held}", slots)
    raise InputError(f"{path} holds several arrays: {held}. Choose one, as in {path}:{next(iter(members))}")


def _unflattened(table: Dataset, slot: Slot) -> Dataset:
    """A row of a table is a flattened example, unless the whole table is a single one."""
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
    advice = " or, if 1,5 is one number, --decimal comma" if (columns, known) == (2, 1) else ", or --keep"
    raise InputError(
        f"{table.origin}: the table has {columns} columns of values, but {slot.name!r} is "
        f"{format_shape(slot.shape)}, which is {known} a row. Try --columns{advice}."
    )


def open_given(given: object, slots: Sequence[Slot], options: ReadOptions = DEFAULT_READING) -> list[Dataset]:
    """Like `open_files`, for whatever Python code passes: paths, an array, or a list or dict of either."""
    items: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
    takes_text = any(slot.dtype == "string" for slot in slots)
    if isinstance(given, Mapping):
        keys, names = sorted(given), [slot.name for slot in slots]
        if len(keys) == len(slots) and set(keys) != set(names):
            keys = [keys[index] for index in _order_by_name(list(map(str, keys)), slots)]
        items = [given[key] for key in (names if set(keys) == set(names) else keys)]
    elif items and all(_is_path(item, takes_text and item is not given) for item in items):
        return open_files(items, slots, options)
    elif len(slots) == 1 and not all(
        isinstance(item, np.ndarray) and item.ndim == len(slots[0].shape) for item in items
    ):
        items = [given]  # nested lists, or a list of examples
    if len(items) != len(slots):
        raise _count_error(f"{len(items)} arrays are given", slots)
    slots, options = shared_out(slots, options)
    datasets = [_open_item(item, slot, options) for item, slot in zip(items, slots, strict=True)]
    return list(map(images.with_known_scale, aligned(datasets), slots))


def _is_path(item: object, may_be_text: bool) -> bool:
    if isinstance(item, str):
        return not may_be_text or os.path.exists(split_key(item)[0])
    return isinstance(item, os.PathLike)


def _open_item(item: object, slot: Slot, options: ReadOptions) -> Dataset:
    if isinstance(item, str | os.PathLike):
        return _open(os.fspath(item), [slot], options)[0]
    with reading(f"the values for {slot.name!r}", ValueError, TypeError):
        return _with_axes(Dataset.of(np.asarray(item)), slot)
