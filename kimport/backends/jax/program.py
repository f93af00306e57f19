"""One graph, compiled for one set of argument types, with its weights in place."""

from collections.abc import Sequence

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, Sharding, make_single_device_sharding

from kimport.backends.jax import cache
from kimport.backends.jax.options import Options, compile_with
from kimport.backends.jax.threads import offer
from kimport.backends.jax.tracing import draws, exact_types, trace
from kimport.backends.jax.weights import WeightStore, recipes
from kimport.graph import Array, Graph, Tensor, TensorType, ops

_ROWS, _WHOLE = PartitionSpec("batch"), PartitionSpec()


class Program:
    """`graph` is what one device runs. With several devices, a call takes the rows of them all."""

    def __init__(
        self, graph: Graph, store: WeightStore, devices: Sequence[jax.Device], options: Options
    ) -> None:
        self.graph = graph
        self._devices = devices
        self._draws = any(map(draws, graph.nodes))
        self._mesh = Mesh(devices, ["batch"]) if len(devices) > 1 else None
        wanted = recipes(graph)
        lowered = self._lower(list(wanted))

        def place_weights() -> list[jax.Array]:
            return [store.place(x, recipe, self._sharding(_WHOLE)) for x, recipe in wanted.items()]

        placing = offer(place_weights)  # NumPy and the compiler both let go of the interpreter
        self.compiled, self.was_cached = self._compile(lowered, options)
        self._weights = place_weights() if placing.cancel() else placing.result()

    def __call__(self, arguments: Sequence[Array], seed: int = 0) -> list[Array]:
        """The results, as read-only arrays."""
        seeds = [np.random.SeedSequence(seed % 2**64).generate_state(2)] if self._draws else []
        with exact_types():
            return [np.asarray(y) for y in self.compiled(*self._weights, *arguments, *seeds)]

    def _sharding(self, spec: PartitionSpec) -> Sharding:
        if self._mesh is not None:
            return NamedSharding(self._mesh, spec)
        single: Sharding = make_single_device_sharding(self._devices[0])
        return single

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
        shape = [n or 0 for n in kind.shape]
        if spec == _ROWS and shape:
            shape[0] *= len(self._devices)
        return jax.ShapeDtypeStruct(shape, np.dtype(kind.dtype), sharding=self._sharding(spec))

    def _compile(self, lowered: jax.stages.Lowered, options: Options) -> tuple[jax.stages.Compiled, bool]:
        with exact_types():
            # A user's function may call back into this process, which no stored program can.
            if calls_user_code(self.graph):
                return compile_with(lowered, options), False
            return cache.load_or_compile(self.graph, lowered, options, self._devices)


def calls_user_code(graph: Graph) -> bool:
    return any(isinstance(node.op, ops.Foreign) for node in graph.walk())
