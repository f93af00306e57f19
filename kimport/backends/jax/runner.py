"""Run a graph on NumPy arrays, as fast as the device allows."""

import math
import threading
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TypeVar

import jax
import numpy as np

from kimport.backends.jax import rewrites
from kimport.backends.jax.batching import Footprint, Split, choose_split, run_in_chunks
from kimport.backends.jax.program import Program
from kimport.backends.jax.weights import WeightStore
from kimport.errors import InputError, format_shape
from kimport.graph import Array, Graph, Params, TensorType, passes

Key = TypeVar("Key")
Item = TypeVar("Item")
Shapes = tuple[tuple[int, ...], ...]
Plan = Callable[[Sequence[Array], int], list[Array]]

_KEPT = 64  # programs and plans; inputs of ever new sizes must not fill the memory


class Runner:
    """Compiles, and re-lays the weights, at first use. Safe to call from several threads.

    `without` names rewrites to switch off; by default, those listed in $KIMPORT_WITHOUT_REWRITES.
    """

    def __init__(self, graph: Graph, params: Params, without: Iterable[str] | None = None) -> None:
        self.compilations = 0  # programs made so far
        self.cache_hits = 0  # those of them that came from the compile cache
        self._graph = graph
        self._store = WeightStore(params)
        self._without = rewrites.switched_off(without)
        self._lock = threading.Lock()
        self._programs: dict[tuple[Shapes, bool], Program] = {}
        self._plans: dict[tuple[Shapes, int | None, bool], Plan] = {}
        self._footprints: dict[Shapes, Footprint | None] = {}
        self._splits: dict[tuple[Shapes, int, bool], Split] = {}

    def run(
        self, arguments: Sequence[Array], *, batch_size: int | None = None, seed: int = 0, shard: bool = False
    ) -> list[Array]:
        """`graph.results` for `graph.arguments`, which have the graph's dtypes and at least one row.

        Where rows are independent they run in chunks of at most `batch_size`, and `shard` spreads each chunk
        over all local devices. Any other graph runs once, on the whole.
        """
        key = tuple([x.shape for x in arguments]), batch_size, shard
        plan = self._plans.get(key)
        if plan is None:
            with self._lock:
                plan = _remember(self._plans, key, partial(self._plan, *key))
        try:
            return plan(arguments, seed)
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error) and "Out of memory" not in str(error):
                raise
            shapes = " and ".join(format_shape(x.shape) for x in arguments)
            raise InputError(
                f"there is not enough memory to run on {shapes}. Use smaller inputs or batches."
            ) from error

    def _plan(self, shapes: Shapes, batch_size: int | None, shard: bool) -> Plan:
        counts = {shape[0] if shape else 0 for shape in shapes}
        rows = counts.pop() if len(counts) == 1 else 0
        row = _with_rows(shapes, 1)
        is_plain = rows == 0 or (rows == 1 and batch_size is None)  # spares one example the analysis
        footprint = None if is_plain else _remember(self._footprints, row, partial(self._measure, row))
        if footprint is None:
            return partial(_run_whole, self._program(shapes, shard=False))
        shares = min(len(_devices(shard)), batch_size or rows * len(_devices(shard)))
        shard = shard and shares == len(_devices(shard)) > 1
        shares = shares if shard else 1
        across_cores = not shard and "chunks" in self._enabled(shard)
        split = choose_split(
            footprint,
            math.ceil(rows / shares),
            batch_size and batch_size // shares,
            across_cores=across_cores,
        )
        if batch_size is not None:  # the short end of a stream runs in the chunks of what came before it
            split = self._splits[row, batch_size, shard] = max(
                split, self._splits.get((row, batch_size, shard), split)
            )
        program = self._program(_with_rows(shapes, split.rows), shard)
        if split.rows * shares == rows:
            return partial(_run_whole, program)
        return partial(_run_split, program, split._replace(rows=split.rows * shares))

    def _measure(self, row: Shapes) -> Footprint | None:
        """None where rows are not independent."""
        types = self._types(row)
        if not passes.rows_are_independent(self._graph, types):
            return None
        return Footprint.of(passes.specialize(self._graph, types))

    def _program(self, shapes: Shapes, shard: bool) -> Program:
        def build() -> Program:
            program = Program(
                self._graph, self._types(shapes), self._store, _devices(shard), self._enabled(shard)
            )
            self.compilations += 1
            self.cache_hits += program.was_cached
            return program

        return _remember(self._programs, (shapes, shard), build)

    def _enabled(self, shard: bool) -> frozenset[str]:
        return rewrites.for_platform(_devices(shard)[0].platform) - self._without

    def _types(self, shapes: Shapes) -> list[TensorType]:
        return [TensorType(shape, x.dtype) for shape, x in zip(shapes, self._graph.arguments, strict=True)]


def _devices(shard: bool) -> list[jax.Device]:
    chosen = jax.default_device.value
    if chosen is None or isinstance(chosen, str):
        return jax.local_devices(backend=chosen)[: None if shard else 1]
    return jax.local_devices(backend=chosen.platform) if shard else [chosen]


def _remember(known: dict[Key, Item], key: Key, make: Callable[[], Item]) -> Item:
    """Look an item up or make it. The one asked for longest ago makes room."""
    known[key] = known.pop(key) if key in known else make()
    if len(known) > _KEPT:
        del known[next(iter(known))]
    return known[key]


def _with_rows(shapes: Shapes, rows: int) -> Shapes:
    return tuple((rows, *shape[1:]) for shape in shapes)


def _run_whole(program: Program, arguments: Sequence[Array], seed: int) -> list[Array]:
    return [y.copy() for y in program(arguments, seed)]


def _run_split(program: Program, split: Split, arguments: Sequence[Array], seed: int) -> list[Array]:
    rows = len(arguments[0])
    results = [np.empty((rows, *(n or 0 for n in y.shape[1:])), y.dtype) for y in program.graph.results]
    run_in_chunks(program, arguments, results, split)
    return results
