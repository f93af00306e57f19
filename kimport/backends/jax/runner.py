"""Run a graph on NumPy arrays, as fast as the device allows."""

import math
import sys
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property, partial
from itertools import pairwise
from operator import attrgetter
from typing import TypeVar

import jax
import numpy as np

from kimport.backends.jax import devices, rewrites
from kimport.backends.jax.batching import Split, choose_split, run_in_chunks
from kimport.backends.jax.footprint import Footprint
from kimport.backends.jax.options import KEEPING_NAN, cpu_options
from kimport.backends.jax.program import ExtremeValues, Program
from kimport.backends.jax.rewrites import extremes
from kimport.backends.jax.threads import CORES
from kimport.backends.jax.weights import WeightStore
from kimport.errors import InputError, format_shape
from kimport.graph import Array, Graph, Params, TensorType, needed_nodes, ops, passes

Key = TypeVar("Key")
Item = TypeVar("Item")
Shapes = tuple[tuple[int, ...], ...]
Plan = Callable[[Sequence[Array], int], list[Array]]

_shape_of = attrgetter("shape")
_BRIEF_SECONDS = 5e-4  # a shorter program loses more by waking XLA's threads than it gains
_FEW_THREADS = 2
_KEPT = 64  # programs and plans; inputs of ever new sizes must not fill the memory


