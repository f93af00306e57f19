"""The methods of Keras's `Layer`, as a script sees them."""

import re
from typing import Any

from kimport.graph import Tensor
from kimport.interpreter.frames import EMPTY
from kimport.interpreter.unknowns import PLAIN, Unknown, is_same
from kimport.layers.functions.context import DType, Untranslatable
from kimport.layers.lowering import Lowering
from kimport.layers.nests import leaves
from kimport.scripts.configs import base_entry
from kimport.scripts.keras_objects import WEIGHT_LISTS, LayerObject, ModelObject, all_layers
from kimport.scripts.keras_variables import adopt

RATES = ("rate", "p", "dropout", "recurrent_dropout", "dropout_W", "dropout_U", "stddev", "sigma")
FOR_TRAINING = re.compile(
    r".*(init|initializer|constraint|regularizer)|seed|momentum|trainable|name|weights|l1|l2"
)
BUILT_IN_WEIGHTS = (
    "kernel",
    "bias",
    "embeddings",
    "gamma",
    "beta",
    "moving_mean",
    "moving_variance",
    "alpha",
    "recurrent_kernel",
    "depthwise_kernel",
    "pointwise_kernel",
)
_ARGUMENTS = {
    "trainable", "name", "dtype", "input_shape", "batch_input_shape", "batch_size", "input_dim", "weights",
    "dynamic", "autocast", "activity_regularizer", "input_dtype", "input_length",
}  # fmt: skip
_BY_POSITION = {
    r".*(Dropout|Noise|BatchNormalization|Random).*": ["training"],
    "(Additive)?Attention": ["mask", "training"],
    "(Simple)?RNN|.*(LSTM|GRU)(.D)?|Bidirectional": ["initial_state"],
    "TimeDistributed|Sequential|Functional": ["training", "mask"],
}


def dtype_of(layer: LayerObject) -> DType:
    dtype = layer.config.get("dtype")
    return DType(dtype if dtype and not dtype.startswith("mixed_") else layer.session.keras.floatx)


def start(layer: LayerObject, /, *arguments: object, **keywords: Any) -> None:
    """`Layer.__init__`."""
    given = dict(zip(("trainable", "name", "dtype"), arguments, strict=False)) | keywords
    layer.give_name(given.get("name"), layer.class_prefix)
    layer.assign("trainable", given.get("trainable") is not False)
    layer.config.setdefault("dtype", layer.session.keras.dtype(given.get("dtype")))
    shape = given.get("input_shape", [given["input_dim"]] if "input_dim" in given else None)
    if (whole := given.get("batch_input_shape")) is not None:
        layer.declared_input = whole if not isinstance(whole, Unknown) else layer.session.derived(whole)
    elif shape is not None:
        layer.declared_input = [given.get("batch_size"), *shape] if isinstance(shape, list | tuple) else shape
    if others := given.keys() - _ARGUMENTS:
        raise Untranslatable(f"Layer takes no argument {min(others)!r}")


def start_wrapper(wrapper: LayerObject, layer: object, **keywords: object) -> None:
    start(wrapper, **keywords)
    set_attribute(wrapper, "layer", layer)


def set_attribute(layer: LayerObject, name: str, value: object) -> None:
    name = f"_{name}" if f"_{name}" in WEIGHT_LISTS else name
    before = layer.own(name)
    if name in ("name", "_name"):
        layer.name, layer.prefix = (value, "") if isinstance(value, str) else (layer.name, layer.prefix)
        return
    if name == "trainable" and layer.session.rules.hands_trainable_down:
        for inner in all_layers(layer):
            inner.assign(name, value)
    if _changes_built_in(layer, name, value):
        cause = layer.session.unknown(f"kimport does not follow a change to the {name} of {layer.name!r}")
        if layer.has_own_code and not isinstance(layer, ModelObject):
            layer.base_doubt = cause
        else:
            layer.session.write(layer.doubt, cause)
    layer.assign(name, value)
    if before is not value:  # Keras lists sublayers in the order in which they were assigned
        layer.cells[name] = layer.cells.pop(name)
        layer.assigned_at[name] = layer.session.tick()
    adopt(layer, name, value)


