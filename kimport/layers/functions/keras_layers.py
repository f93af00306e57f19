"""Keras layers without weights, made and called inside a function."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kimport.errors import InputError
from kimport.graph import Tensor
from kimport.layers.activations import ELU, ReLU, Softmax
from kimport.layers.base import Layer
from kimport.layers.constructors import config_in_any_release, short_name
from kimport.layers.functions import conversion as to
from kimport.layers.functions.context import Callee, Context, Untranslatable
from kimport.layers.functions.names import Partial, call, invoke
from kimport.layers.functions.spatial import data_format, same_pooling
from kimport.layers.functions.table import Function, Table, choose
from kimport.layers.merging import Concatenate, Dot, Merge
from kimport.layers.pooling import GlobalPooling, Pooling
from kimport.layers.records import build, field_types
from kimport.layers.regularization import Dropout, GaussianNoise, Identity
from kimport.layers.rescaling import Rescaling
from kimport.layers.reshaping import (
    Cropping,
    Flatten,
    Permute,
    RepeatVector,
    Reshape,
    UpSampling,
    ZeroPadding,
)

TABLE = Table()
offer = TABLE.offer

_RECORDS: tuple[type[Layer], ...] = (
    *(Merge, Concatenate, Dot, Flatten, Reshape, Permute, RepeatVector, ZeroPadding, Cropping, UpSampling),
    *(Pooling, GlobalPooling, Dropout, GaussianNoise, ReLU, ELU, Softmax, Identity, Rescaling),
)
_IGNORED_KEYWORDS = {"name", "trainable", "input_shape", "seed"}


@dataclass(frozen=True)
class _Instance(Callee):
    layer: Layer

    def call(self, context: Context, arguments: Sequence[object], keywords: Mapping[str, object]) -> object:
        graph = context.graph
        if len(arguments) != 1 or keywords.keys() - {"training"}:
            raise Untranslatable(f"kimport does not know this way to call {self.layer.kind}")
        inputs = to.tensors_in(context, arguments[0])
        context.repeat(4 * len(inputs))
        # How these treat a mask changed from release to release.
        in_doubt = (Softmax, Merge, Concatenate) if context.conventions.merged_mask_varies else (Softmax,)
        if isinstance(self.layer, in_doubt) and any(x.mask is not None for x in inputs):
            raise Untranslatable(f"{self.layer.kind} inside a function is given a masked input")
        many = isinstance(self.layer, Merge | Concatenate | Dot)
        if many == isinstance(arguments[0], Tensor):
            raise to.refuse(arguments[0], "a list of tensors" if many else "one tensor")
        inputs = list(map(graph.to_float, inputs)) if self.layer.casts_inputs else inputs
        wanted = keywords.get("training")
        with graph.with_training(None if wanted is None else to.flag(context, wanted)):
            y: Tensor = self.layer.lower(graph, inputs if many else inputs[0])
        return y.with_mask({"own": y.mask, "keep": inputs[0].mask}.get(self.layer.masks))


@dataclass(frozen=True)
class _Constructor(Callee):
    """A layer's class. With `applies`, its functional form, which takes the inputs first."""

    record: type[Layer]
    keras_class: str
    applies: bool = False

    def call(self, context: Context, arguments: Sequence[object], keywords: Mapping[str, object]) -> object:
        if self.applies:
            inputs, *rest = arguments or [keywords.get("inputs")]
            made = self.instance(context, rest, {k: v for k, v in keywords.items() if k != "inputs"})
            return made.call(context, [inputs], {})
        return self.instance(context, arguments, keywords)

    def instance(
        self, context: Context, arguments: Sequence[object], keywords: Mapping[str, object]
    ) -> _Instance:
        given = {k: _plain(context, v) for k, v in keywords.items() if k not in _IGNORED_KEYWORDS}
        try:
            _, config = config_in_any_release(self.keras_class, _plain(context, arguments), given, None)
        except InputError as error:
            raise Untranslatable(str(error)) from None
        fields = {**self.record.keras_classes[self.keras_class], "keras_class": self.keras_class}
        for key, value in config.items():
            if value is None or key in _IGNORED_KEYWORDS:
                continue
            if (name := self.record.keras_keys.get(key, key)) in field_types(self.record):
                fields[str(name)] = value
            elif name is not None:
                raise Untranslatable(f"inside a function, {self.keras_class} cannot take {key}")
        return _Instance(build(self.record, self.in_era(context, fields)))

    def in_era(self, context: Context, fields: dict[str, object]) -> dict[str, object]:
        semantics, known = context.semantics, field_types(self.record)
        if "data_format" in known:
            is_flatten = self.record is Flatten
            fixed = (
                is_flatten or "1D" in self.keras_class
            ) and not context.conventions.flatten_reads_data_format
            if is_flatten and semantics.flatten_transposes and semantics.data_format == "channels_first":
                fixed = False
            layout = fields.get("data_format", "channels_last" if fixed else "default")
            fields["data_format"] = data_format(context, to.text(context, layout))
        if self.record is Pooling and fields.get("padding") == "same":
            fields |= same_pooling(context, "3D" in self.keras_class, fields["reduction"])
        if fields.get("interpolation") == "bilinear":
            context.depend_on("upsampling_grid")
        if fields.get("interpolation") == "bicubic":
            context.depend_on("bicubic", "torch_bicubic")
        of_era = {
            "grid": semantics.upsampling_grid,
            "library": semantics.resizing,
            "squared_floor": context.conventions.dot_floor or semantics.l2_floor,
            "spans_matrix_rows": semantics.softmax_layer_spans_rows,
            "by_matmul": semantics.batch_dot == "matmul",
        }
        return fields | {name: value for name, value in of_era.items() if name in known}


