"""Run an operation graph on NumPy arrays: strings on the host, the rest on an engine, batch by batch."""

import secrets
import threading
import warnings
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Protocol

import numpy as np

from kimport.backends.forking import require_jax_threads
from kimport.collector import import_uncollected
from kimport.errors import InputError, KimportWarning
from kimport.execution.inputs import TokenRanges
from kimport.formats.hdf5 import worker_pool
from kimport.graph import Array, Graph, Params, TensorType, ops
from kimport.graph.passes import rows_are_independent
from kimport.graph.passes.host import split_host

_ENGINE_MODULES = {"jax": "kimport.backends.jax", "onnxruntime": "kimport.backends.onnx"}
KERAS_BATCH = 32
_SEED_STRIDE = 1_000_003  # keeps a later batch of one seed from repeating the first of a nearby seed
_RANDOM_BATCH = 256  # fixed, so that a seed gives the same draws on every machine


class Runner(Protocol):
    def run(
        self, arguments: Sequence[Array], *, batch_size: int | None, seed: int, shard: bool
    ) -> list[Array]: ...


class Executor:
    """Maps a graph's arguments to its results. Holds no state of a run, so threads may share it."""

    def __init__(self, graph: Graph, params: Params, engine: str = "jax") -> None:
        self.graph = graph
        self.is_random = graph.holds(ops.Random)
        self._split = split_host(graph)
        self._tokens = TokenRanges(graph)
        self._params, self._engine = params, engine

    @cached_property
    def runner(self) -> Runner:
        """Made at first use: a graph that runs on the host alone never needs one."""
        worker_pool.dismiss_first()
        engine = import_uncollected(_ENGINE_MODULES[self._engine])
        runner: Runner = engine.Runner(self._split.core, self._params)
        return runner

    def run(
        self,
        arguments: Sequence[Array],
        *,
        batch_size: int | None = None,
        seed: int | None = None,
        shard: bool = False,
    ) -> list[Array]:
        """Where rows affect each other, the batches are exactly those of `batch_size`, or else just one."""
        rows = len(arguments[0]) if arguments[0].ndim else 1
        if rows == 0:  # the results' other sizes come from a run on one made-up row
            row = [np.full((1, *x.shape[1:]), "" if x.dtype == object else 0, x.dtype) for x in arguments]
            return [y[:0] for y in self.run(row)]
        self._tokens.check(arguments)
        seed = secrets.randbits(31) if seed is None and self.is_random else seed or 0
        if self._split.core is self.graph:
            return self._run_core(arguments, rows, batch_size, seed, shard)
        values = self._split.start(arguments)
        given = [values[x] for x in self._split.handed_in]
        results = self._run_core(given, rows, batch_size, seed, shard) if self._split.handed_out else []
        return self._split.finish(values, results)

    def run_afresh(
        self, inputs: Sequence[Array], *, batch_size: int | None = None, seed: int | None = None
    ) -> list[Array]:
        """The outputs alone, with each row starting from a fresh state."""
        arguments = [*inputs, *fresh_state(self.graph, len(inputs[0]))]
        return self.run(arguments, batch_size=batch_size, seed=seed)[: len(self.graph.outputs)]

    def run_as_loaded(self, inputs: Sequence[Array], batch_size: int | None, seed: int | None) -> list[Array]:
        """The outputs of a first `predict`: state starts as the file has it, and goes from batch to batch."""
        if self.graph.states:
            return CarriedState(ops.stored_state(self.graph)).run(self, inputs, batch_size, seed)
        return self.run(inputs, batch_size=batch_size, seed=seed)

    def check_indices(self, inputs: Sequence[Array]) -> None:
        """Raise what `run` would for a token out of range, of which a pure function makes NaN."""
        self._tokens.check(inputs)
        if sum(isinstance(node.op, ops.InRange) for node in self.graph.walk()) > len(self._tokens.checks):
            self.run_afresh(inputs, batch_size=KERAS_BATCH, seed=0)

    def _run_core(
        self, given: Sequence[Array], rows: int, batch_size: int | None, seed: int, shard: bool
    ) -> list[Array]:
        if self._engine == "jax":
            require_jax_threads()
        if rows <= (batch_size or KERAS_BATCH) or self._core_can_split(given):
            return self.runner.run(given, batch_size=batch_size, seed=seed, shard=shard)
        if self.is_random and self._core_can_split(given, noise_is_harmless=True):
            batch_size = batch_size or _RANDOM_BATCH
        if batch_size is None:
            warnings.warn(
                f"the rows of a batch affect each other in this model, and all {rows} ran as one. Keras's "
                f"predict uses batches of {KERAS_BATCH}: pass batch_size= to choose.",
                KimportWarning,
                stacklevel=5,
            )
        step = batch_size or rows
        parts = [
            self.runner.run(
                [x[start : start + step] for x in given],
                batch_size=None,
                seed=(seed + start * _SEED_STRIDE) % 2**31,
                shard=False,
            )
            for start in range(0, rows, step)
        ]
        return _joined(parts)

    def _core_can_split(self, given: Sequence[Array], *, noise_is_harmless: bool = False) -> bool:
        slots = zip(given, self._split.core.arguments, strict=True)
        types = [TensorType(x.shape, slot.dtype) for x, slot in slots]
        return rows_are_independent(self._split.core, types, noise_is_harmless=noise_is_harmless)

    def can_split(self, arguments: Sequence[Array]) -> bool:
        """Whether a batch of such arguments of the whole graph may be split."""
        values = self._split.start([x[:1] for x in arguments])
        return self._core_can_split([values[x] for x in self._split.handed_in])


