"""scikit-learn's OneHotEncoder and OrdinalEncoder as layers."""

import math
from collections.abc import Sequence
from typing import Any

from kimport.formats.pickles.fields import Fields, as_list
from kimport.formats.pickles.steps import Columns, Reader, Step, Trace, computed, is_missing, spellings
from kimport.layers.tabular import Categories, EncodeColumns, MapColumns


def ordinal(reader: Reader, fields: Fields, columns: Columns) -> Step:
    columns = reader.taking(columns, len(fields.get("categories_")))
    is_lenient = fields.choice("handle_unknown", ("error", "use_encoded_value"), "error") != "error"
    unknown = float(fields.get("unknown_value")) if is_lenient else None
    missing = float(fields.get("encoded_missing_value", math.nan))
    encoded = []
    for column, values, groups in zip(columns, _values(fields), _groups(fields), strict=True):
        codes = groups or list(range(len(values)))
        if isinstance(values[-1], float) and math.isnan(values[-1]):  # it is sorted last, and never grouped
            codes = [*codes[: len(values) - 1], missing]
        encoded.append(_categories(column, values, codes, unknown, width=None))
    return Step([EncodeColumns(columns=tuple(encoded))], computed(len(encoded)))


def one_hot(reader: Reader, fields: Fields, columns: Columns) -> Step:
    # Up to 0.21 it could encode some of the columns, and cut numbers to integers.
    chosen = fields.get("_categorical_features", fields.get("categorical_features", None))
    if chosen is not None and not isinstance(chosen, str):
        raise fields.refusal("with categorical_features, which does not record the number of columns")
    cutting = [MapColumns(function="floor")] if fields.get("_legacy_mode", False) else []
    columns = reader.taking(columns, len(fields.get("categories_")))
    handling = fields.choice("handle_unknown", ("error", "ignore", "infrequent_if_exist", "warn"), "error")
    if handling == "warn" and fields.is_older_than(1, 8):  # against its docs
        handling = "ignore"
    encoded = []
    for column, values, groups, dropped in zip(
        columns, _values(fields), _groups(fields), dropped_places(fields), strict=True
    ):
        count = max(groups) + 1 if groups else len(values)
        if count > len(values):
            raise ValueError("its OneHotEncoder has more groups than categories")
        kept = [place for place in range(count) if place != dropped]
        places = {place: number for number, place in enumerate(kept)}
        codes = [places.get(place, -1) for place in groups or range(count)]
        # The infrequent categories share the last place.
        unknown = places.get(count - 1, -1) if groups and handling != "ignore" else -1
        encoded.append(
            _categories(column, values, codes, None if handling == "error" else unknown, len(kept))
        )
    width = sum(each.width or 0 for each in encoded)
    return Step([*cutting, EncodeColumns(columns=tuple(encoded))], computed(width))


def dropped_places(fields: Fields) -> list[int | None]:
    """For each column, the place among its outputs that `drop` leaves out."""
    # Before 1.2.2, drop_idx_ itself counted the infrequent categories as one.
    places = fields.get("_drop_idx_after_grouping", fields.get("drop_idx_", None))
    return [None] * len(fields.get("categories_")) if places is None else as_list(places)


def _values(fields: Fields) -> list[list[Any]]:
    return [as_list(values) for values in fields.get("categories_")]


def _groups(fields: Fields) -> list[list[Any]]:
    """For each column with infrequent categories, the place of each category; else nothing."""
    if not fields.get("_infrequent_enabled", False):
        return [[] for _ in fields.get("categories_")]
    return [
        [] if places is None else as_list(places) for places in fields.get("_default_to_infrequent_mappings")
    ]


def _categories(
    column: Trace, values: Sequence[Any], codes: Sequence[float], unknown: float | None, width: int | None
) -> Categories:
    present = {
        column.number(value): code for value, code in zip(values, codes, strict=True) if not is_missing(value)
    }
    rounded = {spelling: code for number, code in present.items() for spelling in spellings(number)}
    table = rounded | present
    # A table cannot tell None from NaN. pandas reads an empty cell as NaN, which is sorted after None.
    missing = [code for value, code in zip(values, codes, strict=True) if is_missing(value)]
    column.is_used = True
    column.may_be_missing |= bool(missing) or unknown is not None
    column.refuses_other_words |= unknown is None
    return Categories(
        values=tuple(table),
        codes=tuple(map(float, table.values())),
        missing=float(missing[-1]) if missing else unknown,
        unknown=unknown,
        width=width,
    )
