"""Class names, and the best classes of each example."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kimport.data.dataset import Dataset, reading
from kimport.data.models import output_slots
from kimport.data.options import DEFAULT_READING, ReadOptions, shown
from kimport.data.outputs import rows_of
from kimport.data.tables import read_lines
from kimport.errors import InputError
from kimport.formats.companions import read_pickled_labels
from kimport.graph import ops
from kimport.model import Model


class Guess(NamedTuple):
    name: str  # of the example
    rank: int  # from 1
    number: int  # of the class
    label: str
    score: float


def read_labels(path: Path, options: ReadOptions = DEFAULT_READING) -> list[str]:
    """A name a line; or in JSON or a pickle a list, a dict such as `class_indices`, or an encoder."""
    labels: Any = read_pickled_labels(str(path))
    if labels is None and path.suffix.lower() != ".json":
        return [line.strip() for line in read_lines(path, options).read().tolist() if line.strip()]
    if labels is None:
        with reading(path, ValueError, RecursionError):
            labels = json.loads(path.read_text(options.encoding))
    if isinstance(labels, list) and labels and all(map(_is_numbered_name, labels)):
        labels = dict(labels)
    if isinstance(labels, dict):
        if all(isinstance(number, int) for number in labels.values()):
            labels = _by_number(labels, path)
        labels = {str(number): label for number, label in labels.items()}
        labels = [labels.get(str(number)) for number in range(len(labels))]
    if not isinstance(labels, list) or None in labels:
        raise InputError(f"{path} must hold a list of names, or an object that pairs names with 0, 1, 2 ...")
    return [str(label[-1] if isinstance(label, list | tuple) and label else label) for label in labels]


def _is_numbered_name(item: Any) -> bool:
    """As `class_indices.items()` and `enumerate` give them."""
    return isinstance(item, list | tuple) and list(map(type, item)) in ([str, int], [int, str])


def _by_number(pairs: dict[Any, int], path: Path) -> dict[Any, Any]:
    """Where both sides are numbers, the classes' own are those that count from 0."""
    turned, counting = {number: label for label, number in pairs.items()}, set(range(len(pairs)))
    if pairs.keys() == turned.keys() == counting and pairs != turned:
        raise InputError(f"{path} pairs numbers with numbers, so either side may be the names. Give a list.")
    return pairs if pairs.keys() == counting else turned


def check_classifier(model: Model, labels: Sequence[str] | None) -> None:
    outputs = output_slots(model)
    shape = outputs[0].shape
    if len(outputs) > 1 or len(shape) < 2 or set(shape[1:-1]) - {1} or outputs[0].dtype == "string":
        raise InputError(
            f"--top and --labels need one output of (batch, classes), not {shown(outputs)}. Try --outputs."
        )
    if labels is not None and shape[-1] not in (None, len(labels)) and (shape[-1], len(labels)) != (1, 2):
        raise InputError(f"there are {len(labels)} labels, but the model scores {shape[-1]} classes")
    if shape[-1] == 1 and len(labels or ()) != 1 and isinstance(model.graph.outputs[0].node.op, ops.Linear):
        raise InputError(
            f"{outputs[0].name!r} is one value with no activation: a logit or a quantity, not a probability. "
            "Leave out --top and --labels."
        )


def best_classes(
    scores: Dataset, names: Sequence[str] | None, labels: Sequence[str] | None, top: int
) -> Iterator[list[Guess]]:
    """For each example, its `top` classes, the best first."""
    for index, row in enumerate(map(np.ravel, rows_of(scores))):
        if len(row) == 1 and len(labels or ()) != 1:  # a sigmoid gives the probability of class 1
            if not 0 <= row[0] <= 1:
                raise InputError(f"to choose a class, one output must be a probability, not {row[0]:.3g}")
            row = np.array([1 - row[0], row[0]])
        name = str(index) if names is None else names[index]
        ranked = np.argsort(-row.astype(float), kind="stable")[:top].tolist()
        yield [
            Guess(name, rank, number, labels[number] if labels else str(number), float(str(row[number])))
            for rank, number in enumerate(ranked, 1)
        ]