def _plain(context: Context, value: object) -> Any:
    if isinstance(value, list | tuple):
        return tuple(_plain(context, item) for item in to.items(context, value))
    context.spend(1)
    return value if isinstance(value, str | None) else to.constant(context, value).tolist()


for kind in _RECORDS:
    for name in kind.keras_classes:
        TABLE[f"layers.{name}"] = TABLE[f"layers.{short_name(name)}"] = _Constructor(kind, name)
        if kind in (Merge, Concatenate, Dot):
            TABLE[f"layers.{name.lower()}"] = _Constructor(kind, name, applies=True)


@offer("layers.Lambda", "function, ~output_shape, !mask=None, arguments, ~input_shape")
def inner_lambda(context: Context, function: object, arguments: object = None) -> Callee:
    if not isinstance(arguments, dict | None):
        raise to.refuse(arguments, "a dict of arguments")
    return Partial(function, (), arguments or {})


@offer("activations.get", "identifier")
def named_activation(context: Context, activation: object) -> Callee:
    return Partial(f"keras.activations.{activation}" if isinstance(activation, str) else activation, (), {})


@offer("layers.Activation")
def inner_activation(context: Context, activation: object) -> Callee:
    return Partial(Function(_keeping_mask), [named_activation(context, activation)], {})


def _keeping_mask(context: Context, function: object, x: object) -> Tensor:
    y = to.tensor(context, call(context, function, x))
    return y.with_mask(x.mask) if isinstance(x, Tensor) else y


@offer("layers.merge", "inputs, mode, concat_axis, ~dot_axes, ~output_shape")
def merge_in_keras1(context: Context, inputs: object, mode: str = "sum", axis: int = -1) -> object:
    modes = {"sum": "add", "mul": "multiply", "ave": "average", "max": "maximum", "concat": "concatenate"}
    keywords = {"axis": axis} if mode == "concat" else {}
    return invoke(context, f"keras.layers.{choose(mode, modes, 'the mode')}", [inputs], keywords)
