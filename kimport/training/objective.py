"""A model, labelled data and losses, checked against each other: what `evaluate` and `fit` share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kimport.dialects.scoring import ScoringRules
from kimport.errors import InputError
from kimport.execution import fresh_state
from kimport.graph import Tensor, TensorType, ops, passes
from kimport.layers.model_graph import Lowered
from kimport.model import Model
from kimport.surgery.masking import Masked, Variant, arguments_of, signature_of
from kimport.training.losses import Loss, read_loss
from kimport.training.penalties import activity_penalties, weigh, weight_penalties
from kimport.training.targets import Labels, fitted_labels, for_each_output, numbers


class Sums(NamedTuple):
    """For each example, over one output's positions."""

    loss: Any
    divisor: Any  # the positions that the mean loss is taken over
    weighted: Any  # the share of positions whose sample weight is not zero
    correct: Any
    scored: Any
    strays: Any  # class numbers that the output does not have


@dataclass(frozen=True)
class Target:
    index: int  # of the output
    name: str
    loss: Loss
    weight: float


class Objective:
    def __init__(
        self,
        model: Model,
        x: Any,
        labels: Labels,
        *,
        loss: Any,
        loss_weights: Any,
        mask: Any,
        rules: ScoringRules,
        penalties: bool,
    ) -> None:
        """`labels` are as the caller gave them: each an array, or a list or dict for several outputs."""
        self.rules, self._has_penalties = rules, penalties
        self.dtype = "float64" if model.settings.dtype == "float64" else "float32"
        inputs = model.masking.inputs(x, mask)
        self.arguments, self.rows = arguments_of(inputs), len(inputs[0].values)
        if not self.rows:
            raise InputError("there are no examples to score")
        self._outputs = len(model.output_names)
        self._logits: dict[
            tuple[int, str], int
        ] = {}  # by output and activation, their place among the results
        self.variant = Variant(model, signature_of(inputs), self._extras)
        self._penalized = (
            list(weight_penalties(model.network, model.lowered, rules.penalizes_frozen)) if penalties else []
        )
        self.targets: list[Target] = []
        self.labels: list[Labels] = []
        self._add_targets(model, labels, *_losses(model, loss, loss_weights))

    def _extras(self, lowered: Lowered) -> list[Tensor]:
        logits = []
        for index, y in enumerate(lowered.graph.outputs):
            if self.rules.uses_logits and (kind := _final_activation(y)):
                self._logits[index, kind] = self._outputs + len(logits)
                logits.append(y.node.operands[0])
        return [*logits, *(activity_penalties(lowered) if self._has_penalties else ())]

    def _add_targets(
        self, model: Model, given: Labels, losses: Sequence[Any], weights: Sequence[Any]
    ) -> None:
        names, graph = model.output_names, self.variant.graph
        fields = [
            for_each_output(field, names, what)
            for field, what in zip(given, ("y", "sample_weight", "labels_mask"), strict=True)
        ]
        arrays = [*self.arguments, *fresh_state(graph, self.rows)]
        outputs = passes.specialize(graph, [TensorType.of(array) for array in arrays]).outputs
        for index, (name, loss, weight, *parts) in enumerate(
            zip(names, losses, weights, *fields, strict=True)
        ):
            if loss is None:
                continue
            if parts[0] is None:
                raise InputError(f"y has no labels for the output {name!r}")
            values, *rest = (
                part if part is None else numbers(part, f"what is given for {name!r}", self.dtype)
                for part in parts
            )
            assert values is not None
            labels = Labels(model.masking.layout.to_keras(values, model.lowered.graph.outputs[index]), *rest)
            fitted, labels = fitted_labels(read_loss(loss), labels, outputs[index].shape, name, self.rules)
            self.targets.append(
                Target(
                    index,
                    name,
                    fitted,
                    1.0 if weight is None else float(numbers(weight, "a loss weight", "float64").sum()),
                )
            )
            self.labels.append(labels)

    def sums(self, results: Sequence[Any], labels: Sequence[Labels]) -> tuple[list[Sums], jax.Array]:
        """From the variant's results for some rows: each target's sums, and each row's activity penalty."""
        outputs = self.variant.outputs(results)
        activity = jnp.zeros(len(labels[0].values), self.dtype)
        for extra in outputs[self._outputs + len(self._logits) :]:
            activity += extra.values
        return [
            self._score(target, outputs, own) for target, own in zip(self.targets, labels, strict=True)
        ], activity

    def weight_penalty(self, params: Mapping[str, Mapping[str, Any]]) -> Any:
        terms = (
            weigh(penalty, abs(params[path][name].astype(self.dtype)))
            for path, name, penalty in self._penalized
        )
        return sum(term.sum() for term in terms)

    def _score(self, target: Target, outputs: Sequence[Masked], labels: Labels) -> Sums:
        loss, output = target.loss, outputs[target.index]
        found = jnp.moveaxis(output.values, loss.axis, -1).astype(self.dtype)
        counted = jnp.broadcast_to(labels.valid, found.shape[:-1])
        if output.valid is not None:
            counted &= output.valid.any(loss.axis)
        scored = (
            counted if output.keras_mask is None else counted & _extended(output.keras_mask, counted.ndim)
        )
        wanted = jnp.where(_extended(scored, labels.values.ndim), labels.values, 0)
        values = self._values(target, outputs, wanted, found) * labels.weights
        is_sparse = wanted.ndim < found.ndim

        def total(array: jax.Array) -> jax.Array:
            return array.reshape(len(array), -1).sum(1, dtype=self.dtype)

        return Sums(
            total(jnp.where(scored, values, 0)),
            total(counted if self.rules.counts_masked_steps else scored),
            total(labels.weights != 0) / np.prod(labels.weights.shape[1:]),
            total(jnp.where(scored, self._correct(loss, wanted, found), 0)),
            total(scored),
            total(is_sparse & ~((wanted >= 0) & (wanted < found.shape[-1]))),
        )

    def _values(
        self, target: Target, outputs: Sequence[Masked], wanted: jax.Array, found: jax.Array
    ) -> jax.Array:
        """The loss at each position."""
        loss, options = target.loss, target.loss.options
        activation = "sigmoid" if loss.name.startswith("binary") else f"softmax{loss.axis % found.ndim}"
        if loss.name.endswith("crossentropy") and (place := self._logits.get((target.index, activation))):
            found = jnp.moveaxis(outputs[place].values, loss.axis, -1).astype(self.dtype)
            options = {**options, "from_logits": True}
        values = loss.function(
            wanted.astype("int32") if wanted.ndim < found.ndim else wanted, found, **options
        )
        if jnp.shape(values) not in (found.shape[:-1], found.shape):
            raise InputError(
                f"a loss function must return a value for each position, {found.shape[:-1]}, not {jnp.shape(values)}"
            )
        if loss.name == "cosine_similarity" and self.rules.averages_cosine:
            return values / found.shape[-1]
        return values if values.ndim < found.ndim else values.mean(-1)

    def _correct(self, loss: Loss, wanted: jax.Array, found: jax.Array) -> jax.Array:
        if found.shape[-1] == 1 or (self.rules.accuracy_follows_loss and loss.name == "binary_crossentropy"):
            return ((found > 0.5) == wanted).mean(-1)
        if wanted.shape == found.shape:
            return found.argmax(-1) == wanted.argmax(-1)
        return found.argmax(-1) == (wanted if wanted.ndim < found.ndim else wanted[..., 0])


