"""From a dotted name as code writes it to an entry of the table."""

import functools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kimport.errors import KimportError, nearest
from kimport.graph import DTYPES, Tensor
from kimport.layers import resampling
from kimport.layers.failures import MALFORMED
from kimport.layers.functions.context import (
    Callee,
    Complex,
    Context,
    DType,
    MissingGlobal,
    Semantics,
    Untranslatable,
)
from kimport.layers.functions.conversion import Symbol, as_numpy_shares, is_symbolic, refuse, to_python
from kimport.layers.functions.table import FUNCTIONS, expand
from kimport.layers.nests import leaves

MAX_NAME = 200

_CONSTANTS: dict[str, object] = {
    "{ops,math}.pi": math.pi,
    "{ops,math}.e": math.e,
    "{ops,math}.inf np.{Inf,infty}": math.inf,
    "{ops,math}.nan": math.nan,
    "{tf,ops}.newaxis": None,
    "theano.config.floatX np.{float,single}": DType("float32"),
    "{tf,np}.double": DType("float64"),
    "{tf,np}.half": DType("float16"),
    "np.int": DType("int64"),
    "np.bool_": DType("bool"),
    "tf.complex64": DType("complex64"),
    **{f"{{tf,ops}}.{name}": DType(name) for name in DTYPES},
    **{f"tf.image.ResizeMethod.{name.upper()}": name for name in resampling.METHODS if name != "nearest"},
    "tf.image.ResizeMethod.NEAREST_NEIGHBOR": "nearest",
}
CONSTANTS = {name: value for names, value in _CONSTANTS.items() for name in expand(names)}

# What a global's name most likely stood for. Each use is listed among a model's assumptions.
_MODULE_ALIASES = {
    "keras.backend": "K k KB Kb kb bk BK backend keras_backend Backend KTF",
    "keras": "keras tfk tf_keras",
    "keras.ops": "ops kops Kops keras_ops",
    "keras.layers": "layers L KL kl klayers tfkl",
    "keras.activations": "activations",
    "keras.losses": "losses objectives",
    "keras.metrics": "metrics",
    "keras.applications": "applications",
    "tensorflow": "tf tensorflow tf2 ktf math_ops array_ops clip_ops gen_math_ops gen_array_ops",
    "tensorflow.nn": "nn_ops nn_impl",
    "tensorflow.image": "image_ops",
    "tensorflow.compat.v1": "tf1 tfv1",
    "theano": "theano",
    "theano.tensor": "T TT tt",
    "numpy": "np numpy",
    "jax": "jax",
    "jax.numpy": "jnp",
    "math": "math",
    "functools": "functools",
    "operator": "operator",
    "itertools": "itertools",
}
_MEMBER_ALIASES = {
    "keras.layers": "add average concatenate dot maximum minimum multiply subtract",
    "keras.backend": "batch_dot batch_flatten expand_dims int_shape permute_dimensions repeat_elements",
    "tensorflow": "depth_to_space space_to_depth reduce_{sum,mean,max,min}",
    "numpy": "pi sqrt exp newaxis",
    "functools": "partial",
}
_PACKAGES = {
    "keras", "tf_keras", "keras_applications", "tensorflow", "theano", "jax", "numpy", "math", "functools",
    "operator", "itertools",
}  # fmt: skip
_REWRITES = [
    (r"(tensorflow|tensorflow_core)(\.python(\.ops(\.(math|array|nn|clip)_ops)?)?)?", "tf"),
    (r"tf(\.compat\.v[12]|\.contrib)?\.keras|tf_keras", "keras"),
    (r"keras(\.src|\.api(\._v[12]\.keras)?|\._tf_keras\.keras)", "keras"),
    (r"keras_applications", "keras.applications"),
    (r"keras(\.legacy)?\.backend(\.(tensorflow|theano)_backend|\.common)?", "K"),
    (r"K\.tf", "tf"),
    (r"K\.T|K\.theano\.tensor|theano\.tensor", "T"),
    (r"T\.(nnet|extra_ops|basic)", "T"),
    (r"tf(\.compat\.v[12])?\.raw_ops", "raw"),
    (r"tf\.compat\.v([12])", r"tf\1"),
    (r"(tf[12]?)\.(math|nn|linalg|dtypes|manip)", r"\1"),
    (r"keras\.ops(\.(numpy|nn|core|math|linalg))?|jax\.numpy(\.linalg)?", "ops"),
    (r"jax\.(nn|lax)(?=\.(relu6?|sigmoid|softplus|silu|[sg]?elu|(log_)?softmax|stop_gradient)$)", "ops"),
    (r"keras\.utils(?=\.normalize$)", "ops"),
    (r"tf2?\.experimental\.numpy", "ops"),
    (r"numpy(\.linalg)?", "np"),
    (r"keras\.(losses|metrics|objectives)|tf2\.losses", "losses"),
    (r"keras\.layers(\.(core|merge|convolutional|pooling|advanced_activations))?", "layers"),
    (r"keras\.activations(\.activations)?", "activations"),
    (r"keras\.applications", "applications"),
    (r"keras\.config", "K"),
]  # fmt: skip
# With nothing to do, these return the very tensor that they were given, and so its mask.
_HAND_BACK = expand("{K,tf,ops}.cast {tf,ops}.convert_to_tensor tf1.to_float activations.linear")
# These only move or add values, so they apply to each part of a complex tensor.
_PART_BY_PART = expand(
    "{K,tf}.{reshape,transpose,squeeze,expand_dims,reverse,identity} K.permute_dimensions"
    " tf.{roll,slice,reduce_sum,reduce_mean,signal.fftshift,signal.ifftshift} raw.{StridedSlice,Transpose}"
)
_ON_COMPLEX = {
    **{f"tf.{word}": f"complex.{word}" for word in ("add", "subtract", "multiply", "divide", "exp")},
    "tf.__operators__.add": "complex.add",
    "tf.truediv": "complex.divide",
}
# NumPy takes a symbolic tensor for one object, so only what it passes on to operators means the same.
_BY_OPERATORS = expand("ops.{abs,absolute,add,subtract,multiply,divide,true_divide,negative,square,power}")


