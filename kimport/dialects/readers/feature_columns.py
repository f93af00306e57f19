"""Readers of the layers that hold TensorFlow's feature columns."""

from functools import partial
from typing import Any

from kimport.dialects.context import Context, Reader, SavedLayer
from kimport.dialects.models.nodes import input_entry
from kimport.errors import UnsupportedError
from kimport.formats.configs.keras_config import objects
from kimport.layers import feature_columns as columns
from kimport.layers.base import Layer, Path
from kimport.layers.records import build, field_types

Entry = dict[str, Any]

# Each kind, and how TensorFlow names it after its key or the column inside it.
_COLUMNS: dict[type[Layer], str] = {
    columns.BucketizedColumn: "{}_bucketized",
    columns.CrossedColumn: "{}",
    columns.EmbeddingColumn: "{}_embedding",
    columns.HashedCategoricalColumn: "{}",
    columns.IdentityCategoricalColumn: "{}",
    columns.IndicatorColumn: "{}_indicator",
    columns.NumericColumn: "{}",
    columns.SequenceCategoricalColumn: "{}",
    columns.SequenceNumericColumn: "{}",
    columns.VocabularyListCategoricalColumn: "{}",
    columns.WeightedCategoricalColumn: "{}_weighted_by_{}",
}
_KINDS = {kind.__name__: kind for kind in _COLUMNS}
# These are for parsing records, and for starting to train.
_INERT_KEYS = {"dtype", "default_value", "initializer", "ckpt_to_load_from", "tensor_name_in_ckpt"}


def _read_features(kind: type[Layer], context: Context, source: SavedLayer) -> Layer:
    found = (_read_column(context, entry, source.path) for entry in source.config["feature_columns"])
    return context.record(kind, source, feature_columns=tuple(sorted(found, key=lambda column: column.name)))


def _read_column(context: Context, entry: Entry | str, path: Path) -> Layer:
    if isinstance(entry, str):
        return columns.RawFeature(entry, name=entry)
    if (kind := _KINDS.get(entry["class_name"])) is None:
        is_file = entry["class_name"] == "VocabularyFileCategoricalColumn"
        reason = "names a file, which kimport never opens" if is_file else "is custom code"
        raise UnsupportedError(f"its {entry['class_name']} {reason}. Rebuild it with another kind of column")
    config = dict(entry["config"])
    if config.pop("normalizer_fn", None) is not None:
        raise UnsupportedError(
            f"the normalizer_fn of its column {config.get('key')!r} is custom code, which is not in the "
            "file. In Keras, apply it to the data beforehand, or replace it with a Normalization layer"
        )
    if unknown := config.keys() - field_types(kind).keys() - _INERT_KEYS:
        raise UnsupportedError(f"kimport does not know the setting {min(unknown)!r} of its {kind.__name__}")
    stem = config.get("key")
    for key in config.keys() & {"source_column", "categorical_column"}:
        config[key] = _read_column(context, config[key], path)
        stem = config[key].name
    if "keys" in config:
        keys = [_read_column(context, key, path) for key in _crossed_keys(config)]
        # TensorFlow hashes its sparse operands, the columns, before the dense ones.
        config["keys"] = tuple(sorted(keys, key=lambda key: isinstance(key, columns.RawFeature)))
        stem = "_X_".join(sorted(key.name for key in keys))
    fields = {key: value for key, value in config.items() if key in field_types(kind) and value is not None}
    return build(kind, {**fields, "name": _COLUMNS[kind].format(stem, config.get("weight_feature_key"))})


def _crossed_keys(config: Entry) -> list[Entry | str]:
    """A cross inside a cross only lends its keys."""
    found: list[Entry | str] = []
    for key in config["keys"]:
        is_cross = isinstance(key, dict) and key["class_name"] == "CrossedColumn"
        found += _crossed_keys(key["config"]) if is_cross else [key]
    return found


def implied_inputs(entry: Entry, shapes: Any) -> dict[str, Entry]:
    """The input layers, by feature, of a Sequential model that starts with `entry`; none for other layers."""
    if entry["class_name"] not in READERS:
        return {}
    declared: dict[str, tuple[list[Any], str]] = {}
    for item in objects(entry["config"]["feature_columns"]):
        dtype = item.get("dtype", "int64")
        if "key" in item:
            is_number = "shape" in item  # a float may well be given for a column of integers
            declared[item["key"]] = item.get("shape", [1]), "float32" if is_number else dtype
        if "weight_feature_key" in item:
            declared[item["weight_feature_key"]] = [1], "float32"
        for key in item.get("keys", []):
            if isinstance(key, str):
                declared.setdefault(key, ([1], "string"))
    inputs = {}
    for key, (shape, dtype) in sorted(declared.items()):
        recorded = shapes.get(key) if isinstance(shapes, dict) else None
        shape = recorded[1:] if recorded and len(recorded) > 1 else shape
        inputs[key] = input_entry(key, [None, *shape], dtype)
    return inputs


READERS: dict[str, Reader] = {
    kind.__name__: partial(_read_features, kind) for kind in (columns.DenseFeatures, columns.SequenceFeatures)
}
