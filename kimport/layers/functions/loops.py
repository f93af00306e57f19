"""Functions that call a function once for each row, or until a condition that is known fails."""

from collections.abc import Callable, Sequence
from typing import Any

from kimport.graph import FLOATS, Tensor, ops
from kimport.layers.functions import conversion as to
from kimport.layers.functions.context import Context, Untranslatable
from kimport.layers.functions.indexing import get_item
from kimport.layers.functions.names import call
from kimport.layers.functions.table import Table
from kimport.layers.nests import leaves, map_leaves, refill

TABLE = Table()
offer = TABLE.offer

_TUNING = "~parallel_iterations, ~back_prop, ~swap_memory"

Step = Callable[[Any, Any], Sequence[object]]  # (state, row) -> (next state, result)


def _loop(
    context: Context, step: Step, state: object, rows: object, reverse: bool = False
) -> tuple[Any, Any]:
    """The last state and the stacked results of a loop over the first axis, as a scan over a batch of one."""
    graph, results = context.graph, []
    state = map_leaves(state, float, graph.tensor)
    start = [] if state is None or state == [] else to.tensors_in(context, state)

    def unbatched(nest: object, tensors: Sequence[Tensor]) -> Any:
        return refill(nest, Tensor, (graph.squeeze(x, 0) for x in tensors))

    def body(carries: Sequence[Tensor], steps: Sequence[Tensor]) -> list[Tensor]:
        before = graph.node_count
        after, result = step(unbatched(state, carries), unbatched(rows, steps))
        if any(isinstance(node.op, ops.Random) for node in graph.nodes_since(before)):
            raise Untranslatable("drawing random numbers for each row is not supported")
        results.append(result)
        following = [_like(context, y, x) for y, x in zip(leaves(after, Tensor), start, strict=True)]
        outputs = [] if result is None else to.tensors_in(context, result)
        return [*carries[len(start) :], *(graph.expand_dims(y, 0) for y in [*following, *outputs])]

    carries = [graph.expand_dims(x, 0) for x in start] or [graph.full([1, 1], 0, graph.float_dtype)]
    sequences = [graph.expand_dims(x, 0) for x in to.tensors_in(context, rows)]
    outputs = graph.scan(body, carries, sequences, reverse=reverse)
    return unbatched(state, outputs), unbatched(results[0], outputs[len(carries) :])


def _like(context: Context, state: Tensor, first: Tensor) -> Tensor:
    """A state must keep its type from step to step."""
    sizes = zip(state.shape, first.shape, strict=False)
    fits = state.rank == first.rank and all(a == b or None in (a, b) for a, b in sizes)
    if not fits or (state.dtype in FLOATS) != (first.dtype in FLOATS):
        raise Untranslatable(f"its state changes from {first!r} to {state!r}")
    return context.graph.cast(state, first.dtype)


@offer("tf.map_fn", f"fn, elems, ~dtype|fn_output_signature, {_TUNING}, ~infer_shape")
@offer("K.map_fn", "fn, elems, ~name, ~dtype")
@offer("{tf,ops}.vectorized_map ops.map", "fn|function|f, elems|elements|xs, ~fallback_to_while_loop, ~warn")
def map_rows(context: Context, function: object, rows: object) -> object:
    return _loop(context, lambda _, row: (None, call(context, function, row)), None, rows)[1]


@offer("tf.scan", f"fn, elems, initializer, {_TUNING}, ~infer_shape, reverse")
@offer("{K,tf}.foldl", f"fn, elems, initializer, {_TUNING}", last_only=True)
@offer("{K,tf}.foldr", f"fn, elems, initializer, {_TUNING}", reverse=True, last_only=True)
def accumulate(
    context: Context, function: object, rows: object, state: object = None, reverse: bool = False,
    *, last_only: bool = False,
) -> object:  # fmt: skip
    """Without a first state, the first row is that, and also the first result."""
    graph, first = context.graph, None
    if state is None:
        state = first = map_leaves(rows, Tensor, lambda x: get_item(context, x, -reverse))
        rows = map_leaves(rows, Tensor, lambda x: graph.slice(x, 0, *((None, -1) if reverse else (1, None))))
    last, stacked = _loop(
        context, lambda before, row: [call(context, function, before, row)] * 2, state, rows, reverse
    )
    if last_only or first is None:
        return last if last_only else stacked
    pairs = zip(leaves(first, Tensor), leaves(stacked, Tensor), strict=True)
    order = -1 if reverse else 1
    return refill(stacked, Tensor, (graph.concat([graph.expand_dims(x, 0), y][::order], 0) for x, y in pairs))


@offer("ops.scan jax.lax.scan", "f, init, xs, ~length, reverse, ~unroll")
def scan(context: Context, function: object, state: object, rows: object, reverse: bool = False) -> object:
    return _loop(
        context, lambda *both: to.items(context, call(context, function, *both)), state, rows, reverse
    )


@offer(
    "K.rnn",
    "step_function, inputs, initial_states, go_backwards, !mask=None, constants, ~unroll, ~input_length",
)
def recur(
    context: Context, function: object, x: Tensor, states: list[object], backwards: bool = False,
    constants: list[object] | None = None,
) -> object:  # fmt: skip
    graph = context.graph

    def step(before: list[object], row: Tensor) -> tuple[object, object]:
        output, after = to.items(context, call(context, function, row, [*before, *(constants or [])]))
        return after, output

    rows = graph.move_axis(graph.flip(x, 1) if backwards else x, 1, 0)
    last, stacked = _loop(context, step, states, rows)
    outputs = to.tensor(context, stacked)
    return graph.gather(outputs, -1, 0), graph.move_axis(outputs, 0, 1), last


@offer("tf.while_loop", f"cond, body, loop_vars, ~shape_invariants, {_TUNING}, !maximum_iterations=None")
@offer("ops.while_loop", "cond, body, loop_vars, !maximum_iterations=None")
def while_known(context: Context, condition: object, body: object, values: list[object]) -> object:
    """The condition must be known before the model runs, as that of a counter is."""
    if len(values) == 1:
        raise Untranslatable("a loop with a single variable is not supported")
    while to.truth(context, call(context, condition, *values)):
        context.spend(1)
        values = to.items(context, call(context, body, *values))
    return values


@offer("ops.fori_loop jax.lax.fori_loop", "lower, upper, body_fun, init_val")
def counted(context: Context, lower: int, upper: int, body: object, value: object) -> object:
    for index in context.repeat(upper - lower):
        value = call(context, body, lower + index, value)
    return value
