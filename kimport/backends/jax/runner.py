"""Run a graph on NumPy arrays."""

from collections.abc import Sequence

import jax
import numpy as np

from kimport.backends.jax.pure import apply
from kimport.graph import Array, Graph, Params, TensorType, passes


class Runner:
    def __init__(self, graph: Graph, params: Params) -> None:
        self.graph, self.params = graph, params
        self._seen: set[tuple[TensorType, ...]] = set()

    @property
    def compilations(self) -> int:
        return len(self._seen)

    def run(
        self, arguments: Sequence[Array], *, batch_size: int | None = None, seed: int = 0, shard: bool = False
    ) -> list[Array]:
        size = batch_size or 256
        rows = {len(x) if x.ndim else 0 for x in arguments}
        types = [TensorType.of(x) for x in arguments]
        if len(rows) != 1 or max(rows) <= size or not passes.rows_are_independent(self.graph, types):
            return self._run(arguments, seed)
        (count,) = rows
        picks = [np.minimum(np.arange(start, start + size), count - 1) for start in range(0, count, size)]
        parts = [self._run([x[pick] for x in arguments], seed) for pick in picks]
        return [np.concatenate(pieces)[:count] for pieces in zip(*parts, strict=True)]

    def _run(self, arguments: Sequence[Array], seed: int) -> list[Array]:
        self._seen.add(tuple(TensorType.of(x) for x in arguments))
        return [np.array(y) for y in apply(self.graph, self.params, arguments, jax.random.key(seed))]
