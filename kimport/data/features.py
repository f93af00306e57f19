"""The columns of a table that a scaler was fitted on: found by their headings, and put in its order."""

import itertools
from collections.abc import Sequence
from pathlib import Path

from kimport.data import table_layout
from kimport.data.dataset import listed
from kimport.data.options import ReadOptions, Slot
from kimport.data.table_layout import Layout
from kimport.errors import InputError
from kimport.layers.network import Column


def headings(slot: Slot, options: ReadOptions) -> list[str]:
    """Those to look for. None if the scaler knows none, or if --columns chooses others."""
    names = [column.name.strip() for column in slot.columns if column.is_used]
    return names if all(names) and set(options.columns or names) >= set(names) else []


def layout_without_headings(path: Path, slot: Slot, options: ReadOptions) -> Layout:
    """The columns then go by position, which a header with other names would contradict."""
    if all(column.is_text for column in slot.columns):
        return table_layout.of_text(path, options)
    layout = table_layout.of_numbers(path, options, len(slot.columns) == 1)
    found = set(map(str.casefold, layout.header))
    if found and (missing := [name for name in headings(slot, options) if name.casefold() not in found]):
        raise InputError(
            f"{path} lacks columns that the scaler was fitted on: {listed(missing)}. If they have other "
            f"headings, give --columns in this order: {listed(headings(slot, options))}."
        )
    return layout


def paired(slot: Slot, positions: Sequence[int]) -> list[tuple[Column, int | None]]:
    """Each of the scaler's columns with its place in the table; none for one that it drops."""
    used = [column for column in slot.columns if column.is_used]
    if len(positions) == len(used):
        places = iter(positions)
        return [(column, next(places) if column.is_used else None) for column in slot.columns]
    pairs = zip(itertools.cycle(slot.columns), positions)  # a row may hold several steps
    return [(column, position if column.is_used else None) for column, position in pairs]
