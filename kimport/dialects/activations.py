"""What a config means by an activation: one of Keras's, a library's function, stored code, or the user's."""

from typing import Any

from kimport.dialects.context import Context, is_keras_own
from kimport.dialects.custom.user_code import given_activation
from kimport.errors import UnsupportedError
from kimport.layers.activations import COMPOSED, NATIVE, ActivationField
from kimport.layers.base import Layer, Path
from kimport.layers.functions.doubts import ASSUMED

_ACTIVATION_ALIASES = {
    "softmax_v2": "softmax",
    "log_softmax_v2": "log_softmax",
    "exp": "exponential",
    "gelu_new": "gelu_tanh",
}
# Keras records no module for a function, so `tf.nn.relu` looks like one of the user's own.
_TENSORFLOW_ACTIVATIONS = (
    "elu",
    "exp",
    "log_softmax_v2",
    "relu",
    "selu",
    "sigmoid",
    "softmax_v2",
    "softplus",
    "softsign",
    "tanh",
)
# Library functions of one value, for files that hold only the name of an activation.
_PLAIN_FUNCTIONS = {
    name: f"{space}.{name}"
    for space, names in {
        "tf.math": "sin cos tan sinh cosh asin acos atan asinh acosh atanh erf log log1p expm1 abs sign "
        "square rsqrt round floor ceil negative reciprocal log_sigmoid",
        "tf.nn": "leaky_relu crelu",
        "tf": "identity",
        "keras.backend": "sqrt",
        "keras.ops": "arcsin arccos arctan arcsinh arccosh arctanh absolute log2 log10",
    }.items()
    for name in names.split()
}
# Custom functions known by name: each with its meaning, and the first tf.keras that has it built in.
_KNOWN_ACTIVATIONS = {
    "swish": ("swish", (2, 2)),
    "silu": ("swish", (2, 2)),
    "mish": ("mish", (2, 12)),
    "relu6": ("relu6", (99, 99)),
    "hard_swish": ("hard_swish", (99, 99)),
    "gelu": ("gelu", (2, 4)),
    "Addons>mish": ("mish", (99, 99)),
}


def read_activation(context: Context, given: Any, path: Path) -> ActivationField:
    """`given` is a name, a serialized function, or a layer."""
    if code := _stored_code(given):
        return _as_lambda(context, code, path)
    if isinstance(given, dict) and given.get("class_name") != "function":
        return context.read(given, path)
    saved = given.get("config") if isinstance(given, dict) else given
    if saved is None:
        return "linear"
    name, is_foreign = str(saved), isinstance(given, dict) and not is_keras_own(given)
    return (
        given_activation(context, name, path)
        or _library_activation(context, given, name, path)
        or known_activation(context, name, maybe_built_in=not is_foreign)
        or _built_in(context, given, name, is_foreign)
    )


def _stored_code(given: Any) -> Any:
    """A lambda's code, defaults and closure. Some releases leave out the tag around them."""
    if isinstance(given, dict) and given.get("class_name") == "__lambda__":
        given = given["config"]
    return given.get("value") if isinstance(given, dict) else None


def _as_lambda(context: Context, function: Any, path: Path) -> Layer:
    return context.read({"class_name": "Lambda", "config": {"function": function}}, path)


def _library_activation(context: Context, given: Any, name: str, path: Path) -> Layer | None:
    """A function of keras.ops, TensorFlow or the back end that is none of Keras's activations."""
    module = str(given.get("module")) if isinstance(given, dict) else "builtins"
    is_activation = name in NATIVE or name in COMPOSED
    if module != "builtins" and is_keras_own(given):
        is_operation = "ops" in module.split(".")[:3] and not (is_activation and "tensorflow" in module)
        return _as_lambda(context, given, path) if is_operation else None
    if module != "builtins" or name not in _PLAIN_FUNCTIONS or (is_activation and given == name):
        return None
    context.assume(
        f"the activation {name!r} is taken to be the library's function; the file holds only its name. "
        f"custom_objects={{{name!r}: ...}} gives another",
        changes_numbers=True,
    )
    return _as_lambda(context, _PLAIN_FUNCTIONS[name], path)


def known_activation(context: Context, name: str, *, maybe_built_in: bool = False) -> str | None:
    if name not in _KNOWN_ACTIVATIONS:
        return None
    meaning, release = _KNOWN_ACTIVATIONS[name]
    era = context.era
    if not (maybe_built_in and (era.lineage == "keras3" or era.since("tf.keras", *release))):
        context.assume(
            f"the custom function {name!r} is taken to be the usual {meaning}; "
            f"custom_objects={{{name!r}: ...}} gives another",
            changes_numbers=meaning == "gelu",  # exact in some models, and by tanh in others
        )
    return meaning


def _built_in(context: Context, given: Any, name: str, is_foreign: bool) -> str:
    if name == "hard_sigmoid":
        slope = context.as_trained("hard_sigmoid", lambda era: "1/6" if era.lineage == "keras3" else "0.2")
        return "hard_sigmoid_fifth" if slope == "0.2" else "hard_sigmoid_sixth"
    era, known = context.era, _ACTIVATION_ALIASES.get(name, name)
    if is_foreign and given.get("module") == "builtins" and name in _TENSORFLOW_ACTIVATIONS:
        context.assume(f"the function {name!r} is taken to be TensorFlow's; custom_objects gives another")
    elif is_foreign or (known not in NATIVE and known not in COMPOSED):
        raise UnsupportedError(
            f"its activation {name!r} is custom code. Give it with custom_objects={{{name!r}: ...}}"
        )
    if known == "sparsemax" and era.lineage == "keras3" and not era.release_is_known:
        context.assumptions.append(ASSUMED["sparsemax"])
    return "early_sparsemax" if known == "sparsemax" and era.before("keras3", 3, 16) else known
