"""Train some of a model's layers."""

from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from rich.console import Console
from rich.progress import Progress

from kimport.backends.jax import apply
from kimport.backends.jax.tracing import exact_types
from kimport.dialects.scoring import ScoringRules
from kimport.errors import InputError
from kimport.execution.inputs import generator, positive
from kimport.graph import FLOATS, Array, Builder, Node, Params, Tensor, ops, passes
from kimport.layers.base import Layer, Path, join_path, walk
from kimport.layers.network import Network
from kimport.layers.output_names import listed, unknown_layer
from kimport.layers.regularization import drop
from kimport.model import Model, require_model
from kimport.training.objective import Objective
from kimport.training.optimizers import make_optimizer
from kimport.training.penalties import frozen_paths
from kimport.training.targets import Labels
from kimport.training.trunk import Trunk

Layers = str | Layer | Iterable[str | Layer]


def fit(
    model: Model,
    x: Any,
    y: Any,
    *,
    layers: Layers | None = None,
    epochs: int = 1,
    batch_size: int = 32,
    loss: Any = None,
    optimizer: Any = None,
    learning_rate: float | None = None,
    loss_weights: Any = None,
    sample_weight: Any = None,
    mask: Any = None,
    labels_mask: Any = None,
    penalties: bool = True,
    shuffle: bool = True,
    seed: int = 0,
    verbose: bool | int = True,
    on_epoch: Callable[[int, float], object] | None = None,
) -> Model:
    """A new model in which `layers` have been trained; by default, all that Keras would train.

    Every other weight stays bit for bit, and so do BatchNormalization's statistics. Loss and optimizer
    default to the file's. `on_epoch` gets each epoch's number and mean loss. See `evaluate` for the rest.

    >>> tuned = kimport.fit(model, x, y, layers="digit", epochs=2)
    """
    require_model(model)
    epochs, batch_size = positive("epochs", epochs), positive("batch_size", batch_size)
    config = model.source.training_config or {}
    chosen = optimizer or config.get("optimizer_config") or config.get("optimizer") or "adam"
    labels = Labels(y, sample_weight, labels_mask)
    objective = Objective(
        model,
        x,
        labels,
        loss=loss,
        loss_weights=loss_weights,
        mask=mask,
        rules=ScoringRules(),
        penalties=penalties,
    )
    random = generator(seed)
    console = Console(stderr=True, quiet=not verbose, highlight=False)
    with (
        exact_types(),
        Progress(console=console, transient=True, disable=not console.is_terminal) as progress,
    ):
        trainer = _Trainer(
            model, objective, _chosen_weights(model, layers), make_optimizer(chosen, learning_rate)
        )
        for epoch in progress.track(range(1, epochs + 1), description="training"):
            order = random.permutation(objective.rows) if shuffle else np.arange(objective.rows)
            batches = np.split(order, range(batch_size, len(order), batch_size))
            mean = sum(trainer.step(rows, random) * len(rows) for rows in batches) / len(order)
            if not np.isfinite(mean):
                raise InputError(
                    f"the loss became {mean} in epoch {epoch}. Check the data, or lower learning_rate."
                )
            console.print(f"epoch {epoch}/{epochs}: loss {mean:.4g}")
            if on_epoch:
                on_epoch(epoch, mean)
    return model.with_params(trainer.trained)


def _chosen_paths(network: Network, layers: Layers | None) -> set[Path]:
    """A nested model or a wrapper stands for all that it holds."""
    paths = {path for path, _ in walk(network) if path}
    if layers is None:
        return paths - frozen_paths(network)
    given = layers if isinstance(layers, Iterable) and not isinstance(layers, str) else [layers]
    names = listed([item.name if isinstance(item, Layer) else item for item in given])
    known = set(map(join_path, paths))
    if unknown := [name for name in names if name not in known]:
        raise unknown_layer(unknown[0], known)
    return {path for path in paths if any(join_path(path[: n + 1]) in names for n in range(len(path)))}


def _chosen_weights(model: Model, layers: Layers | None) -> Params:
    paths = _chosen_paths(model.network, layers)
    params, chosen = model.params, Params()
    for path, specs in model.lowered.weights.items():
        for name, spec in specs.items():
            if path in paths and spec.trainable and spec.dtype in (None, *FLOATS):
                chosen.setdefault(join_path(path), {})[name] = params[join_path(path)][name]
    if not chosen:
        raise InputError("none of the chosen layers has weights to train. Name some that do with layers=.")
    return chosen


def _with_dropout(graph: Builder, node: Node, inputs: list[Any]) -> Tensor | None:
    return drop(graph, node.op, inputs[0]) if isinstance(node.op, ops.Dropout) else None


class _Trainer:
    def __init__(self, model: Model, objective: Objective, chosen: Params, optimizer: Any) -> None:
        self._objective, self._optimizer = objective, optimizer
        objective.variant.executor.check_indices(objective.arguments)
        graph = passes.rewrite(objective.variant.graph, _with_dropout)
        self._trunk = Trunk(graph, model.params, chosen, objective.arguments)
        self._fixed = jax.device_put(model.params)
        # Small updates would vanish in 16 bits.
        self.trained = jax.tree.map(lambda weight: jax.device_put(weight.astype(objective.dtype)), chosen)
        self._state = jax.jit(optimizer.init)(self.trained)
        self._update = jax.jit(self._updated)

    def step(self, rows: Array, random: np.random.Generator) -> float:
        """Learn from these rows, and return their loss."""
        labels = jax.tree.map(lambda x: x[rows], self._objective.labels)
        batch = self._trunk.features(rows), labels, random.integers(1 << 31)
        self.trained, self._state, (loss, strays) = self._update(
            self.trained, self._state, self._fixed, batch
        )
        self._objective.check_classes(strays)
        return float(loss)

    def _updated(self, trained: Any, state: Any, fixed: Any, batch: Any) -> tuple[Any, Any, Any]:
        report, gradients = jax.value_and_grad(self._loss, has_aux=True)(trained, fixed, *batch)
        updates, state = self._optimizer.update(gradients, state, trained)
        return jax.tree.map(lambda old, step: old + step.astype(old.dtype), trained, updates), state, report

    def _loss(
        self, trained: Any, fixed: Any, features: list[Any], labels: list[Labels], seed: jax.Array
    ) -> tuple[jax.Array, list[jax.Array]]:
        objective = self._objective
        params = {path: {**weights, **trained.get(path, {})} for path, weights in fixed.items()}
        sums, activity = objective.sums(
            apply(self._trunk.head, params, features, jax.random.key(seed)), labels
        )
        total = activity.mean() + objective.weight_penalty(params)
        for target, own in zip(objective.targets, sums, strict=True):
            divisor = 1 if target.loss.is_summed else jnp.maximum(own.divisor.sum(), 1)
            total += target.weight * own.loss.sum() / divisor
        return total, [own.strays for own in sums]
