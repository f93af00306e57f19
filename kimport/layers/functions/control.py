"""Functions that take functions, and those that ask about the library's settings."""

from kimport.graph import Tensor
from kimport.layers.functions import conversion as to
from kimport.layers.functions.context import Callee, Context, DType, Scope, Untranslatable
from kimport.layers.functions.names import Partial, call
from kimport.layers.functions.spatial import data_format
from kimport.layers.functions.table import Function, Table
from kimport.layers.nests import refill

TABLE = Table()
offer = TABLE.offer


def setting(context: Context, *, value: object) -> object:
    return value


TABLE.define("K.epsilon", setting, value=1e-7)
TABLE.define("K.floatx", setting, value=DType("float32"))
TABLE.define("tf.executing_eagerly", setting, value=False)


@offer("K.learning_phase")
def learning_phase(context: Context) -> int:
    return int(context.graph.training)


@offer("K.backend")
def backend(context: Context) -> str:
    name = context.backend_conventions().backend
    if name is None:
        raise Untranslatable("a Keras 3 file does not record its back end")
    return name


@offer("K.image_dim_ordering")
def image_dim_ordering(context: Context) -> str:
    return "tf" if data_format(context, None) == "channels_last" else "th"


@offer("K.is_keras_tensor")
def is_keras_tensor(context: Context, x: object) -> bool:
    """From TensorFlow 2 on, `predict` hands code plain tensors."""
    if isinstance(x, Tensor) and (
        context.semantics.marks_shapes or context.conventions.may_see_keras_tensors
    ):
        raise Untranslatable("its answer depended on how the model was built, which the file does not show")
    return False


@offer("{K,tf,ops}.is_tensor")
def is_tensor(context: Context, x: object) -> bool:
    return isinstance(x, Tensor)


@offer("{K,tf,keras}.name_scope tf.{device,control_dependencies} tf1.variable_scope")
def scope(context: Context, *arguments: object, values: object = None, default_name: object = None) -> Scope:
    return Scope()


@offer("Scope.__enter__ Scope.__exit__ Tensor.set_shape tf.print")
@offer(
    "tf.{,debugging.}assert_{equal,less,greater,rank}"
    " tf.debugging.assert_{less_equal,greater_equal,positive,non_negative,shapes}"
)
def no_effect(
    context: Context, *arguments: object, end: object = None, sep: object = None, message: object = None
) -> None:
    return None


@offer("{tf,ops}.custom_gradient", "f")
def without_gradient(context: Context, function: object) -> Callee:
    """The function returns its result and a gradient function, which prediction never calls."""
    return Partial(Function(_first_result), [function], {})


def _first_result(context: Context, function: object, *arguments: object) -> object:
    return to.items(context, call(context, function, *arguments))[0]


@offer("tf.nest.map_structure")
def map_structure(context: Context, function: object, nest: object) -> object:
    return refill(nest, Tensor, [call(context, function, x) for x in to.tensors_in(context, nest)])


def _evaluated(context: Context, branch: object) -> object:
    return call(context, branch) if isinstance(branch, Callee) else branch


@offer("K.switch", "condition, then_expression, else_expression")
@offer("{tf,ops}.cond theano.ifelse.ifelse", "pred, true_fn|fn1, false_fn|fn2, ~strict")
def switch(context: Context, condition: Tensor, then: object, otherwise: object) -> object:
    """Both branches are computed, and each value is taken from the one that holds."""
    graph = context.graph
    if condition.value is not None and condition.value.size == 1:
        return _evaluated(context, then if to.truth(context, condition) else otherwise)

    def select(first: object, second: object) -> Tensor:
        chosen, other = graph.promote([to.operand(context, first), to.operand(context, second)])
        if not condition.rank and chosen.rank and other.rank and chosen.shape != other.shape:
            raise Untranslatable(f"its branches give {chosen!r} and {other!r}")
        return graph.where(graph.extend(condition, max(chosen.rank, other.rank)), chosen, other)

    # A condition for each value has Keras compute both branches too.
    is_true = graph.tensor(True) if condition.rank else graph.cast(condition, "bool")
    with graph.branch(is_true):
        first = _evaluated(context, then)
    with graph.branch(is_true if condition.rank else ~is_true):
        second = _evaluated(context, otherwise)
    if isinstance(first, list | tuple) and to.is_symbolic(context, first):
        return [select(a, b) for a, b in zip(first, to.items(context, second), strict=True)]
    return select(first, second)


@offer("K.in_train_phase", "x, alt, training")
@offer("K.in_test_phase", "otherwise:x, alt, training")
def in_train_phase(context: Context, then: object, otherwise: object, training: object = None) -> object:
    return switch(
        context, to.tensor(context, context.graph.training if training is None else training), then, otherwise
    )
