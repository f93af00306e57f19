"""A model, labelled data and losses, checked against each other: what `evaluate` and `fit` share."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kimport.dialects.compile_names import plain_name
from kimport.dialects.scoring import ScoringRules
from kimport.errors import InputError, KimportWarning
from kimport.execution.executor import fresh_state
from kimport.execution.validity import Variant, arguments_of, signature_of
from kimport.graph import Tensor, TensorType, ops, passes
from kimport.layers.model_graph import Lowered
from kimport.layers.nests import leaves
from kimport.model import Model
from kimport.training.losses import Loss, read_loss
from kimport.training.penalties import activity_penalties, weigh, weight_penalties
from kimport.training.sums import Sums, example_sums
from kimport.training.targets import Labels, Target, fitted_labels, for_each_output, numbers

_CLASSIFYING = ("crossentropy", "categorical_hinge", "kl_divergence")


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
        self.rules, self._model, self._has_penalties = rules, model, penalties
        self.dtype = "float64" if model.settings.dtype == "float64" else "float32"
        inputs = model.validity.inputs(x, mask)
        self.arguments, self.rows = arguments_of(inputs), len(inputs[0].values)
        if not self.rows:
            raise InputError("there are no examples to score")
        self.targets = list(self._targets(loss, loss_weights))
        self.variant = Variant(model, signature_of(inputs), self._extras)
        self.labels = list(self._labels(labels))
        found = weight_penalties(model.network, model.lowered, rules.penalizes_frozen)
        self._penalized = list(found) if penalties else []
        if not rules.masks_loss and any(y.mask is not None for y in leaves(model.lowered.outputs, Tensor)):
            self._warn_if_guessed("the loss of masked steps")
        if rules.doubles_weight_penalties and self._penalized:
            self._warn_if_guessed("the penalties of weights")

    def sums(self, results: Sequence[Any], labels: Sequence[Labels]) -> tuple[list[Sums], jax.Array]:
        """From the variant's results for some rows: each target's sums, and each row's activity penalty."""
        outputs = self.variant.outputs(results)
        extras = (extra.values for extra in outputs[len(self._model.output_names) :])
        sums = [
            example_sums(
                target, outputs[target.index], next(extras) if target.has_logits else None, own, self.rules
            )
            for target, own in zip(self.targets, labels, strict=True)
        ]
        return sums, sum(extras, jnp.zeros(len(labels[0].values), self.dtype))

    def weight_penalty(self, params: Mapping[str, Mapping[str, Any]]) -> Any:
        weights = (
            (params[path][name].astype(self.dtype), penalty) for path, name, penalty in self._penalized
        )
        total = sum(weigh(penalty, abs(weight)).sum() for weight, penalty in weights)
        return 2 * total if self.rules.doubles_weight_penalties else total

    def check_classes(self, strays: Sequence[Any]) -> None:
        for target, count in zip(self.targets, strays, strict=True):
            if np.any(count):
                classes = self._model.lowered.graph.outputs[target.index].shape[target.loss.axis]
                raise InputError(
                    f"output {target.name!r} has {classes} classes, from 0 up, but its labels have others"
                )

    def _targets(self, loss: Any, weights: Any) -> Iterator[Target]:
        """Each output's loss and its weight: the caller's, or else the file's."""
        config, names, what = self._model.source.training_config or {}, self._model.output_names, "loss"
        if loss is None:
            loss, what = config.get("loss"), "the file's loss (pass loss= to replace it)"
            weights = config.get("loss_weights") if weights is None else weights
        losses = for_each_output(loss, names, what, shared=True)
        if all(item is None for item in losses):
            raise InputError("the file records no loss. Pass one, such as loss='mse' (--loss).")
        metrics = plain_name(str([config.get("metrics"), config.get("weighted_metrics")]))
        asks_binary = "binaryaccuracy" in metrics and "categoricalaccuracy" not in metrics
        for index, weight in enumerate(for_each_output(weights, names, "loss_weights", shared=True)):
            if losses[index] is not None:
                own = read_loss(losses[index])
                yield Target(
                    index,
                    names[index],
                    own,
                    1.0 if weight is None else float(numbers(weight, "a loss weight", "float64").sum()),
                    has_logits=self._has_logits(own, self._model.lowered.graph.outputs[index]),
                    has_accuracy=own.name.endswith(_CLASSIFYING)
                    or "'acc'" in metrics
                    or "accuracy'" in metrics,
                    is_binary=asks_binary
                    or (self.rules.accuracy_follows_loss and own.name == "binary_crossentropy"),
                )

    def _has_logits(self, loss: Loss, y: Tensor) -> bool:
        op, is_binary = y.node.op, loss.name.startswith("binary")
        is_sigmoid = isinstance(op, ops.Activation) and op.function == "sigmoid"
        is_softmax = isinstance(op, ops.Softmax) and not op.log and op.axis == loss.axis % y.rank
        if not loss.name.endswith("crossentropy") or not (is_sigmoid or is_softmax):
            return False
        if is_binary == is_sigmoid:
            return self.rules.uses_logits
        if any(frame.kind in ("TimeDistributed", "Softmax") for frame in y.node.scope):
            return False  # Keras does not note the logits on what these return
        self._warn_if_guessed(f"{loss.name} after this activation")
        return self.rules.confuses_logits

    def _warn_if_guessed(self, what: str) -> None:
        if self.rules.is_guessed:
            warnings.warn(
                f"this Keras 3 computes {what} differently on TensorFlow and on JAX, and the file does not "
                "record its back end. Load it with keras_backend=.",
                KimportWarning,
                stacklevel=4,
            )

    def _extras(self, lowered: Lowered) -> list[Tensor]:
        logits = [lowered.graph.outputs[t.index].node.operands[0] for t in self.targets if t.has_logits]
        return [*logits, *(activity_penalties(lowered) if self._has_penalties else ())]

    def _labels(self, given: Labels) -> Iterator[Labels]:
        model, graph = self._model, self.variant.graph
        arrays = [*self.arguments, *fresh_state(graph, self.rows)]
        outputs = passes.specialize(graph, [TensorType.of(array) for array in arrays]).outputs
        keywords = dict(zip(("y", "sample_weight", "labels_mask"), given, strict=True))
        fields = {key: for_each_output(value, model.output_names, key) for key, value in keywords.items()}
        for target in self.targets:
            values, weights, valid = (
                None if own[target.index] is None else numbers(own[target.index], key, self.dtype)
                for key, own in fields.items()
            )
            if values is None:
                raise InputError(f"y has no labels for the output {target.name!r}")
            values = model.ends.to_keras(values, model.lowered.graph.outputs[target.index])
            yield fitted_labels(
                target, Labels(values, weights, valid), outputs[target.index].shape, self.rules
            )
