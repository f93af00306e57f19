"""Options for XLA's CPU compiler. They go to each compilation, never through the environment."""

import math
import platform

import jax

from kimport.graph import Graph, Node, ops

Options = dict[str, str | bool]

_NEED_NEW_EMITTERS = (ops.Recurrent, ops.Scan, ops.Einsum, ops.MatMul)  # loops and attention
_MANY_LAYERS = 40
_MOST_TERMS_IN_A_ROW = 4096  # longer sums keep their digits only in XLA's tree of kernels


def cpu_options(graph: Graph, tuned: Graph, *, on_one_core: bool) -> Options:
    """For `tuned`, which the rewrites have made of `graph`.

    `on_one_core` keeps XLA from splitting single operations, where that costs more than it gains.
    """
    # Otherwise XLA drops the rewrites' barriers before it fuses, and fused loops repeat their work.
    skipped_passes = ["cse_barrier_expander"]
    # Higher levels unroll the loop over up to 36 channels whole, and XLA then leaves it scalar.
    options: Options = {"xla_backend_optimization_level": "1"}
    if max(map(_summed_terms, tuned.walk()), default=0) <= _MOST_TERMS_IN_A_ROW:
        skipped_passes.append("tree_reduction_rewriter")
    if platform.machine() in ("x86_64", "AMD64"):
        # YNNPACK packs the weights anew on every call; there, XLA's other products (oneDNN's) are faster.
        options["xla_cpu_experimental_ynn_fusion_type"] = ""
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


def _summed_terms(node: Node) -> float:
    """At most how many values a reduction in this node adds up."""
    match node.op:
        case ops.Reduce(reduction="max" | "min"):
            return 0
        case ops.Reduce(axes=axes):
            return math.prod(node.operands[0].shape[axis] or 0 for axis in axes)
        case ops.Softmax(axis=axis):
            return node.operands[0].shape[axis] or 0
        case ops.Foreign() | ops.Einsum():
            return math.inf
    return 0


def compile_with(lowered: jax.stages.Lowered, options: Options) -> jax.stages.Compiled:
    """Options only change the speed, so XLA may do without those that it cannot take.

    They come and go with its versions, and it cannot keep a barrier in a loop that it makes one kernel of.
    """
    try:
        return lowered.compile(dict(options))
    except jax.errors.JaxRuntimeError as error:
        if not options:
            raise
        unnamed = {name: value for name, value in options.items() if name not in str(error)}
        return compile_with(lowered, unnamed if unnamed != options else {})