def _changes_built_in(layer: LayerObject, name: str, value: object) -> bool:
    if isinstance(layer, ModelObject):
        return layer.is_graph and name in ("inputs", "outputs", "layers", "_layers", "output_layers")
    if not layer.class_name or FOR_TRAINING.fullmatch(name) or name in RATES:
        return False
    plain = list(value) if isinstance(value, tuple) else value
    is_kept = is_same(layer.own(name), value) or (
        isinstance(plain, (*PLAIN, list)) and layer.config.get(name, EMPTY) == plain
    )
    return (name in layer.config and not is_kept) or name in BUILT_IN_WEIGHTS


def build(layer: LayerObject, input_shape: object = None, *_: object, **__: object) -> None:
    if input_shape is not None and layer.session.first_unknown(input_shape) is None:
        layer.built_for = input_shape
    layer.assign("built", True)


def call(layer: LayerObject, /, *arguments: object, **keywords: object) -> object:
    """`Layer.__call__`."""
    session = layer.session
    args, kwargs = session.resolved(arguments), session.resolved(keywords)
    if not layer.has_own_code:
        args, kwargs = _by_name(layer, args, kwargs)
    if kwargs.get("training") is True and any(inner.has_unknown_rate for inner in all_layers(layer)):
        layer.note_doubt(f"{layer.name!r} drops values in prediction, at a rate that is unknown")
    if (
        args
        and layer.built_for is None
        and session.first_unknown(args[0]) is None
        and leaves(args[0], Tensor)
    ):
        layer.built_for = session.wiring.shapes(args[0])
    return (session.tape or session.wiring).call_layer(layer, args, kwargs)


def _by_name(layer: LayerObject, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A built-in's arguments as a config has them."""
    class_name = layer.class_name or "Functional"
    names = next(
        (names for pattern, names in _BY_POSITION.items() if re.fullmatch(pattern, class_name)), None
    )
    if class_name == "MultiHeadAttention" and layer.session.rules.attention_takes_mask_fourth:
        return args[:3], dict(
            zip(("attention_mask", "return_attention_scores", "training"), args[3:], strict=False)
        ) | kwargs
    if names is None or len(args) > 1 + len(names):
        return args, kwargs
    return args[:1], dict(zip(names, args[1:], strict=False)) | kwargs


def base_call(layer: LayerObject, /, *arguments: object, **keywords: object) -> object:
    """`call` of a built-in: from its subclass, or in the place of `__call__`."""
    session = layer.session
    if not (layer.class_name or layer.function or layer.is_graph):
        return arguments[0]
    if session.tape is None or session.tape.layer is not layer:
        return call(layer, *arguments, **keywords)
    return session.tape.call_layer(
        layer, *_by_name(layer, session.resolved(arguments), session.resolved(keywords))
    )


def compute_mask(layer: LayerObject, inputs: object = None, mask: object = None) -> object:
    session = layer.session
    if not layer.class_name:
        return mask
    outputs = base_call(layer, inputs, **({} if mask is None else {"mask": mask}))
    return session.attribute(outputs[0] if isinstance(outputs, list) else outputs, "_keras_mask")


def output_shape_for(layer: LayerObject, input_shape: Any) -> object:
    if layer.has_own_code and not layer.class_name:
        return layer.session.unknown("kimport does not work out the shape of a custom layer's result")
    scratch = Lowering(limits=layer.session.graph.limits)
    record = layer.session.dialect.read(base_entry(layer), ("shape#",))
    return layer.session.wiring.shapes(
        scratch.call(record, scratch.input("x", tuple(input_shape), "float32"))
    )


def tensors(side: int, layer: LayerObject, index: int = 0) -> Any:
    """Its inputs, or with `side` 1 its outputs."""
    if isinstance(layer, ModelObject) and layer.is_graph and index == 0:
        if isinstance(cause := layer.doubt.value, Unknown):
            return layer.session.derived(cause)
        ends = layer.ends or layer.tensors.value
        if isinstance(ends, Unknown) or ends:
            return ends if isinstance(ends, Unknown) else layer.session.resolved(ends[-side])  # type: ignore[index]
    if layer.is_graph and index > 0:
        index -= 1  # its own graph counts as the first call
    if not layer.nodes or (len(layer.nodes) > 1 and layer.session.rules.output_needs_one_call and not index):
        raise Untranslatable(f"{layer.name!r} is not called exactly once")
    node = layer.nodes[index]
    return layer.session.resolved(node.outputs if side or not node.args else node.args[0])


def shapes(side: int, layer: LayerObject) -> object:
    found = tensors(side, layer)
    cause = layer.session.first_unknown(found)
    return layer.session.wiring.shapes(found) if cause is None else layer.session.derived(cause)