class Runner:
    """Compiles, and re-lays the weights, at first use. Safe to call from several threads.

    `without` names rewrites to switch off; by default, those listed in $KIMPORT_WITHOUT_REWRITES.
    """

    def __init__(self, graph: Graph, params: Params, without: Iterable[str] | None = None) -> None:
        self._made: Counter[bool] = Counter()  # programs, by whether they came from the compile cache
        self._graph = graph
        self._store = WeightStore(params)
        self._without = rewrites.switched_off(without)
        self._lock = threading.Lock()
        self._programs: dict[tuple[Shapes, int, bool, bool], _Guarded] = {}
        self._plans: dict[tuple[Shapes, int | None, bool], Plan] = {}
        self._footprints: dict[Shapes, Footprint | None] = {}
        self._streams: dict[Hashable, tuple[int, Split]] = {}

    @property
    def compilations(self) -> int:
        return self._made.total()

    @property
    def cache_hits(self) -> int:
        return self._made[True]

    def run(
        self, arguments: Sequence[Array], *, batch_size: int | None = None, seed: int = 0, shard: bool = False
    ) -> list[Array]:
        """`graph.results` for `graph.arguments`, which have the graph's dtypes and at least one row.

        Where rows are independent they run in chunks of at most `batch_size`, and `shard` spreads each chunk
        over all local devices. Any other graph runs once, on the whole.
        """
        key = tuple(map(_shape_of, arguments)), batch_size, shard
        plan = self._plans.get(key)
        try:
            if plan is None:
                with self._lock:
                    plan = _remember(self._plans, key, partial(self._plan, *key))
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
        is_whole = rows == 0 or (rows == 1 and batch_size is None)  # spares one example the analysis
        footprint = None if is_whole else _remember(self._footprints, row, partial(self._measure, row))
        if footprint is None:
            return partial(_run_whole, self._program(shapes, shares=1, threads=1))

        shares = min(len(devices.all_devices()), batch_size or sys.maxsize) if shard else 1
        cores = CORES if shares == 1 and "chunks" in self._enabled else None
        split = choose_split(footprint, math.ceil(rows / shares), batch_size and batch_size // shares, cores)
        if batch_size is not None:
            split = self._same_as_before((row, batch_size, shares), min(rows, batch_size), split)
        program = self._program(_with_rows(shapes, split.rows), shares, split.threads)
        if split.rows * shares == rows:
            return partial(_run_whole, program)
        return partial(_run_split, program, split._replace(rows=split.rows * shares))

    def _same_as_before(self, stream: Hashable, rows: int, split: Split) -> Split:
        """Calls with one `batch_size` use the chunks of the longest so far: a short end compiles nothing."""
        longest, earlier = _remember(self._streams, stream, lambda: (rows, split))
        if rows <= longest:
            return earlier
        self._streams[stream] = rows, split
        return split

    def _measure(self, row: Shapes) -> Footprint | None:
        """None where rows are not independent."""
        types = self._types(row)
        if not passes.rows_are_independent(self._graph, types):
            return None
        return Footprint.of(passes.specialize(self._graph, types))

    def _program(self, shapes: Shapes, shares: int, threads: int) -> "_Guarded":
        """The program for `shares` devices, which `threads` threads will call at once."""
        key = shapes, shares, threads >= CORES, threads > _FEW_THREADS
        return _remember(self._programs, key, partial(self._compile, *key))

    def _compile(
        self, shapes: Shapes, shares: int, cores_are_busy: bool, has_many_callers: bool
    ) -> "_Guarded":
        graph = passes.specialize(self._graph, self._types(shapes))
        is_brief = Footprint.of(graph).seconds < _BRIEF_SECONDS
        has_options, on_one_core = "compiler_options" in self._enabled, cores_are_busy or is_brief
        if shares > 1:
            chosen = devices.all_devices()[:shares]
        elif "inline_calls" in self._enabled:
            # A graph with many branches still hands work on, and all callers would queue for one thread.
            stays_put = is_brief or (cores_are_busy and not _has_loops_side_by_side(graph))
            chosen = [devices.inline_cpu(one_thread=stays_put and not has_many_callers)]
        else:
            chosen = [devices.default_device()]

        store, made = self._store, self._made  # not `self`: a cycle would keep a dropped model's weights

        def build(tuned: Graph) -> Program:
            options = KEEPING_NAN if chosen[0].platform == "cpu" else {}
            if has_options:
                options = cpu_options(graph, tuned, on_one_core=on_one_core)
            program = Program(tuned, store, chosen, options)
            made[program.was_cached] += 1
            return program

        enabled = self._enabled if self._weights_are_ordinary else self._enabled - extremes.SENSITIVE
        watched = rewrites.tune(graph, enabled)
        fast = extremes.drop_watches_for_nan(watched) if extremes.keeps_nan(graph) else watched
        is_folded = extremes.folds_weights(graph, enabled)
        return _Guarded(
            build(fast),
            lambda: build(rewrites.tune(graph, enabled - extremes.SENSITIVE)),
            checks_arguments=is_folded,
            checks_results=is_folded or fast is not watched,
        )

    @cached_property
    def _weights_are_ordinary(self) -> bool:
        return extremes.weights_are_ordinary(self._graph, self._store.compute)

    @property
    def _enabled(self) -> frozenset[str]:
        enabled = rewrites.for_platform(devices.default_device().platform) - self._without
        # A user's function may hold arrays of JAX's own client.
        return enabled - {"inline_calls"} if self._graph.holds(ops.Foreign) else enabled

    def _types(self, shapes: Shapes) -> list[TensorType]:
        return [TensorType(shape, x.dtype) for shape, x in zip(shapes, self._graph.arguments, strict=True)]


class _Guarded:
    """A program that hands extreme values to its plain form, which is compiled when the first ones come."""

    def __init__(
        self,
        fast: Program,
        make_plain: Callable[[], Program],
        *,
        checks_arguments: bool,
        checks_results: bool,
    ) -> None:
        self.fast = fast
        self._make_plain = make_plain
        self._checks_arguments, self._checks_results = checks_arguments, checks_results
        self._plain: Program | None = None
        self._lock = threading.Lock()

    def __call__(self, arguments: Sequence[Array], seed: int = 0) -> list[Array]:
        if not self._checks_arguments or extremes.are_moderate(arguments):
            try:
                results = self.fast(arguments, seed)
                if not self._checks_results or extremes.are_moderate(results):
                    return results
            except ExtremeValues:
                pass
        with self._lock:
            self._plain = self._plain or self._make_plain()
        return self._plain(arguments, seed)


def _remember(known: dict[Key, Item], key: Key, make: Callable[[], Item]) -> Item:
    """Look an item up or make it. The one asked for longest ago makes room."""
    known[key] = known.pop(key) if key in known else make()
    if len(known) > _KEPT:
        del known[next(iter(known))]
    return known[key]


def _has_loops_side_by_side(graph: Graph) -> bool:
    loops = [node for node in graph.nodes if isinstance(node.op, ops.Recurrent | ops.Scan)]
    return any(first not in needed_nodes(graph.nodes, second.outputs) for first, second in pairwise(loops))


def _with_rows(shapes: Shapes, rows: int) -> Shapes:
    return tuple((rows, *shape[1:]) for shape in shapes)


def _run_whole(program: _Guarded, arguments: Sequence[Array], seed: int) -> list[Array]:
    return list(map(np.ndarray.copy, program(arguments, seed)))


def _run_split(program: _Guarded, split: Split, arguments: Sequence[Array], seed: int) -> list[Array]:
    rows = len(arguments[0])
    results = [np.empty((rows, *y.known_shape[1:]), y.dtype) for y in program.fast.graph.results]
    run_in_chunks(program, arguments, results, split)
    return results
