"""Keras's `evaluate`, with a score for each example too."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from kimport.backends.jax.tracing import exact_types
from kimport.dialects.scoring import scoring_rules
from kimport.execution.executor import KERAS_BATCH
from kimport.execution.inputs import positive
from kimport.execution.runnable import stateful_batch
from kimport.graph import Array
from kimport.model import Model, require_model
from kimport.training.objective import Objective
from kimport.training.sums import Sums
from kimport.training.targets import Labels, Target


class OutputScore(NamedTuple):
    loss: float  # before its loss weight, and without penalties
    accuracy: float | None


@dataclass(frozen=True)
class Evaluation:
    """Accuracy is None where no output classifies. For several that do, it is their mean."""

    loss: float  # penalties included
    accuracy: float | None
    penalty: float
    outputs: dict[str, OutputScore]
    per_example_loss: Array  # what each example scores alone, penalties included
    per_example_accuracy: Array | None

    def __iter__(self) -> Iterator[float | None]:
        """For `loss, accuracy = evaluate(...)`, as in Keras."""
        return iter((self.loss, self.accuracy))

    def to_dict(self) -> dict[str, Any]:
        """The totals, as JSON data."""
        outputs = {name: score._asdict() for name, score in self.outputs.items()}
        return {"loss": self.loss, "accuracy": self.accuracy, "penalty": self.penalty, "outputs": outputs}


def evaluate(
    model: Model,
    x: Any,
    y: Any,
    batch_size: int | None = None,
    *,
    loss: Any = None,
    loss_weights: Any = None,
    sample_weight: Any = None,
    mask: Any = None,
    labels_mask: Any = None,
    penalties: bool = True,
) -> Evaluation:
    """Loss and accuracy, as the Keras that wrote the file computes them. Masked steps are left out.

    Like Keras, this averages over batches, 32 rows by default, which matters with masks.
    `loss` is a Keras name or config, a JAX function, or a list or dict of them; by default the file's.
    `mask` is as for `predict`, and `labels_mask` marks the positions of an output that have a label.

    >>> loss, accuracy = kimport.evaluate(model, x, y)
    """
    require_model(model)
    usual = stateful_batch(model) or KERAS_BATCH
    size = usual if batch_size is None else positive("batch_size", batch_size)
    source = model.source
    rules = scoring_rules(source.keras_version, source.keras_backend, source.training_config or {})
    labels = Labels(y, sample_weight, labels_mask)
    objective = Objective(
        model, x, labels, loss=loss, loss_weights=loss_weights, mask=mask, rules=rules, penalties=penalties
    )
    results = objective.variant.executor.run_as_loaded(objective.arguments, size, model.settings.seed)
    with exact_types():
        sums, activity = jax.tree.map(np.float64, jax.jit(objective.sums)(results, objective.labels))
    objective.check_classes([own.strays for own in sums])
    sheet = _Sheet(objective, sums, activity, float(objective.weight_penalty(model.params)))
    return sheet.evaluation(size)


def _ratio(top: Any, bottom: Any) -> Any:
    return top / np.where(bottom == 0, 1, bottom)


@dataclass(frozen=True)
class _Sheet:
    """Each example's sums, which add up to the scores for batches of any size."""

    objective: Objective
    sums: Sequence[Sums]
    activity: Array
    weight_penalty: float

    def evaluation(self, batch_size: int) -> Evaluation:
        rows = self._added(np.ones(self.objective.rows), batch_size)
        rows = rows if self.objective.rules.weighs_batches else np.ones_like(rows)
        outputs, hits = {}, []
        for target, own in zip(self.objective.targets, self.sums, strict=True):
            loss = float(np.average(self._losses(target, own, batch_size), weights=rows))
            outputs[target.name] = OutputScore(
                loss, self._accuracy(own, batch_size) if target.has_accuracy else None
            )
            hits += [_ratio(own.correct, own.judged)] * target.has_accuracy
        accuracies = [score.accuracy for score in outputs.values() if score.accuracy is not None]
        return Evaluation(
            float(np.average(self._totals(batch_size), weights=rows)),
            float(np.mean(accuracies)) if hits else None,
            float(np.average(self._penalties(batch_size), weights=rows)),
            outputs,
            self._totals(1),
            np.mean(hits, axis=0) if hits else None,
        )

    def _added(self, values: Array, size: int) -> Array:
        return np.add.reduceat(values, np.arange(0, len(values), size))

    def _mean(self, values: Array, size: int) -> Array:
        return np.asarray(self._added(values, size) / self._added(np.ones_like(values), size))

    def _losses(self, target: Target, own: Sums, size: int) -> Any:
        if target.loss.is_summed:
            return self._added(own.loss, size)
        share = self._mean(own.weighted, size) if self.objective.rules.normalizes_each_batch else 1
        return _ratio(self._added(own.loss, size), self._added(own.divisor, size) * share)

    def _penalties(self, size: int) -> Array:
        combine = self._added if self.objective.rules.sums_activity else self._mean
        return combine(self.activity, size) + self.weight_penalty

    def _totals(self, size: int) -> Array:
        pairs = zip(self.objective.targets, self.sums, strict=True)
        return self._penalties(size) + sum(t.weight * self._losses(t, own, size) for t, own in pairs)

    def _accuracy(self, own: Sums, size: int) -> float:
        if not self.objective.rules.normalizes_each_batch:
            return float(_ratio(own.correct.sum(), own.judged.sum()))
        shares = _ratio(self._added(own.correct, size), self._added(own.judged, size))
        return float(np.average(shares, weights=self._added(np.ones_like(own.judged), size)))
