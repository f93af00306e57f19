"""The closed table of scikit-learn's transformers, and the layers that each stands for."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from msgspec.structs import replace

from kimport.errors import InputError, nearest
from kimport.formats.pickles import encoders
from kimport.formats.pickles.fields import Fields, as_list
from kimport.formats.pickles.machine import Instance, Name
from kimport.formats.pickles.steps import (
    Columns,
    Entry,
    Reader,
    Step,
    computed,
    feature_names,
    is_estimator,
    is_missing,
    spellings,
)
from kimport.formats.pickles.values import Pickle, as_text, class_of, describe, name_of
from kimport.layers import tabular
from kimport.layers.base import Layer
from kimport.layers.network import Column

_PREPARING = ("sklearn.preprocessing", "sklearn.impute", "sklearn.decomposition")
_JOINING = ("sklearn.ColumnTransformer", "sklearn.FeatureUnion", "sklearn.Pipeline")


@dataclass(frozen=True)
class Transformer:
    kind: str
    layers: tuple[Layer, ...]  # they work on the last axis
    columns: tuple[Column, ...]  # that it takes; none where any number will do
    width: int | None  # of the result


def read_transformer(pickle: Pickle, estimator: Instance, *, inverse: bool) -> Transformer:
    """`transform` or `inverse_transform` as layers."""
    reader = Reader(pickle, _TABLE, inverse)
    layers, results = reader.step(estimator, [])
    for column in results:
        column.use(as_text=False)
    raw = reader.raw
    if any(column.is_text for column in raw):
        layers = [_cell_reader(raw), *layers]
    columns = (Column(c.name, bool(c.is_text), c.may_be_missing, c.is_used) for c in raw)
    return Transformer(name_of(estimator), tuple(layers), tuple(columns), len(results) or None)


def read_scaler_columns(pickle: Pickle, wanted: Sequence[str], *, inverse: bool) -> Transformer:
    """Some columns, by heading or by number from 1: a target is often scaled with the features."""
    whole = read_transformer(pickle, pickle.root, inverse=inverse)
    scalers = [layer for layer in whole.layers if isinstance(layer, tabular.ScaleColumns)]
    if len(scalers) < len(whole.layers):
        raise InputError(f"the columns of {describe(pickle.root)} cannot be taken one by one")
    known = {str(index + 1): index for index in range(len(whole.columns))}
    known |= {name: index for index, name in enumerate(feature_names(Fields(pickle, pickle.root)))}
    if missing := [name for name in wanted if name not in known]:
        raise InputError(f"{pickle.name} has no column {missing[0]!r}. {nearest(missing[0], known)}")

    def chosen(values: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(values[known[name]] for name in wanted) if values else ()

    layers = (
        replace(it, center=chosen(it.center), factor=chosen(it.factor), offset=chosen(it.offset))
        for it in scalers
    )
    return Transformer(whole.kind, tuple(layers), chosen(whole.columns), len(wanted))


def prepares_tables(pickle: Pickle, estimator: Instance) -> bool:
    """Whether it may transform columns, also in a way that kimport cannot read. A rival model does not."""
    if class_of(estimator) == "sklearn.Pipeline":
        estimator = Fields(pickle, estimator).get("steps")[-1][1]
    if not is_estimator(estimator):  # the last step may be the Keras model itself
        return True
    return estimator.maker.module.startswith(_PREPARING) or class_of(estimator) in _JOINING


def fitted_width(pickle: Pickle, estimator: Instance) -> int | None:
    """The number of columns that it takes, which scikit-learn records from 0.23 on."""
    fields = Fields(pickle, estimator)
    if fields.kind == "Pipeline" and isinstance(first := fields.get("steps")[0][1], Instance):
        fields = Fields(pickle, first)
    count = fields.get("n_features_in_", None)
    return count if isinstance(count, int) else None


def _cell_reader(columns: Columns) -> Layer:
    return tabular.ReadCells(
        words=tuple(tuple(column.words) if column.is_text else None for column in columns),
        strict=tuple(i for i, column in enumerate(columns) if column.is_text and column.refuses_other_words),
        unused=tuple(i for i, column in enumerate(columns) if not column.is_used),
        headings=tuple(column.name for column in columns),
    )


def _standard_scaler(reader: Reader, fields: Fields, columns: Columns) -> Step:
    center = fields.numbers("mean_") if fields.get("with_mean") else None
    spread = "std_" if "std_" in fields else "scale_"  # renamed in 0.17
    return reader.scale(columns, center, 1 / fields.numbers(spread) if fields.get("with_std") else None)


def _robust_scaler(reader: Reader, fields: Fields, columns: Columns) -> Step:
    center = fields.numbers("center_") if fields.get("with_centering") else None
    return reader.scale(columns, center, 1 / fields.numbers("scale_") if fields.get("with_scaling") else None)


def _min_max_scaler(reader: Reader, fields: Fields, columns: Columns) -> Step:
    low, high = map(float, fields.get("feature_range"))
    clip = (low, high) if fields.get("clip", False) else None
    return reader.scale(columns, None, fields.numbers("scale_"), fields.numbers("min_"), clip)


def _max_abs_scaler(reader: Reader, fields: Fields, columns: Columns) -> Step:
    clip = (-1.0, 1.0) if fields.get("clip", False) else None
    return reader.scale(columns, None, 1 / fields.numbers("scale_"), None, clip)


def _normalizer(reader: Reader, fields: Fields, columns: Columns) -> Step:
    norm = fields.choice("norm", ("l1", "l2", "max"))
    layer = tabular.NormalizeRows(
        norm="signed_max" if norm == "max" and fields.is_older_than(0, 23) else norm,
        least=0.0 if fields.is_older_than(1, 0) else 10 * math.ulp(1),
    )
    return Step([layer], reader.numeric(columns, fields.get("n_features_in_", None)))


def _pca(reader: Reader, fields: Fields, columns: Columns) -> Step:
    components, mean = fields.numbers("components_", 2), fields.numbers("mean_")
    spread = np.ones(len(components))
    if fields.get("whiten"):
        spread = np.maximum(np.sqrt(fields.numbers("explained_variance_")), math.ulp(1))
    if (len(spread), len(mean)) != components.shape:
        raise ValueError("the arrays of a PCA differ in length")
    matrix = components * spread[:, None] if reader.inverse else components.T / spread
    center, offset = ((), tuple(mean.tolist())) if reader.inverse else (tuple(mean.tolist()), ())
    reader.numeric(columns, len(matrix))
    layer = tabular.ProjectColumns(matrix=tuple(map(tuple, matrix.tolist())), center=center, offset=offset)
    return Step([layer], computed(matrix.shape[1]))


def _power_transformer(reader: Reader, fields: Fields, columns: Columns) -> Step:
    method = fields.choice("method", ("yeo-johnson", "box-cox"))
    powers = tuple(fields.numbers("lambdas_").tolist())
    layer = tabular.PowerColumns(powers=powers, is_box_cox=method == "box-cox", inverse=reader.inverse)
    scaler = fields.get("_scaler") if fields.get("standardize") else None
    scaling, columns = reader.step(scaler, reader.numeric(columns, len(powers)))
    return Step([*scaling, layer] if reader.inverse else [layer, *scaling], columns)


def _imputer(reader: Reader, fields: Fields, columns: Columns) -> Step:
    if fields.get("axis", 0) != 0:
        raise fields.refusal("that fills in along rows")
    statistics, mark = fields.listed("statistics_"), as_text(fields.get("missing_values"))
    mark = None if fields.kind == "Imputer" and mark == "NaN" else mark
    columns, keeps_empty = reader.taking(columns, len(statistics)), fields.get("keep_empty_features", False)
    kept = [index for index, value in enumerate(statistics) if keeps_empty or not is_missing(value)]
    flagged = []
    if fields.get("add_indicator", False):
        flagged = Fields(reader.pickle, fields.get("indicator_")).listed("features_")
    for column in [columns[index] for index in (*kept, *flagged)]:
        column.is_used = True
        column.may_be_missing |= is_missing(mark)
    marks = [spellings(column.number(mark)) for column in columns]
    layer = tabular.Impute(
        marks=tuple(each[0] for each in marks),
        rounded_marks=tuple(each[-1] for each in marks),
        fills=tuple(column.number(value) for column, value in zip(columns, statistics, strict=True)),
        kept=tuple(kept),
        flagged=tuple(flagged),
    )
    return Step([layer], [*(columns[index] for index in kept), *computed(len(flagged))])


def _function_transformer(reader: Reader, fields: Fields, columns: Columns) -> Step:
    prefix = "inverse_" if reader.inverse else ""
    function, count = fields.get(f"{prefix}func", None), fields.get("n_features_in_", None)
    if function is None:  # also how a ColumnTransformer holds "passthrough", from 1.4 on
        return Step([], columns if columns or count is None else reader.taking(columns, count))
    match function:
        case Instance(Name("numpy.core", "_ufunc_reconstruct"), (_, str(name))):
            function = Name("numpy", name)
    package, _, name = class_of(function).partition(".")
    has_arguments = fields.get("inv_kw_args" if reader.inverse else "kw_args", None)
    if not isinstance(function, Name) or package != "numpy" or name not in tabular.FUNCTIONS or has_arguments:
        raise fields.refusal(f"that calls {package}.{name}, which is code that the file does not hold")
    return Step([tabular.MapColumns(function=cast(tabular.Function, name))], reader.numeric(columns, count))


def _pipeline(reader: Reader, fields: Fields, columns: Columns) -> Step:
    steps = [estimator for _, estimator in fields.get("steps")]
    layers = []
    for estimator in reversed(steps) if reader.inverse else steps:
        added, columns = reader.step(estimator, columns)
        layers += added
    return Step(layers, columns)


def _column_transformer(reader: Reader, fields: Fields, columns: Columns) -> Step:
    parts, names = fields.get("transformers_"), feature_names(fields)
    places = {name: place for place, name in enumerate(names)}
    known = fields.get("_transformer_to_input_indices", None)  # from 1.0 on
    count = fields.get("n_features_in_", None) or fields.get("_n_features", None) or len(names or columns)
    if not count:  # 0.20 does not record it, but lists the columns that remain
        count = 1 + max(max(_positions(fields, chosen, places, 1 << 12), default=0) for _, _, chosen in parts)
    columns, weights = reader.taking(columns, count), fields.get("transformer_weights", None) or {}
    branches: list[Layer] = []
    results: Columns = []
    for name, estimator, chosen in parts:
        if isinstance(estimator, str) and estimator == "drop":
            continue
        positions = _positions(fields, known[name] if known else chosen, places, count)
        if not positions:
            continue
        layers, made = reader.step(estimator, [columns[position] for position in positions])
        if weights.get(name) is not None:
            weighted, made = reader.scale(made, factor=np.full(len(made), float(weights[name])))
            layers += weighted
        steps = tuple(replace(layer, name=f"step_{number}") for number, layer in enumerate(layers, 1))
        branches.append(
            tabular.ColumnBranch(name=f"branch_{len(branches) + 1}", columns=tuple(positions), steps=steps)
        )
        results += made
    if not results:
        raise fields.refusal("that drops every column")
    return Step([tabular.JoinColumns(branches=tuple(branches))], results)


def _positions(fields: Fields, chosen: Any, places: Mapping[str, int], count: int) -> list[int]:
    """The columns that names, numbers, booleans or a slice choose."""

    def position(column: Any) -> int:
        if isinstance(column, str) and column not in places:
            raise fields.refusal(
                f"that takes the column {column!r:.80}, but does not record the columns' order"
            )
        return places[column] if isinstance(column, str) else range(count)[column]

    if isinstance(chosen, slice):
        start = position(chosen.start) if isinstance(chosen.start, str) else chosen.start
        stop = position(chosen.stop) + 1 if isinstance(chosen.stop, str) else chosen.stop  # as pandas's loc
        positions = range(count)[start : stop : chosen.step]
        fields.pickle.spend(len(positions))
        return list(positions)
    listed = [chosen] if isinstance(chosen, str | int) else as_list(chosen)
    if listed and all(isinstance(flag, bool) for flag in listed):
        return [index for index, flag in enumerate(listed) if flag]
    return list(map(position, listed))


_ENCODER = (
    "categories _categories dtype min_frequency max_categories _infrequent_indices _missing_indices "
    "unknown_value"
)
_IMPUTER = "strategy fill_value indicator_ _fit_dtype _fill_dtype"
_TABLE = {
    "StandardScaler": Entry(_standard_scaler, "mean_ var_ scale_ std_", has_inverse=True),
    "MinMaxScaler": Entry(
        _min_max_scaler, "data_min_ data_max_ data_range_ data_min data_range", has_inverse=True
    ),
    "MaxAbsScaler": Entry(_max_abs_scaler, "max_abs_", has_inverse=True),
    "RobustScaler": Entry(_robust_scaler, "center_ scale_ quantile_range unit_variance", has_inverse=True),
    "PowerTransformer": Entry(_power_transformer, "_scaler", has_inverse=True),
    "Normalizer": Entry(_normalizer, ""),
    "SimpleImputer": Entry(_imputer, _IMPUTER),
    "Imputer": Entry(_imputer, _IMPUTER),  # its forerunner, up to 0.21
    "PCA": Entry(
        _pca,
        "n_components n_components_ svd_solver _fit_svd_solver tol iterated_power n_oversamples random_state "
        "power_iteration_normalizer noise_variance_ n_samples_ n_features_ explained_variance_ "
        "explained_variance_ratio_ singular_values_",
        has_inverse=True,
    ),
    "OneHotEncoder": Entry(
        encoders.one_hot,
        f"{_ENCODER} drop sparse sparse_output feature_name_combiner _n_features_outs n_values _n_values "
        "_n_values_ _active_features_ _feature_indices_",
    ),
    "OrdinalEncoder": Entry(encoders.ordinal, _ENCODER),
    "FunctionTransformer": Entry(
        _function_transformer,
        "func inverse_func kw_args inv_kw_args validate _validate accept_sparse check_inverse pass_y "
        "feature_names_out",
        has_inverse=True,
    ),
    "Pipeline": Entry(_pipeline, "memory transform_input", has_inverse=True),
    "ColumnTransformer": Entry(
        _column_transformer,
        "transformers remainder _remainder _columns _n_features _feature_names_in _df_columns "
        "_only_str_columns _name_to_fitted_passthrough sparse_threshold sparse_output_ n_jobs "
        "_has_str_cols output_indices_ verbose_feature_names_out force_int_remainder_cols",
    ),
}