@functools.cache
def aliases() -> dict[str, str]:
    """The globals that kimport recognises by name, and what each is taken to be."""
    modules = {alias: module for module, names in _MODULE_ALIASES.items() for alias in names.split()}
    members = {n: f"{module}.{n}" for module, names in _MEMBER_ALIASES.items() for n in expand(names)}
    layers = {m[1]: f"keras.{m[0]}" for name in FUNCTIONS if (m := re.fullmatch(r"layers\.([A-Z]\w+)", name))}
    networks = {m[1]: f"keras.{m[0]}" for name in FUNCTIONS if (m := re.match(r"applications\.(\w+)", name))}
    return modules | members | layers | networks


@functools.lru_cache(maxsize=4096)
def candidates(path: str, bare_tf: int = 2) -> tuple[str, ...]:
    root, dot, rest = path.partition(".")
    name = aliases().get(root, root) + dot + rest
    for pattern, replacement in _REWRITES:
        name = re.sub(rf"^(?:{pattern})(?=\.|$)", replacement, name)
    root, _, rest = name.partition(".")
    # A name that only one major version of TensorFlow has can only mean that one.
    versions = {
        "tf": ["tf1", "tf"] if bare_tf == 1 else ["tf", "tf1"],
        "tf1": ["tf1", "tf"],
        "tf2": ["tf"],
        "np": ["np", "ops"],
    }
    return tuple(f"{space}.{rest}" for space in versions.get(root, [root])) if rest else (f"python.{root}",)


def canonical(path: str, semantics: Semantics) -> str | None:
    """The table's name for a function or constant, if it has one."""
    if "metrics." in path and semantics.losses == "output_first":  # they were means over the whole batch
        return None
    found = (n for n in candidates(path, semantics.conventions.bare_tf) if n in FUNCTIONS or n in CONSTANTS)
    return next(found, None) if len(path) <= MAX_NAME else None


def not_in_table(path: str, semantics: Semantics) -> str:
    path = path[:MAX_NAME]
    space = candidates(path, semantics.conventions.bare_tf)[0].partition(".")[0].rstrip("12") + "."
    return f"kimport does not have the function {path}. {_nearest_in(space, path.rpartition('.')[2])}".strip()


@functools.lru_cache(maxsize=1024)  # a script's loops ask again and again
def _nearest_in(space: str, word: str) -> str:
    return nearest(word, (name.removeprefix(space) for name in FUNCTIONS if name.startswith(space)))


