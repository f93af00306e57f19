"""Which of a table's columns go to which input, and which are kept for the results."""

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from kimport.data import table_layout
from kimport.data.dataset import listed
from kimport.data.options import FILE_COLUMN, ReadOptions, Slot, shown
from kimport.data.table_layout import Layout
from kimport.errors import InputError
from kimport.layers.network import Column

Wanted = list[str | int]  # headings, or places from 0
_RANGE = re.compile(r"([1-9]\d{0,5})(?:-([1-9]\d{0,5}))?")


class Choice(NamedTuple):
    layout: Layout
    groups: list[list[int]]  # for each slot; empty for one that takes whatever is not kept
    kept: dict[str, int]


def shared_out(slots: Sequence[Slot], options: ReadOptions) -> tuple[Sequence[Slot], ReadOptions]:
    """Hand each slot its own columns, where they are listed as `vitals=age, bmi, home=town`."""
    names = {slot.name for slot in slots}
    chosen: dict[str, list[str]] = {}
    current: list[str] = []
    for column in options.columns:
        name, equals, first = column.partition("=")
        if equals and name in names:
            current, column = chosen.setdefault(name, []), first.strip()
        current.append(column)
    if not chosen:
        return slots, options
    if sum(map(len, chosen.values())) < len(options.columns):
        raise InputError(f"say which of {shown(slots)} takes {options.columns[0]!r}, as in NAME=a,b,c")
    slots = [slot._replace(chosen=tuple(chosen.get(slot.name, ()))) for slot in slots]
    return slots, replace(options, columns=())


def choose(path: Path, slots: Sequence[Slot], options: ReadOptions) -> Choice:
    groups = [_for_one(path, slots[0], options)] if len(slots) == 1 else _for_several(slots, options)
    kept = [
        column
        for name in options.keep
        if name != FILE_COLUMN or table_layout.under_names(path, options, [name])
        for column in _parsed([name])
    ]
    names = [column for column in itertools.chain(*groups, kept) if isinstance(column, str)]
    layout = _under(path, options, names, slots) if names else _by_content(path, slots, options, any(groups))
    if not groups[0]:
        _check_none_missing(layout, slots[0])
    return Choice(
        layout,
        [[_position(layout, column) for column in group] for group in groups],
        {_heading(layout, column): _position(layout, column) for column in kept},
    )


def _parsed(columns: Sequence[str]) -> Wanted:
    """Numbers and ranges count as such only where there is no name among them."""
    ranges = [match for column in columns if (match := _RANGE.fullmatch(column))]
    if len(ranges) < len(columns):
        return list(columns)
    return [index for ends in ranges for index in range(int(ends[1]) - 1, int(ends[2] or ends[1]))]


def _fitted_headings(slot: Slot, chosen: Sequence[str] = ()) -> list[str]:
    """Those that its scaler was fitted on. None if it knows none, or if others are chosen."""
    names = [column.name.strip() for column in slot.columns if column.is_used]
    return names if all(names) and set(chosen or names) >= set(names) else []


def _is_text(slot: Slot) -> bool:
    return slot.dtype == "string" and all(column.is_text for column in slot.columns)


def _is_one_value(slot: Slot) -> bool:
    return set(slot.shape[1:]) <= {1}


def _for_one(path: Path, slot: Slot, options: ReadOptions) -> Wanted:
    chosen = slot.chosen or options.columns
    names = _fitted_headings(slot, chosen)
    if not (chosen or slot.columns) and (_is_text(slot) or _is_one_value(slot)) and options.skip_rows != 0:
        names = [slot.name]
    return list(names) if names and table_layout.under_names(path, options, names) else _parsed(chosen)


def _for_several(slots: Sequence[Slot], options: ReadOptions) -> list[Wanted]:
    """One list of columns is cut by the slots' widths."""
    if not options.columns:
        return [list(_fitted_headings(it, it.chosen)) or _parsed(it.chosen) or [it.name] for it in slots]
    columns = _parsed(options.columns)
    widths = [1] * len(slots) if len(columns) == len(slots) else list(map(_width, slots))
    if sum(widths) != len(columns) or not all(widths):
        raise InputError(
            f"--columns chooses {len(columns)} columns, which do not share out to {shown(slots)}. "
            f"Give it once for each, as in --columns {slots[0].name}=a,b,c."
        )
    remaining = iter(columns)
    return [list(itertools.islice(remaining, width)) for width in widths]


def _width(slot: Slot) -> int:
    """0 if it is open."""
    return math.prod(size or 0 for size in slot.shape[1:])


def _under(path: Path, options: ReadOptions, names: Sequence[str], slots: Sequence[Slot]) -> Layout:
    if layout := table_layout.under_names(path, options, names):
        return layout
    missing = [name for name in names if not table_layout.under_names(path, options, [name])] or names
    advice = (
        f". For {shown(slots)}, say which columns each takes: --columns {slots[0].name}=a,b,c"
        if len(slots) > 1 and any(slot.name in missing for slot in slots)
        else ""
    )
    raise InputError(f"{path} has no header with the columns {', '.join(missing)}{advice}")


def _by_content(path: Path, slots: Sequence[Slot], options: ReadOptions, is_chosen: bool) -> Layout:
    if all(map(_is_text, slots)):
        return table_layout.of_text(path, options)
    is_one_column = _is_one_value(slots[0]) and not is_chosen and not set(options.keep) - {FILE_COLUMN}
    return table_layout.of_numbers(path, options, is_one_column)


def _check_none_missing(layout: Layout, slot: Slot) -> None:
    """A scaler's columns go by position here, which a header with other names would contradict."""
    found, fitted = set(map(str.casefold, layout.header)), _fitted_headings(slot)
    if found and (missing := [name for name in fitted if name.casefold() not in found]):
        raise InputError(
            f"{layout.path} lacks columns that the scaler was fitted on: {listed(missing)}. If they have "
            f"other headings, give --columns in this order: {listed(fitted)}."
        )


def _position(layout: Layout, column: str | int) -> int:
    if isinstance(column, int):
        return column
    fold = str if column in layout.header else str.casefold
    first, *others = (index for index, heading in enumerate(layout.header) if fold(heading) == fold(column))
    if others:
        raise InputError(f"{layout.path} has several columns named {column!r}. Give --columns their numbers.")
    return first


def _heading(layout: Layout, column: str | int) -> str:
    if isinstance(column, str):
        return column
    heading = "".join(layout.header[column : column + 1])
    return heading if heading and layout.header.count(heading) == 1 else f"column {column + 1}"


def paired(slot: Slot, positions: Sequence[int]) -> list[tuple[Column, int | None]]:
    """Each of the scaler's columns with its place in the table; none for one that it drops."""
    columns = slot.columns or [Column(is_text=slot.dtype == "string")]  # without a scaler, all are alike
    if len(positions) == sum(column.is_used for column in columns):
        places = iter(positions)
        return [(column, next(places) if column.is_used else None) for column in columns]
    pairs = zip(itertools.cycle(columns), positions)  # a row may hold several steps
    return [(column, position if column.is_used else None) for column, position in pairs]
