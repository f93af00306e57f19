"""The class names in a pickle."""

from typing import Any

from kimport.errors import InputError
from kimport.formats.pickles import encoders
from kimport.formats.pickles.fields import Fields, as_list
from kimport.formats.pickles.machine import Instance, Name
from kimport.formats.pickles.values import Pickle, as_text, class_of, describe, is_array

_WITH_CLASSES = ("sklearn.LabelEncoder", "sklearn.LabelBinarizer", "sklearn.MultiLabelBinarizer")
_WITH_CATEGORIES = ("sklearn.OneHotEncoder", "sklearn.OrdinalEncoder")


def is_label_encoder(value: Any) -> bool:
    return isinstance(value, Instance) and class_of(value) in _WITH_CLASSES


def is_encoder(value: Any) -> bool:
    return is_label_encoder(value) or class_of(value) in _WITH_CATEGORIES


def read_labels(pickle: Pickle, value: Any) -> list[Any] | dict[Any, Any]:
    """A list of names, or a dict that pairs names and numbers."""
    if is_encoder(value):
        return _classes(Fields(pickle, value))
    labels = pickle.plain(value)
    if isinstance(labels, dict):
        labels = {as_text(name): as_text(item) for name, item in labels.items()}
    elif isinstance(labels, list | tuple) or is_array(value) or class_of(value) == "pandas._new_Index":
        labels = as_list(labels)
    items = [*labels, *labels.values()] if isinstance(labels, dict) else labels
    if not isinstance(items, list) or any(isinstance(item, Instance | Name | dict) for item in items):
        raise InputError(
            f"{pickle.name} holds {describe(value)}, not a list, a dict or an encoder of class names."
        )
    return labels  # type: ignore[no-any-return]


def _classes(fields: Fields) -> list[Any]:
    if "categories_" not in fields:
        return fields.listed("classes_")
    columns = fields.get("categories_")
    if len(columns) != 1:
        raise fields.refusal(f"of {len(columns)} columns, which is for features and not for classes")
    classes = as_list(columns[0])
    # One output stands for the second of two classes.
    is_binary = len(classes) == 2 and encoders.dropped_places(fields) == [0]
    if fields.get("_infrequent_enabled", False) or not (
        is_binary or encoders.dropped_places(fields) == [None]
    ):
        raise fields.refusal("that drops or merges classes, so they are not the model's outputs one by one")
    return classes
