"""Options for XLA's CPU compiler. They go to each compilation, never through the environment."""

import math
import platform

import jax

from kimport.backends.jax.operations import Routine
from kimport.graph import Graph, Node, Tensor, ops

Options = dict[str, str | bool]

_NEED_NEW_EMITTERS = (ops.Recurrent, ops.Scan, ops.Einsum, ops.MatMul)  # loops and attention
_MANY_LAYERS = 40
_YNNPACK = "xla_cpu_experimental_ynn_fusion_type"  # what that library runs. Its maxima and minima skip NaN
_PRODUCTS = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT,LIBRARY_FUSION_TYPE_INDIVIDUAL_CONVOLUTION"
KEEPING_NAN: Options = {_YNNPACK: _PRODUCTS}  # all that the results need; the other options are for speed


def cpu_options(graph: Graph, tuned: Graph, *, on_one_core: bool) -> Options:
    """For `tuned`, which the rewrites have made of `graph`.

    `on_one_core` keeps XLA from splitting single operations, where that costs more than it gains.
    """
    # Otherwise XLA drops the rewrites' barriers before it fuses, and fused loops repeat their work.
    skipped_passes = ["cse_barrier_expander"]
    # Higher levels unroll the loop over up to 36 channels whole, and XLA then leaves it scalar.
    options = KEEPING_NAN | {"xla_backend_optimization_level": "1"}
    if _longest_sum(tuned) <= ops.MOST_TERMS_IN_A_ROW:  # longer ones need XLA's tree of kernels
        skipped_passes.append("tree_reduction_rewriter")
    if any(node.op.body.holds(Routine) for node in tuned.nodes if isinstance(node.op, ops.Scan)):
        skipped_passes.append("small-while-loop-hoisting")  # it makes one kernel, which can hold no barrier
    # YNNPACK packs the weights anew on every call. On x86, XLA's other products (oneDNN's) are faster.
    if platform.machine() in ("x86_64", "AMD64"):
        options[_YNNPACK] = ""
    if on_one_core:
        skipped_passes.append("cpu-parallel-task-assigner")
        options["xla_cpu_multi_thread_eigen"] = False
    if jax.__version_info__ < (0, 11) and not graph.holds(*_NEED_NEW_EMITTERS) and not _repeats_itself(graph):
        options["xla_cpu_use_fusion_emitters"] = False  # as fast for these, and compiled a third sooner
    return options | {"xla_disable_hlo_passes": ",".join(skipped_passes)}


def _repeats_itself(graph: Graph) -> bool:
    """Whether the new emitters finish sooner all the same, since they compile equal kernels once."""
    layers = [
        (node.op, node.operands[1].shape, node.types) for node in graph.nodes if isinstance(node.op, ops.Conv)
    ]
    return len(layers) > max(4 * len(set(layers)), _MANY_LAYERS)


def _longest_sum(graph: Graph) -> float:
    """At most how many values one reduction adds up. XLA makes one of a sum of sums."""
    terms: dict[Tensor, float] = {}
    for node in graph.walk():
        inner = [terms.get(x, 1) for x in node.operands if x.value is None]
        may_vanish = len(inner) == 1 or isinstance(node.op, ops.Concat)
        merged = max(inner, default=1) if may_vanish else 1
        terms |= dict.fromkeys(node.outputs, merged * _summed_terms(node))
    return max(terms.values(), default=1)


def _summed_terms(node: Node) -> float:
    match node.op:
        case ops.Reduce(reduction="max" | "min"):
            return 1
        case ops.Reduce(axes=axes):
            return math.prod(node.operands[0].shape[axis] or 1 for axis in axes)
        case ops.Pool(reduction="average", window=window):
            return math.prod(window)
        case ops.Softmax(axis=axis):
            return node.operands[0].shape[axis] or 1
        case ops.Foreign() | ops.Einsum():
            return math.inf
    return 1


def compile_with(lowered: jax.stages.Lowered, options: Options) -> jax.stages.Compiled:
    """XLA may do without the options that it cannot take, since they come and go with its versions.

    Where it does not name one, all go but the one that bears on the results.
    """
    try:
        return lowered.compile(dict(options))
    except jax.errors.JaxRuntimeError as error:
        named = {name for name in options if name in str(error)}
        dropped = named or options.keys() - KEEPING_NAN.keys()
        if not dropped:
            raise
        return compile_with(lowered, {name: value for name, value in options.items() if name not in dropped})
