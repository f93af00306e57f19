"""One graph, compiled for one set of argument types, with its weights in place."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, Sharding, SingleDeviceSharding

from kimport.backends.jax import cache, rewrites
from kimport.backends.jax.options import compiler_options
from kimport.backends.jax.tracing import draws, exact_types, trace
from kimport.backends.jax.weights import WeightStore, recipes
from kimport.graph import Array, Graph, Tensor, TensorType, ops, passes

_ROWS, _WHOLE = PartitionSpec("batch"), PartitionSpec()


class Program:
    """With several devices, each takes arguments of `types`, and a call takes the rows of them all."""

    def __init__(
        self,
        graph: Graph,
        types: Sequence[TensorType],
        store: WeightStore,
        devices: Sequence[jax.Device],
        enabled: frozenset[str],
    ) -> None:
        self.graph = rewrites.tune(passes.specialize(graph, types), enabled)
        self._devices = devices
        self._draws = any(map(draws, self.graph.nodes))
        self._mesh = Mesh(devices, ["batch"]) if len(devices) > 1 else None
        wanted = recipes(self.graph)
        with ThreadPoolExecutor(1) as helper:  # NumPy and the compiler both let go of the interpreter
            lowered = self._lower(list(wanted))
            place = partial(store.place, sharding=self._sharding(_WHOLE))
            weights = helper.map(place, wanted, wanted.values())
            self.compiled, self.was_cached = self._compile(lowered, compiler_options(enabled))
            self._weights = list(weights)

    def __call__(self, arguments: Sequence[Array], seed: int = 0) -> list[Array]:
        """The results, as read-only arrays."""
        seeds = [np.random.SeedSequence(seed % 2**64).generate_state(2)] if self._draws else []
        with exact_types():
            return [np.asarray(y) for y in self.compiled(*self._weights, *arguments, *seeds)]

    def _sharding(self, spec: PartitionSpec) -> Sharding:
        return (
            SingleDeviceSharding(self._devices[0]) if self._mesh is None else NamedSharding(self._mesh, spec)
        )

    def _lower(self, weights: list[Tensor]) -> jax.stages.Lowered:
        graph, sources = self.graph, [*weights, *self.graph.arguments]

        def model(*arrays: jax.Array) -> list[jax.Array]:
            key = jax.random.wrap_key_data(arrays[-1], impl="threefry2x32") if self._draws else None
            return trace(graph, dict(zip(sources, arrays, strict=False)), key)

        slots = [
            *((x.type, _WHOLE) for x in weights),
            *((x.type, _ROWS) for x in graph.arguments),
            *[(TensorType((2,), "uint32"), _WHOLE)] * self._draws,
        ]
        specs = tuple(spec for _, spec in slots)
        if self._mesh is not None:
            model = jax.shard_map(model, mesh=self._mesh, in_specs=specs, out_specs=_ROWS, check_vma=False)
        with exact_types():
            return jax.jit(model, keep_unused=True).lower(*(self._placeholder(*slot) for slot in slots))

    def _placeholder(self, kind: TensorType, spec: PartitionSpec) -> jax.ShapeDtypeStruct:
        shape = [
            (n or 0) * (len(self._devices) if spec == _ROWS and not axis else 1)
            for axis, n in enumerate(kind.shape)
        ]
        return jax.ShapeDtypeStruct(shape, np.dtype(kind.dtype), sharding=self._sharding(spec))

    def _compile(
        self, lowered: jax.stages.Lowered, options: cache.Options
    ) -> tuple[jax.stages.Compiled, bool]:
        with exact_types():
            # A user's function may call back into this process, which no stored program can.
            if any(isinstance(node.op, ops.Foreign) for node in self.graph.walk()):
                return lowered.compile(options), False
            return cache.load_or_compile(lowered, options, self._devices)
