"""One graph, compiled for one set of argument types, with its weights in place."""

from collections.abc import Sequence

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, Sharding, make_single_device_sharding

from kimport.backends.jax import cache, scratch
from kimport.backends.jax.footprint import size_in_bytes
from kimport.backends.jax.options import Options, compile_with
from kimport.backends.jax.threads import offer
from kimport.backends.jax.tracing import draws, exact_types, trace, watches_in
from kimport.backends.jax.weights import WeightStore, recipes
from kimport.collector import collector_paused
from kimport.errors import InputError
from kimport.formats.alignment import aligned
from kimport.graph import Array, Graph, TensorType, ops

_ROWS, _WHOLE = PartitionSpec("batch"), PartitionSpec()
# XLA copies an argument that is not aligned. From this size, another thread does, and then runs the program.
_LARGE_BYTES = 100_000


class ExtremeValues(Exception):
    """A rewrite has met values on which it is not exact."""


class Program:
    """`graph` is what one device runs. With several devices, a call takes the rows of them all."""

    def __init__(
        self, graph: Graph, store: WeightStore, devices: Sequence[jax.Device], options: Options
    ) -> None:
        self.graph = graph
        self._devices, self._options = devices, options
        self._draws = any(map(draws, graph.nodes))
        self._watches = watches_in(graph)
        largest = max(map(size_in_bytes, graph.arguments), default=0)
        self._aligns = devices[0].platform == "cpu" and largest >= _LARGE_BYTES
        self._mesh = Mesh(devices, ["batch"]) if len(devices) > 1 else None
        wanted = recipes(graph)
        self._sources = list(wanted)
        self._is_wide = any(x.dtype.endswith("64") for x in (*wanted, *graph.arguments, *graph.results))

        def place_weights() -> list[jax.Array]:
            return [store.place(x, recipe, self._sharding(_WHOLE)) for x, recipe in wanted.items()]

        placing = offer(place_weights)  # NumPy and the compiler both let go of the interpreter
        self.compiled, self.was_cached = self._compile()
        self._is_untried = self.was_cached
        self._weights = place_weights() if placing.cancel() else placing.result()
        scratch.make_room()

    def __call__(self, arguments: Sequence[Array], seed: int = 0) -> list[Array]:
        """The results, as read-only arrays. For a small model, each step here counts."""
        if self._aligns:
            arguments = [aligned(x, x.dtype) for x in arguments]
        if self._draws:
            arguments = [*arguments, np.random.SeedSequence(seed % 2**64).generate_state(2)]
        is_untried = self._is_untried
        try:
            arrays = self._execute(arguments)
        except jax.errors.JaxRuntimeError:
            if not is_untried:
                raise
            # A stored program can load and yet lack its code.
            self.compiled, _ = self._compile(afresh=True)
            arrays = self._execute(arguments)
        self._is_untried = False
        if not self._watches:
            return arrays
        count = len(arrays) - len(self._watches)
        measured = zip(self._watches.values(), arrays[count:], strict=True)
        errors = [watch.error for watch, measure in measured if watch.alarming(measure)]
        if "" in errors:  # first, as a wrong value may have become a wrong index
            raise ExtremeValues
        if errors:
            raise InputError(errors[0])
        return arrays[:count]

    def _execute(self, arrays: Sequence[Array]) -> list[Array]:
        """The results, then the measures of the watches."""
        if self._is_wide:
            with exact_types():
                return list(map(np.asarray, self.compiled(*self._weights, *arrays)))
        return list(map(np.asarray, self.compiled(*self._weights, *arrays)))

    def _sharding(self, spec: PartitionSpec) -> Sharding:
        if self._mesh is not None:
            return NamedSharding(self._mesh, spec)
        single: Sharding = make_single_device_sharding(self._devices[0])
        return single

    def _lower(self) -> jax.stages.Lowered:
        graph, weights = self.graph, self._sources
        sources = [*weights, *graph.arguments]

        def model(*arrays: jax.Array) -> list[jax.Array]:
            key = jax.random.wrap_key_data(arrays[-1], impl="threefry2x32") if self._draws else None
            results, measures = trace(graph, dict(zip(sources, arrays, strict=False)), key)
            return [*results, *(measures[node][None] for node in self._watches)]  # a row for each device

        slots = [
            *((x.type, _WHOLE) for x in weights),
            *((x.type, _ROWS) for x in graph.arguments),
            *[(TensorType((2,), "uint32"), _WHOLE)] * self._draws,
        ]
        specs = tuple(spec for _, spec in slots)
        if self._mesh is not None:
            model = jax.shard_map(model, mesh=self._mesh, in_specs=specs, out_specs=_ROWS, check_vma=False)
        with exact_types(), collector_paused():
            return jax.jit(model, keep_unused=True).lower(*(self._placeholder(*slot) for slot in slots))

    def _placeholder(self, kind: TensorType, spec: PartitionSpec) -> jax.ShapeDtypeStruct:
        shape = [n or 0 for n in kind.shape]
        if spec == _ROWS and shape:
            shape[0] *= len(self._devices)
        return jax.ShapeDtypeStruct(shape, np.dtype(kind.dtype), sharding=self._sharding(spec))

    def _compile(self, afresh: bool = False) -> tuple[jax.stages.Compiled, bool]:
        with exact_types():
            # A user's function may call back into this process, which no stored program can.
            if self.graph.holds(ops.Foreign):
                return compile_with(self._lower(), self._options), False
            sources = [*self._sources, *self.graph.arguments]
            return cache.load_or_compile(
                self.graph, sources, self._lower, self._options, self._devices, afresh=afresh
            )
