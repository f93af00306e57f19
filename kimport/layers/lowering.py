"""The builder that layers see: it adds weights, calls of other layers, masks and assumptions."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from kimport.errors import KimportError, UnsupportedError
from kimport.graph import (
    FLOATS,
    Builder,
    Dim,
    Extent,
    Frame,
    Scope,
    ShapeError,
    Tensor,
    TensorType,
    describe_scope,
    ops,
)
from kimport.layers.arguments import keywords_for, resolve_arguments
from kimport.layers.base import Layer, Path, join_path
from kimport.layers.failures import MALFORMED, LayerFailures, blamed_on_author, in_layer
from kimport.layers.nests import leaves, map_leaves
from kimport.layers.weights import Initial, WeightLayout, WeightSpec
from kimport.limits import DEFAULT_LIMITS, Limits
from kimport.provenance import Assumption as Assumption  # which released pickles look for here


class LoweredCall(NamedTuple):
    scope: Scope
    layer: Layer
    inputs: list[Tensor]
    outputs: Any  # a tensor, a list or a dict, with masks


class Lowering(Builder):
    limits: Limits

    def __init__(self, float_dtype: str = "float32", limits: Limits = DEFAULT_LIMITS) -> None:
        super().__init__(float_dtype, limits)
        self.training = False  # True inside a call that was saved with training=True
        self.never_trains = False  # True inside one that was saved with training=False
        self.weights: dict[Path, dict[str, WeightSpec]] = {}
        self.calls: list[LoweredCall] = []
        self.assumptions: list[Assumption] = []
        self.erased_masks: list[Tensor] = []  # layers that run later see these tensors without a mask
        # Between layers a complex tensor is a stand-in of NaN. These are its real and imaginary parts.
        self.spectra: dict[Tensor, tuple[Tensor, Tensor]] = {}
        self._weight_tensors: dict[tuple[Path, str], Tensor] = {}
        self._call_numbers = itertools.count()
        self._branches: list[Tensor] = []

    @property
    def path(self) -> Path:
        return tuple(frame.name for frame in self.scope)

    def assume(self, text: str, *, changes_numbers: bool = False) -> None:
        self.assumptions.append(Assumption(f"{describe_scope(self.scope)}: {text}", changes_numbers))

    def weight(
        self,
        name: str,
        keras_shape: Sequence[Dim],
        initial: Initial = "zeros",
        *,
        layout: WeightLayout = "plain",
        trainable: bool = True,
        dtype: str | None = None,
    ) -> Tensor:
        """Declare a weight by the shape that Keras stores. The tensor has the shape that `params` holds.

        A name such as "query/kernel" says that Keras keeps the weight in a sublayer.
        """
        sizes = tuple(size for size in keras_shape if size is not None and size >= 0)
        if len(sizes) != len(keras_shape):
            raise ShapeError(
                f"needs known sizes for its {name}, but the input leaves it {tuple(keras_shape)}"
            )
        self.limits.check("weight_bytes", 4 * math.prod(sizes), f"bytes in its {name}")
        spec = WeightSpec(name, sizes, layout, trainable, initial, dtype)
        known = self.weights.setdefault(self.path, {}).setdefault(name, spec)
        if known != spec:
            raise ShapeError(f"is shared, and needs its {name} both as {known.keras_shape} and as {sizes}")
        key = (self.path, name)
        if key not in self._weight_tensors:
            kind = TensorType(spec.shape, dtype or self.float_dtype)
            self._weight_tensors[key] = self.apply(ops.Weight(join_path(self.path), name, kind, trainable))
        return self._weight_tensors[key]

    def bias(self, keras_shape: Sequence[Dim], wanted: bool, name: str = "bias") -> Tensor | None:
        return self.weight(name, keras_shape) if wanted else None

    @contextmanager
    def branch(self, is_taken: Tensor) -> Iterator[None]:
        """What is added inside is always computed, but may fail only where this scalar is true."""
        self._branches.append(is_taken)
        try:
            yield
        finally:
            self._branches.pop()

    def in_range(self, indices: Tensor, size: Extent, *, from_end: bool = False) -> Tensor:
        for is_taken in self._branches:
            if isinstance(indices.node.op, ops.Cast) and indices.node.operands[0].dtype in FLOATS:
                (indices,) = indices.node.operands  # so that NaN is still found
            indices = self.where(is_taken, indices, 0)
        return super().in_range(indices, size, from_end=from_end)

    def input_dtype(self, declared: str) -> str:
        """Float inputs are never narrowed: they may be token numbers, or be compared with a mask value."""
        if declared not in FLOATS:
            return declared
        return "float64" if "float64" in (declared, self.float_dtype) else "float32"

    def to_float(self, x: Tensor) -> Tensor:
        return x if x.dtype == "string" else self.cast(x, self.float_dtype).with_mask(x.mask)

    def _truncated(self, x: Tensor, dtype: str) -> Tensor:
        return self.cast(x, dtype).with_mask(x.mask) if x.dtype in FLOATS else x

    @contextmanager
    def enter(self, layer: Layer) -> Iterator[None]:
        """Work as `layer`: its path is on the weights and nodes made inside, and its name on errors."""
        is_first = getattr(layer, "data_format", None) == "channels_first"
        number = next(self._call_numbers)
        frame = Frame(layer.name, layer.kind, number, layer.is_model, is_first, not layer.trainable)
        self.limits.check("layers", frame.call, "layer calls")
        with self.within((*self.scope, frame)):
            try:
                with blamed_on_author(type(layer)):
                    yield
            except (KimportError, *MALFORMED) as error:
                raise LayerFailures([in_layer(describe_scope(self.scope), error)]) from error

    @contextmanager
    def with_training(self, given: object) -> Iterator[None]:
        """Inside a call that has this `training` argument. None leaves it to the calls around."""
        outer = self.training, self.never_trains
        if isinstance(given, Tensor):
            raise UnsupportedError("its `training` argument is a tensor")
        if given is not None:
            self.training, self.never_trains = bool(given), not given
        try:
            yield
        finally:
            self.training, self.never_trains = outer

    def call(self, layer: Layer, /, *args: Any, **kwargs: Any) -> Any:
        """Lower one call of a layer, with Keras's rules for `mask=`, `training=` and masks."""
        with self.enter(layer):
            if not layer.takes_raw_call:
                args, kwargs = resolve_arguments(self, args, kwargs)
            training = None if layer.takes_raw_call else kwargs.pop("training", None)
            inputs = leaves([args, kwargs], Tensor)
            if not (layer.takes_spectra or layer.is_model) and any(x in self.spectra for x in inputs):
                raise UnsupportedError("it is given complex numbers, which only code and operations can take")
            if layer.integer_dtype:
                args = map_leaves(args, Tensor, lambda x: self._truncated(x, layer.integer_dtype))
            elif layer.casts_inputs:
                args = map_leaves(args, Tensor, self.to_float)
            with self.with_training(training):
                kwargs = keywords_for(layer, args, kwargs, self.training)
                outputs = _with_masks(layer, inputs, self.lower(layer, args, kwargs))
            self.calls.append(LoweredCall(self.scope, layer, inputs, outputs))
        return outputs

    def lower(self, layer: Layer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The step of `call` that a subclass may wrap."""
        return layer.lower(self, *args, **kwargs)


def _with_masks(layer: Layer, inputs: list[Tensor], outputs: Any) -> Any:
    if layer.masks == "own" and not layer.drops_mask:
        return outputs
    mask = inputs[0].mask if inputs and layer.masks == "keep" and not layer.drops_mask else None
    return map_leaves(outputs, Tensor, lambda y: y.with_mask(mask))