def imported(module: str) -> Symbol:
    """A module of the user's own, say `ops`, must not pass for the alias of that name."""
    return Symbol(module if module.partition(".")[0] in _PACKAGES else f"[module {module}]")


def resolve(context: Context, path: str) -> object:
    """The constant that a name stands for, or else the name itself."""
    if len(path) > MAX_NAME:
        raise Untranslatable(f"the name {path[:40]}... is too long")
    return CONSTANTS.get(canonical(path, context.semantics) or "", Symbol(path))


@dataclass(frozen=True)
class Partial(Callee):
    """A function with some of its arguments filled in."""

    function: object
    arguments: Sequence[object]
    keywords: Mapping[str, object]

    def call(self, context: Context, arguments: Sequence[object], keywords: Mapping[str, object]) -> object:
        context.spend(1 + len(self.arguments) + len(self.keywords))
        return invoke(context, self.function, [*self.arguments, *arguments], {**self.keywords, **keywords})


def call(context: Context, callee: object, *arguments: object, **keywords: object) -> object:
    return invoke(context, callee, arguments, keywords)


def invoke(
    context: Context, callee: object, arguments: Sequence[object], keywords: Mapping[str, object]
) -> object:
    match callee:
        case Callee():
            return callee.call(context, arguments, keywords)
        case Symbol(_, Callee() as builtin):
            return builtin.call(context, arguments, keywords)
        case DType():
            return _call_named(context, "np.array", [*arguments, callee], keywords)
        case str(name) if "." not in name:  # Keras stores a function in a closure or an argument by its name
            raise MissingGlobal(name[:MAX_NAME])
        case Symbol(path) | str(path):
            return _call_named(context, path, arguments, keywords)
    raise refuse(callee, "a function")


def _call_named(
    context: Context, path: str, arguments: Sequence[object], keywords: Mapping[str, object]
) -> object:
    name = canonical(path, context.semantics)
    if name is None or name not in FUNCTIONS:
        raise Untranslatable(not_in_table(path, context.semantics))
    if candidates(path) == ("tf.image.resize", "tf1.image.resize"):  # it names no version
        context.depend_on("resize_grid")
    on_constants = candidates(path, context.conventions.bare_tf)[0].startswith(("np.", "math."))
    try:
        if on_constants and not is_symbolic(context, [*arguments, *keywords.values()]):
            result = to_python(FUNCTIONS[name].call(context.for_constants(), arguments, keywords))
            return as_numpy_shares(name, arguments[0], result) if arguments else result
        if on_constants and name not in _BY_OPERATORS and context.conventions.numpy_takes != "tensors":
            keywords = _on_objects(context, name, arguments, keywords)
        first = arguments[0] if arguments else None
        if name in _ON_COMPLEX and any(
            isinstance(x, Complex | complex) for x in [*arguments, *keywords.values()]
        ):
            name = _ON_COMPLEX[name]
        if isinstance(first, Complex) and name in _PART_BY_PART:
            return first.each(lambda x: FUNCTIONS[name].call(context, [x, *arguments[1:]], keywords))
        result = FUNCTIONS[name].call(context, arguments, keywords)
        is_same = name in _HAND_BACK and isinstance(first, Tensor) and first.with_mask(None) == result
        return first if is_same else result
    except (KimportError, *MALFORMED) as error:
        error.add_note(path)  # the innermost call comes first
        raise


def _on_objects(
    context: Context, name: str, arguments: Sequence[object], keywords: Mapping[str, object]
) -> Mapping[str, object]:
    """The keywords that give a NumPy function the meaning it has on TensorFlow's or Theano's tensors."""
    if all(x.rank == 0 for x in leaves([arguments, dict(keywords)], Tensor)):
        return keywords
    is_reduction = name in ("ops.sum", "ops.prod", "ops.mean") and len(arguments) == 1
    if is_reduction and isinstance(arguments[0], list | tuple) and keywords in ({}, {"axis": 0}):
        return {"axis": 0}
    calls_method = name != "ops.dot" and name.replace("ops.", "Tensor.") in FUNCTIONS
    if calls_method and context.conventions.numpy_takes == "methods" and isinstance(arguments[0], Tensor):
        return keywords
    raise Untranslatable("NumPy takes a symbolic tensor for a single object")
