"""Run each layer on Keras's own input to it, so that an error cannot come from the layers before."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kimport.data.arrays import read_npz
from kimport.data.dataset import Array
from kimport.data.models import in_keras_layout
from kimport.execution.executor import fresh_state
from kimport.graph import FLOATS, Tensor, fits
from kimport.graph.ops import stored_state
from kimport.layers.base import Layer, join_path
from kimport.layers.lowering import Lowering
from kimport.layers.model_graph import lower_with
from kimport.layers.nests import leaves, refill
from kimport.layers.output_names import parse_name
from kimport.model import Model
from kimport.verification.comparison import DEFAULT_TOLERANCE, Comparison, Tolerance, compare

Recorded = Mapping[tuple[str, int], Sequence[Array]]  # by layer path and output: an array for each call


def read_recorded(source: str | os.PathLike[str] | Mapping[str, Array]) -> Recorded:
    """Keys are named as by `Model.activations`: a layer's path, then perhaps `@call` and `:output`."""
    if isinstance(source, str | os.PathLike):
        source = {key: member().read() for key, member in read_npz(Path(source)).items()}
    recorded = defaultdict(list)
    for key, array in source.items():
        path, _, output = parse_name(key, ())
        recorded[path, int(output or 0)].append(np.asarray(array))
    return dict(recorded)


class _Probe(NamedTuple):
    path: str
    computed: Tensor
    recorded: Sequence[Array]


class _Replaying(Lowering):
    """Keeps what each recorded layer computes, and hands Keras's result on in its place."""

    def __init__(self, model: Model, recorded: Recorded) -> None:
        super().__init__(model.settings.dtype, model.settings.limits)
        self.recorded = recorded
        self.probes: list[_Probe] = []
        self.fed: dict[Tensor, Array] = {}

    def call(self, layer: Layer, /, *args: Any, **kwargs: Any) -> Any:
        outputs = super().call(layer, *args, **kwargs)
        if not layer.name:
            return outputs
        path = join_path((*self.path, layer.name))
        return refill(
            outputs, Tensor, [self._swap(path, *each) for each in enumerate(leaves(outputs, Tensor))]
        )

    def _swap(self, path: str, index: int, y: Tensor) -> Tensor:
        recorded = self.recorded.get((path, index))
        if not recorded:
            return y
        self.probes.append(_Probe(path, y.with_mask(None), recorded))
        # Keras and kimport may order the calls of a shared layer differently, so those are only compared.
        is_swappable = len(recorded) == 1 and y.dtype in FLOATS and y.value is None
        if not is_swappable or recorded[0].dtype.kind != "f" or not fits(recorded[0].shape, y.shape):
            return y
        fed = self.input(f"recorded {len(self.fed)}", y.shape, y.dtype)
        self.fed[fed] = recorded[0].astype(y.dtype)
        return fed.with_mask(y.mask)


def compare_layers(
    model: Model, inputs: Sequence[Array], recorded: Recorded, tolerance: Tolerance
) -> list[Comparison]:
    """A comparison for each output of each call of a recorded layer, in running order."""
    builder, arrays = _Replaying(model, recorded), in_keras_layout(model, inputs)
    sources = lower_with(builder, model.network, [x.shape for x in model.lowered.graph.inputs]).graph.inputs
    if not builder.probes:
        return []
    graph = builder.finish([*sources, *builder.fed], [probe.computed for probe in builder.probes])
    rows = len(arrays[0])
    state = stored_state(graph) or fresh_state(graph, rows)
    results = model.executor_for(graph).run(
        [*arrays, *builder.fed.values(), *state], batch_size=rows, seed=model.settings.seed
    )
    return [
        min(
            (compare(probe.path, result, keras, _rounding(keras, tolerance)) for keras in probe.recorded),
            key=lambda comparison: (not comparison.ok, comparison.max_abs_error),
        )
        for probe, result in zip(builder.probes, results, strict=False)
    ]


def _rounding(keras: Array, tolerance: Tolerance) -> Tolerance:
    """What one layer's rounding can explain. It scales with its largest value, not with each value."""
    share = max(tolerance.rtol, DEFAULT_TOLERANCE)
    peak = np.abs(keras[np.isfinite(keras)]).max(initial=0) if keras.dtype.kind == "f" else 0
    return Tolerance(share * float(peak) or tolerance.atol, 0)
