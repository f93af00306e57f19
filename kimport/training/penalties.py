"""The regularization penalties that a model's layers declare."""

from collections.abc import Iterator
from typing import Any

from kimport.errors import UnsupportedError
from kimport.execution.layer_outputs import layer_outputs
from kimport.graph import Tensor, describe_scope, scope_path
from kimport.layers.base import Layer, Path, Penalty, join_path, walk
from kimport.layers.model_graph import Lowered
from kimport.layers.network import Network

# Weights whose penalty is not declared under their own name. Keras 1 calls an Embedding's table its kernel.
_KEYS = {
    "embeddings": ["embeddings", "kernel"],
    "recurrent_kernel": ["recurrent"],
    "depthwise_kernel": ["depthwise"],
    "pointwise_kernel": ["pointwise"],
    "gate/kernel": [],
    "gate/bias": [],
}


def frozen_paths(network: Network) -> set[Path]:
    """The layers that Keras would not train: those marked so, and all inside them."""
    frozen: set[Path] = set()
    for path, layer in walk(network):
        if not layer.trainable or (path and path[:-1] in frozen):
            frozen.add(path)
    return frozen


def weight_penalties(
    network: Network, lowered: Lowered, with_frozen: bool
) -> Iterator[tuple[str, str, Penalty]]:
    """(layer path, weight name, its penalty). A recurrent layer's penalties weigh its cell's weights."""
    layers: dict[Path, Layer] = dict(walk(network))
    skipped = set() if with_frozen else frozen_paths(network)
    for path, specs in lowered.weights.items():
        inherited = layers[path[:-1]].penalties if not path[-1] else {}
        declared = {**inherited, **(layers[path].penalties if path in layers else {})}
        for name, spec in specs.items():
            own = name.rpartition("/")[2]
            penalty = next((declared[key] for key in _KEYS.get(name, [own]) if key in declared), None)
            if penalty is not None and spec.trainable and path not in skipped:
                yield join_path(path), name, _standard(penalty, join_path(path))


def activity_penalties(lowered: Lowered) -> Iterator[Tensor]:
    """For each penalized output of a layer, each example's penalty."""
    for call, outputs in layer_outputs(lowered):
        if call.layer.kind == "AddLoss":
            raise UnsupportedError(
                f"{describe_scope(call.scope)} adds a loss of its own, which kimport does not compute. "
                "Pass penalties=False to leave it and all penalties out."
            )
        if (penalty := call.layer.penalties.get("activity")) is not None:
            for y in outputs:
                graph = y.node.builder
                terms = weigh(_standard(penalty, scope_path(call.scope)), graph.math("abs", graph.widen(y)))
                yield graph.reduce("sum", terms, range(1, y.rank))


def weigh(penalty: Penalty, magnitudes: Any) -> Any:
    return (penalty.l1 + penalty.l2 * magnitudes) * magnitudes


def _standard(penalty: Penalty, path: str) -> Penalty:
    if penalty.unknown:
        raise UnsupportedError(
            f"layer {path!r} has the regularizer {penalty.unknown[:80]!r}, which is neither L1 nor L2. Pass "
            "penalties=False to leave all penalties out."
        )
    return penalty
