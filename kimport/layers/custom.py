"""The user's own JAX functions, as layers and as globals of a Lambda. They run in JAX and do not export."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kimport.errors import InputError
from kimport.graph import Tensor, TensorType, ops
from kimport.layers.arguments import asked_for
from kimport.layers.base import Layer
from kimport.layers.functions.context import Callee, Context, Untranslatable
from kimport.layers.functions.conversion import is_symbolic
from kimport.layers.lowering import Lowering
from kimport.layers.nests import leaves, map_leaves, refill

# A batch size, and a size for the other unknown axes. What differs between the two results is unknown.
_TRIALS = [(3, 192), (5, 384)]


class Weights(tuple[Any, ...]):
    """A layer's arrays as the file holds them: by position, or by name as in `weights["kernel"]`."""

    names: tuple[str, ...]

    def __new__(cls, arrays: Mapping[str, Any]) -> "Weights":
        self = super().__new__(cls, arrays.values())
        self.names = tuple(arrays)
        return self

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str) and key not in self.names:
            raise KeyError(f"there is no weight {key!r}; the layer has {list(self.names)}")
        return super().__getitem__(self.names.index(key) if isinstance(key, str) else key)

    def keys(self) -> tuple[str, ...]:
        return self.names

    def values(self) -> tuple[Any, ...]:
        return tuple(self)

    def items(self) -> Iterator[tuple[str, Any]]:
        return zip(self.names, self, strict=True)


def takes_config(function: Callable[..., Any]) -> bool:
    """Whether it is a function of (config, weights, inputs), and not of the inputs alone."""
    required = (p for p in _parameters(function).values() if p.default is p.empty and p.name != "mask")
    return sum(p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in required) == 3


def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except ValueError:  # a built-in that does not describe itself
        return {}


class UserLayer(Layer, frozen=True):
    function: Any
    config: dict[str, Any] = {}
    weight_shapes: dict[str, tuple[int, ...]] = {}

    masks = "own"
    casts_inputs = False

    def lower(self, graph: Lowering, *args: Any, **kwargs: Any) -> Any:
        inputs, *others = args
        weights = [graph.weight(name, shape) for name, shape in self.weight_shapes.items()]
        mask = next((x.mask for x in leaves(inputs, Tensor) if x.mask is not None), None)
        kwargs |= asked_for(_parameters(self.function), inputs, graph.training)
        inputs = map_leaves(inputs, Tensor, lambda x: graph.to_float(x) if "float" in x.dtype else x)
        outputs = call_foreign(graph, self._apply, [weights, inputs, *others], kwargs, self.function)
        keeps_mask = getattr(self.function, "supports_masking", None)
        if mask is not None and keeps_mask is None and takes_config(self.function):
            graph.assume(
                "your function ends the mask that reaches it. Set its supports_masking to True or False",
                changes_numbers=True,
            )
        return map_leaves(outputs, Tensor, lambda y: y.with_mask(mask if keeps_mask else None))

    def _apply(self, arrays: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
        if not takes_config(self.function):
            return self.function(*args, **kwargs)
        weights = Weights(dict(zip(self.weight_shapes, arrays, strict=True)))
        return self.function(self.config, weights, *args, **kwargs)


def call_foreign(
    graph: Lowering,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    shown: object,
) -> Any:
    """Add a call of a JAX function whose arguments hold tensors anywhere. Its result may be a nest."""
    import jax

    call = [list(args), dict(kwargs)]
    tensors = leaves(call, Tensor)

    def on_arrays(*arrays: Any) -> Any:
        args, kwargs = refill(call, Tensor, arrays)
        return function(*args, **kwargs)

    def trace(types: Sequence[TensorType], batch: int, size: int) -> Any:
        shapes = [
            [n if n is not None else size if a else batch for a, n in enumerate(t.shape)] for t in types
        ]
        dtypes = [jax.dtypes.canonicalize_dtype(t.dtype) for t in types]
        try:
            return jax.eval_shape(on_arrays, *map(jax.ShapeDtypeStruct, shapes, dtypes))
        except Exception as error:
            name = getattr(shown, "__name__", "from custom_objects")
            raise InputError(f"your function {name} failed: {type(error).__name__}: {error}") from error

    @functools.cache
    def result_types(*types: TensorType) -> list[TensorType]:
        first, second = (jax.tree.leaves(trace(types, *sizes)) for sizes in _TRIALS)
        wide = "float64" if any(t.dtype == "float64" for t in types) else None
        return [
            TensorType(
                tuple(n if n == m else None for n, m in zip(a.shape, b.shape, strict=True)),
                wide if wide and a.dtype == np.float32 else a.dtype.name,
            )
            for a, b in zip(first, second, strict=True)
        ]

    if any(x.dtype == "string" for x in tensors):
        raise InputError("a JAX function cannot take strings")
    results, structure = jax.tree.flatten(trace([x.type for x in tensors], *_TRIALS[0]))
    if not results:
        raise InputError(f"your function {getattr(shown, '__name__', '')} returned no array")
    op = ops.Foreign(lambda *arrays: jax.tree.leaves(on_arrays(*arrays)), result_types)
    return jax.tree.unflatten(structure, graph.emit(op, *tensors))


@dataclass(frozen=True)
class _UserFunction(Callee):
    function: Callable[..., Any] | Layer

    def call(self, context: Context, arguments: Sequence[object], keywords: Mapping[str, object]) -> object:
        context.repeat(100)
        # The file chooses the arguments, so a function is never called with its constants alone.
        if not is_symbolic(context, arguments[:1]):
            raise Untranslatable("a function from custom_objects must be called with a tensor first")
        if isinstance(self.function, Layer):
            return context.graph.call(self.function, *arguments, **keywords)
        return call_foreign(context.graph, self.function, arguments, keywords, self.function)


def as_callee(value: Any) -> object:
    """What a Lambda's code sees for an entry of custom_objects."""
    return _UserFunction(value) if callable(value) or isinstance(value, Layer) else value