def _extended(mask: Any, rank: int) -> Any:
    """A mask over leading axes, with exactly `rank` axes."""
    mask = mask.any(tuple(range(rank, mask.ndim)))
    return mask.reshape(*mask.shape, *[1] * (rank - mask.ndim))


def _final_activation(y: Tensor) -> str | None:
    op = y.node.op
    if isinstance(op, ops.Softmax) and not op.log:
        return f"softmax{op.axis}"
    return "sigmoid" if op == ops.Activation("sigmoid") else None


def _losses(model: Model, loss: Any, weights: Any) -> tuple[list[Any], list[Any]]:
    """Each output's loss and its weight: the caller's, or else those that the model was compiled with."""
    config, names, what = model.source.training_config or {}, model.output_names, "loss"
    if loss is None:
        loss, what = config.get("loss"), "the file's loss (pass loss= to replace it)"
        weights = config.get("loss_weights") if weights is None else weights
    losses = for_each_output(loss, names, what, shared=True)
    if all(item is None for item in losses):
        raise InputError(
            "the file records no loss. Pass one, such as loss='categorical_crossentropy' (--loss)."
        )
    return losses, for_each_output(weights, names, "loss_weights", shared=True)


def check_classes(targets: Sequence[Target], strays: Sequence[Any], model: Model) -> None:
    for target, count in zip(targets, strays, strict=True):
        if np.any(count):
            classes = model.lowered.graph.outputs[target.index].shape[target.loss.axis]
            raise InputError(
                f"output {target.name!r} has {classes} classes, but its labels have others than 0 to {(classes or 0) - 1}"
            )
