"""Find the unknown sizes of a graph that must be equal."""

from collections.abc import Hashable

from kimport.graph import Graph, Node, Tensor, ops

BATCH = "batch"


class SizeOrigins:
    """Traces each size to where it arises. Equal origins mean equal sizes; a known size is its own origin."""

    def __init__(self, graph: Graph) -> None:
        self._origins: dict[tuple[Tensor, int], Hashable] = {(x, 0): BATCH for x in graph.inputs}
        for node in graph.walk():
            if isinstance(node.op, ops.Reshape | ops.BroadcastTo | ops.Random | ops.Range):
                self._follow_operands(node)
            elif any(None in y.shape for y in node.outputs):
                self._follow_labels(node)

    def of_axis(self, x: Tensor, axis: int) -> Hashable:
        size = x.shape[axis]
        return self._origins.get((x, axis), (x, axis)) if size is None else size

    def of_shape(self, x: Tensor) -> list[Hashable]:
        return [self.of_axis(x, axis) for axis in range(x.rank)]

    def of_size(self, size: Tensor) -> Hashable:
        """The origin of a size operand."""
        op = size.node.op
        return self.of_axis(size.node.operands[0], op.axis) if isinstance(op, ops.Size) else size

    def _follow_operands(self, node: Node) -> None:
        result = node.outputs[0]
        for axis, size in enumerate(node.operands[len(node.operands) - result.rank :]):
            if isinstance(size.node.op, ops.Size):
                self._origins[result, axis] = self.of_size(size)

    def _follow_labels(self, node: Node) -> None:
        labels = node.op.labels(*node.inputs)
        found: dict[Hashable, set[Hashable]] = {}
        for x, own in zip(node.inputs, labels.inputs, strict=False):
            for label, origin in zip(own, self.of_shape(x) if x is not None else (), strict=False):
                if label is not None and origin != 1:
                    found.setdefault(label, set()).add(origin)
        for y, own in zip(node.outputs, labels.outputs, strict=False):
            for axis, label in enumerate(own):
                if len(origins := found.get(label, set())) == 1:
                    (self._origins[y, axis],) = origins
