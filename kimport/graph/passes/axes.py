"""Follow one axis, such as the batch or time, through a graph."""

import math
from collections.abc import Mapping, Sequence
from weakref import WeakKeyDictionary

from kimport.errors import KimportError
from kimport.graph import ops
from kimport.graph.passes.rewrite import Rewriter
from kimport.graph.values import Graph, Node, Tensor, TensorType

PROBE_SIZE = 10_007  # a prime that no real axis has, so that it can be found again after a reshape
_KEPT_ANSWERS = 1 << 14  # for one graph; inputs of ever new sizes must not fill the memory

_independent: WeakKeyDictionary[Graph, dict[tuple[tuple[TensorType, ...], bool], bool]] = WeakKeyDictionary()


class AxisTracker:
    """Knows in which axis of each tensor the followed positions lie.

    `types` are those of the graph's arguments, all sizes known, with PROBE_SIZE on the followed `axes`.
    """

    def __init__(self, graph: Graph, types: Sequence[TensorType], axes: Mapping[Tensor, int]) -> None:
        probe = Rewriter()
        probe.run(graph, types)
        self.probed = probe.copies
        self.axes = dict(axes)
        self.lengths: set[Tensor] = set()  # scalars computed from the size of the followed axis

    def visit(self, node: Node) -> bool:
        """Follow the axis through a node. False if a position's result there depends on the others."""
        followed = [(slot, x) for slot, x in enumerate(node.inputs) if x in self.axes and x is not None]
        sized = [slot for slot, x in enumerate(node.inputs) if x in self.lengths]
        if not followed and not sized:
            return True
        op, result = node.op, node.outputs[0]
        if isinstance(op, ops.Size):
            if self.axes.get(node.operands[0]) == op.axis:
                self.lengths.add(result)
            return True
        if sized and result.rank == 0 and not followed:
            self.lengths.add(result)
            return True
        if isinstance(op, ops.Reshape):
            return bool(followed) and self._reshape(node.operands[0], result)
        if isinstance(op, ops.BroadcastTo | ops.Random):
            return self._fill(node, sized, [self.axes[x] for _, x in followed])
        return not sized and self._labelled(node, followed)

    def _reshape(self, x: Tensor, y: Tensor) -> bool:
        outer = math.prod(self.probed[x].known_shape[: self.axes[x]])
        sizes = self.probed[y].known_shape
        for axis, size in enumerate(sizes):
            if size % PROBE_SIZE == 0 and math.prod(sizes[:axis]) == outer:
                self.axes[y] = axis
                return True
        return False

    def _fill(self, node: Node, sized: list[int], followed: list[int]) -> bool:
        result = node.outputs[0]
        first_size = len(node.inputs) - result.rank
        axes = {*followed, *(slot - first_size for slot in sized)}
        self.axes[result] = axis = min(axes)
        return len(axes) == 1 and axis >= 0 and self.probed[result].known_shape[axis] % PROBE_SIZE == 0

    def _labelled(self, node: Node, followed: list[tuple[int, Tensor]]) -> bool:
        labels = node.op.labels(*node.inputs)
        by_slot = dict(enumerate(labels.inputs))
        found = {dict(enumerate(by_slot.get(slot, ()))).get(self.axes[x]) for slot, x in followed}
        label = found.pop()
        if found or label is None or not labels.outputs:
            return False
        for x, own in zip(node.inputs, labels.inputs, strict=False):
            is_fixed = x is not None and x not in self.axes and label in own
            if x is not None and is_fixed and self.probed[x].known_shape[own.index(label)] != 1:
                return False
        for y, own in zip(node.outputs, labels.outputs, strict=False):
            if label not in own:
                return False
            self.axes[y] = own.index(label)
        return True


def rows_are_independent(
    graph: Graph, types: Sequence[TensorType], *, noise_is_harmless: bool = False
) -> bool:
    """Whether row i of each result depends on row i of the arguments alone, so a batch may be split.

    `types` are real shapes of the arguments; their batch sizes do not matter. A split changes a random
    graph's draws, so that counts as not unless `noise_is_harmless`. The answer is remembered.
    """
    probes = tuple(TensorType((PROBE_SIZE, *shape[1:]), dtype) for shape, dtype in types)
    answers, key = _independent.setdefault(graph, {}), (probes, noise_is_harmless)
    if (answer := answers.get(key)) is None:
        if len(answers) >= _KEPT_ANSWERS:
            answers.clear()
        answer = answers[key] = _batch_is_followed(graph, *key)
    return answer


def _batch_is_followed(graph: Graph, probes: Sequence[TensorType], noise_is_harmless: bool) -> bool:
    if not noise_is_harmless and graph.holds(ops.Random):
        return False
    if any(not x.shape or x.shape[0] is not None for x in graph.arguments):
        return False
    try:
        tracker = AxisTracker(graph, probes, dict.fromkeys(graph.arguments, 0))
    except KimportError:  # the graph takes only some batch sizes
        return False
    return all(map(tracker.visit, graph.nodes)) and all(
        tracker.axes.get(y) == 0 and tracker.probed[y].shape[0] == PROBE_SIZE for y in graph.results
    )
