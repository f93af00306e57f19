"""What a model answers for one example, in a few lines."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kimport.data.blocks import predict_block
from kimport.data.dataset import Array, Dataset
from kimport.data.labels import best_classes, check_classifier
from kimport.data.models import as_argument
from kimport.model import Model

_BEST_CLASSES = 5
_FIRST_VALUES = 10


class Line(NamedTuple):
    label: str
    value: str
    share: float | None = None  # of a probability


class Prediction(NamedTuple):
    output: str
    caption: str
    lines: list[Line]


def predictions_for(
    model: Model, inputs: Sequence[Array], row: int, labels: Sequence[str] | None = None
) -> list[Prediction]:
    """For each output, its best classes if it has labels or sums to 1, and otherwise its first values."""
    if labels is not None:
        check_classifier(model, labels)
    if model.rows_are_independent(as_argument(inputs)):
        inputs, row = [x[row : row + 1] for x in inputs], 0
    predictions = []
    for name, y in zip(model.output_names, predict_block(model, inputs), strict=True):
        values = np.asarray(y[row] if y.shape[:1] == (len(inputs[0]),) else y)
        is_softmax = values.size > 1 and _are_probabilities(values) and abs(values.sum() - 1) < 0.01
        is_ranked = labels is not None or (is_softmax and values.squeeze().ndim == 1)
        predictions.append(_ranked(name, values, labels) if is_ranked else _listed(name, values))
    return predictions


def _are_probabilities(values: Array) -> bool:
    return values.dtype.kind not in "OSUTbiu" and bool(((values >= 0) & (values <= 1)).all())


def _ranked(name: str, scores: Array, labels: Sequence[str] | None) -> Prediction:
    (guesses,) = best_classes(Dataset.of(scores[None]), None, labels, _BEST_CLASSES)
    has_bars = _are_probabilities(scores)
    lines = [
        Line(
            each.label if labels else f"class {each.label}",
            f"{each.score:.4g}",
            each.score if has_bars else None,
        )
        for each in guesses
    ]
    return Prediction(name, "the best classes", lines)


def _listed(name: str, values: Array) -> Prediction:
    lines = [
        Line(str(list(place)), f"{values[place]:.6g}" if values.dtype.kind == "f" else str(values[place]))
        for place, _ in zip(np.ndindex(values.shape), range(_FIRST_VALUES), strict=False)
    ]
    cut = f", the first {len(lines)} of {values.size:,} values" if len(lines) < values.size else ""
    return Prediction(name, f"{values.shape}{cut}", lines)
