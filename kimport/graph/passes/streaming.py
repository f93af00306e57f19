"""Turn the graph of a causal model into one that takes a sequence piece by piece."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from kimport.errors import KimportError, UnsupportedError
from kimport.graph import (
    Carried,
    Extent,
    Graph,
    Node,
    Scope,
    Tensor,
    TensorType,
    describe_scope,
    ops,
    scope_path,
)
from kimport.graph.passes import PROBE_SIZE, AxisTracker, Rewriter

_PROBE_WIDTH = 256  # stands for unknown sizes other than time, and survives any usual number of strides
_LOOKS_AHEAD = "its output at a step depends on later steps"


class Stream(NamedTuple):
    graph: Graph
    output_axes: list[int | None]  # where each output has its time axis


def streamed(graph: Graph, time_axes: dict[int, int]) -> Stream:
    """`time_axes` has the time axis, of unknown size, for the position of each input that is a sequence."""
    axes = {graph.inputs[position]: axis for position, axis in time_axes.items()}
    try:
        tracker = AxisTracker(graph, [_probe(x, axes.get(x)) for x in graph.inputs], axes)
    except KimportError as error:
        raise UnsupportedError(
            f"the model cannot run step by step, as it needs one length: {error}"
        ) from error
    streamer = _Streamer(tracker)
    result = streamer.run(graph)
    for y in graph.outputs:
        if streamer.leads.get(y):
            streamer.refuse(y.node.scope, "it makes the sequence longer")
    if streamer.refusals:
        reasons = "".join(f"\n- {layer}: {reason}" for layer, reason in streamer.refusals.items())
        raise UnsupportedError(f"the model cannot run step by step. Use predict, or cut it before:{reasons}")
    return Stream(result, [tracker.axes.get(y) for y in graph.outputs])


def _probe(x: Tensor, time_axis: int | None) -> TensorType:
    # With a batch of 1, steps that are folded into the batch are still found there.
    sizes = [PROBE_SIZE if axis == time_axis else size or _PROBE_WIDTH for axis, size in enumerate(x.shape)]
    return TensorType((x.shape[0] or 1, *sizes[1:]), x.dtype)


class _Streamer(Rewriter):
    """Each tensor is a sequence, a summary of the steps so far, or independent of time."""

    def __init__(self, tracker: AxisTracker) -> None:
        super().__init__()
        self.tracker = tracker
        self.leads: dict[Tensor, int] = {}  # steps from earlier pieces that a sequence has in front
        self.summaries: set[Tensor] = set()
        self.refusals: dict[str, str] = {}
        self._counts: Counter[str] = Counter()

    def refuse(self, scope: Scope, reason: str) -> None:
        self.refusals.setdefault(describe_scope(scope), reason)

    def rewrite(self, node: Node, inputs: list[Any]) -> Tensor | Sequence[Tensor]:
        axes, operands = self.tracker.axes, node.operands
        sequences = [x for x in operands if x in axes]
        if not self.summaries.isdisjoint(operands) and not isinstance(node.op, ops.Size):
            if not sequences and self.tracker.lengths.isdisjoint(operands):
                self.summaries.update(node.outputs)
                return super().rewrite(node, inputs)
            self.refuse(node.scope, "it needs a result of the whole sequence at every step")
        leads = {self.leads.get(x, 0) for x in sequences}
        if len(leads) > 1:
            self.refuse(node.scope, "it combines sequences of different lengths")
        if sequences and (made := self._along_time(node, inputs, axes[sequences[0]], max(leads))) is not None:
            return made
        if not self.tracker.visit(node):
            self.refuse(node.scope, "it combines the steps of a sequence, or uses its length")
            self._pass_on(node, axes[sequences[0]] if sequences else None)
        self.leads.update(dict.fromkeys(node.outputs, max(leads, default=0)))
        return super().rewrite(node, inputs)

    def _pass_on(self, node: Node, axis: int | None) -> None:
        """Follow time past a refused node, so that every layer at fault is named."""
        for y in node.outputs:
            if axis is not None and y.shape[axis : axis + 1] == (None,):
                self.tracker.axes[y] = axis

    def _along_time(self, node: Node, inputs: list[Any], axis: int, lead: int) -> Sequence[Tensor] | None:
        """The streaming form of an operation that works along time. None for all others."""
        op, x = node.op, inputs[0]
        if isinstance(op, ops.Recurrent | ops.Scan):
            return self._loop(node, op, inputs, lead) if axis == 1 else None
        if node.inputs[0] not in self.tracker.axes or any(y in self.tracker.axes for y in node.inputs[1:]):
            return None
        if isinstance(op, ops.Conv | ops.Pool) and axis in op.spatial_axes(x):
            return self._window(node, op, inputs, axis, lead)
        if (
            isinstance(op, ops.Pad)
            and op.pads[axis][0]
            and (op.pads[axis][1], op.mode, op.value) == (0, "constant", 0)
        ):
            others = [(0, 0) if other == axis else pair for other, pair in enumerate(op.pads)]
            y = self.builder.pad(self._with_history(x, axis, op.pads[axis][0], lead), others)
            return self._sequence(node, y, axis, lead + op.pads[axis][0])
        if isinstance(op, ops.CumSum) and op.axis == axis and not lead:
            return self._sequence(node, self._running_sum(x, axis), axis, 0)
        if isinstance(op, ops.Slice | ops.Gather) and op.axis == axis:
            return self._pick(node, op, inputs, lead)
        return None

    def _sequence(self, node: Node, y: Tensor, axis: int, lead: int) -> list[Tensor]:
        self.tracker.axes[node.outputs[0]], self.leads[node.outputs[0]] = axis, lead
        return [y]

    def _pick(
        self, node: Node, op: ops.Slice | ops.Gather, inputs: list[Any], lead: int
    ) -> list[Tensor] | None:
        ends = [
            x if x is None else x.static if x.rank == 0 and x.value is not None else "?" for x in inputs[1:]
        ]
        if ends in ([-1], [-1, None]):
            self.summaries.update(node.outputs)
            return [self.builder.apply(op, *inputs)]
        if isinstance(op, ops.Slice) and op.step == 1 and "?" not in ends:
            start, stop = (int(end or 0) for end in ends)
            if start >= 0 and (ends[1] is None or stop < 0) and start - stop <= lead:
                return self._sequence(node, self.builder.apply(op, *inputs), op.axis, lead - start + stop)
        return None

    def _window(
        self, node: Node, op: ops.Conv | ops.Pool, inputs: list[Any], axis: int, lead: int
    ) -> list[Tensor]:
        x, index = inputs[0], op.spatial_axes(inputs[0]).index(axis)
        spans = op.window if isinstance(op, ops.Pool) else op.spans(inputs[1])
        span, padding = spans[index], op.padding
        before, after = ((span - 1) // 2, span // 2) if padding == "same" else padding[index]
        if op.strides[index] > 1:
            self.refuse(node.scope, "it has a stride along time, so that not every step has an output")
        elif after or before + lead < span - 1:
            self.refuse(node.scope, f"{_LOOKS_AHEAD}: its padding is not causal")
        elif before and isinstance(op, ops.Pool):
            self.refuse(node.scope, "it leaves its padding out, which zeros cannot stand for")
        elif before and padding != "same":
            op = replace(op, padding=tuple((0, 0) if i == index else pair for i, pair in enumerate(padding)))
            x = self._with_history(x, axis, before, lead)
        return self._sequence(
            node, self.builder.apply(op, x, *inputs[1:]), axis, max(lead + before - span + 1, 0)
        )

    def _loop(
        self, node: Node, op: ops.Recurrent | ops.Scan, inputs: list[Any], lead: int
    ) -> Sequence[Tensor]:
        if op.reverse or lead:
            self.refuse(
                node.scope, f"{_LOOKS_AHEAD}: it runs backwards" if op.reverse else "its input is padded"
            )
        graph, operands = self.builder, list(inputs)
        if isinstance(op, ops.Recurrent):
            slots, sequence = range(5, 4 + len(node.outputs)), inputs[0]
            sizes = [[graph.size(sequence, 0), graph.size(inputs[2], 0)]] * len(slots)
            last, stacked = range(1, len(node.outputs)), [0]
        else:
            slots, sequence = range(op.carries), inputs[op.carries]
            sizes = [graph.sizes(inputs[slot]) for slot in slots]
            last, stacked = slots, [*range(op.carries, len(node.outputs))]
        states = []
        for slot, shape in zip(slots, sizes, strict=True):
            given = inputs[slot]
            states.append(self._state(shape, (sequence if given is None else given).dtype))
            operands[slot] = self._resumed(graph.broadcast_to(states[-1], shape), given)
        results = super().rewrite(node, operands)
        assert not isinstance(results, Tensor)
        graph.states += [Carried(state, results[index]) for state, index in zip(states, last, strict=True)]
        self.summaries.update(node.outputs[index] for index in last)
        self.tracker.axes.update({node.outputs[index]: 1 for index in stacked})
        return results

    def _state(self, sizes: Sequence[Extent], dtype: str) -> Tensor:
        path = scope_path(self.builder.scope)
        self._counts[path] += 1
        shape = tuple(size if isinstance(size, int) else None for size in sizes)
        return self.builder.state(f"{path}/state_{self._counts[path] - 1}", shape, dtype)

    def _resumed(self, carried: Tensor, given: Tensor | None) -> Tensor:
        """A fresh state is zeros, so an initial state that is not needs a mark of having started."""
        if given is None or _is_zeros(given):
            return carried
        graph, sizes = self.builder, [self.builder.size(carried, 0), 1]
        started = self._state(sizes, "float32")
        graph.states.append(Carried(started, graph.full(sizes, 1, "float32")))
        return graph.where(graph.extend(started > 0, carried.rank), carried, given)

    def _kept_steps(self, x: Tensor, axis: int, count: int) -> tuple[Tensor, Tensor]:
        """A new state of `count` steps of x, and the same with x's other sizes."""
        sizes = [count if other == axis else size for other, size in enumerate(self.builder.sizes(x))]
        state = self._state(sizes, x.dtype)
        return state, self.builder.broadcast_to(state, sizes)

    def _with_history(self, x: Tensor, axis: int, count: int, lead: int) -> Tensor:
        """x after the `count` steps that came before it."""
        state, history = self._kept_steps(x, axis, count)
        y = self.builder.concat([history, x], axis)
        kept = self.builder.slice(y, axis, -count - lead, -lead or None)
        self.builder.states.append(Carried(state, self.builder.reshape(kept, self.builder.sizes(history))))
        return y

    def _running_sum(self, x: Tensor, axis: int) -> Tensor:
        state, total = self._kept_steps(x, axis, 1)
        y = self.builder.apply(ops.CumSum(axis), x) + total
        self.builder.states.append(
            Carried(state, self.builder.expand_dims(self.builder.gather(y, -1, axis), axis))
        )
        return y


def _is_zeros(x: Tensor) -> bool:
    source = x.node.operands[0] if isinstance(x.node.op, ops.BroadcastTo) else x
    return source.value is not None and not source.value.any()