def fresh_state(graph: Graph, rows: int = 1) -> list[Array]:
    return [np.zeros([x.shape[0] or rows, *(n or 1 for n in x.shape[1:])], x.dtype) for x, _ in graph.states]


def run_batches(
    run: Callable[[list[Array]], list[Array]],
    inputs: Sequence[Array],
    size: int,
    output_count: int,
    state: Sequence[Array] = (),
) -> tuple[list[Array], Sequence[Array]]:
    """The joined outputs, and the last state. What a batch gives after its outputs goes into the next."""
    parts = []
    for start in range(0, len(inputs[0]), size):
        results = run([*(x[start : start + size] for x in inputs), *state])
        parts.append(results[:output_count])
        state = results[output_count:]
    return _joined(parts), state


def _joined(parts: Sequence[Sequence[Array]]) -> list[Array]:
    if len(parts) == 1:
        return list(parts[0])
    try:
        return [np.concatenate([np.atleast_1d(y) for y in results]) for results in zip(*parts, strict=True)]
    except ValueError as error:
        raise InputError(
            f"the outputs of the batches cannot be joined ({error}). Leave out batch_size."
        ) from None


class CarriedState:
    """What a stateful model keeps from one `predict` to the next: a state for each row of its batch."""

    def __init__(self, values: Sequence[Array] | None = None, batch_size: int | None = None) -> None:
        self.values = values  # for the rows that have run so far
        self._batch_size = batch_size or (len(values[0]) if values else None)
        self._lock = threading.Lock()

    def snapshot(self) -> tuple[Sequence[Array] | None, int | None]:
        """The arguments that make it again."""
        with self._lock:
            return self.values, self._batch_size

    def run(
        self, executor: Executor, inputs: Sequence[Array], batch_size: int | None, seed: int | None
    ) -> list[Array]:
        """As in Keras, row i of each batch goes on from row i of the batch before.

        Fewer rows than a batch are its first rows, and the others keep their state.
        """
        rows, count = len(inputs[0]), len(executor.graph.outputs)
        with self._lock:
            wanted = batch_size or rows
            size = self._batch_size or wanted
            step = min(size, rows)
            if not rows or rows % step or step != min(wanted, rows):
                given = f"the input has {rows}" if wanted in (size, rows) else f"this call's have {wanted}"
                raise InputError(
                    f"this stateful model takes batches of {size} rows, but {given}. To start again with "
                    "another size, call reset_states() and pass batch_size= in every call."
                )
            held = self.values or fresh_state(executor.graph, step)
            # Inside TimeDistributed a state has more rows than the batch.
            first = [_first_rows(x, step) if len(x) <= size else x for x in held]
            run = partial(executor.run, batch_size=step, seed=seed)
            outputs, state = run_batches(run, inputs, step, count, first)
            self.values = [
                np.concatenate([new, old[step:]]) if len(old) > len(new) else new
                for new, old in zip(state, held, strict=True)
            ]
            self._batch_size = size
        return outputs


def _first_rows(state: Array, rows: int) -> Array:
    """Rows that have not run yet start afresh."""
    if len(state) >= rows:
        return state[:rows]
    return np.concatenate([state, np.zeros((rows - len(state), *state.shape[1:]), state.dtype)])
