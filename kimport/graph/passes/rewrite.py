"""Copy a graph node by node, changing some nodes on the way."""

from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

from kimport.errors import InputError
from kimport.graph import ops
from kimport.graph.builder import Builder
from kimport.graph.values import Carried, Graph, Node, Params, ShapeError, Tensor, TensorType, describe_scope

Result = Tensor | Sequence[Tensor] | None
Rule = Callable[[Builder, Node, list[Any]], Result]


class Rewriter:
    """Replays a graph, loop bodies too. A `rule` or a subclass changes nodes; shapes and constants follow."""

    def __init__(self, rule: Rule = lambda builder, node, inputs: None) -> None:
        self.rule = rule
        self.builder = Builder()
        self.copies: dict[Tensor, Tensor] = {}

    def run(self, graph: Graph, types: Sequence[TensorType] | None = None) -> Graph:
        """`types` replaces those of the graph's inputs, then states."""
        for x, kind in zip(graph.arguments, types or [x.type for x in graph.arguments], strict=True):
            source = x.node.op
            assert isinstance(source, ops.Input | ops.State)
            with self.builder.within(x.node.scope):
                self.copies[x] = self.builder.apply(replace(source, type=kind))
        outputs = self.replay(graph.nodes, graph.outputs)
        return self.finish(graph, [self.copies[x] for x in graph.inputs], outputs, graph.output_names)

    def finish(
        self, graph: Graph, inputs: Sequence[Tensor], outputs: Sequence[Tensor], names: Sequence[str] = ()
    ) -> Graph:
        """The copy from these inputs to these outputs, with the states of `graph`."""
        self.builder.states += [Carried(*(self.copies[x].bare for x in state)) for state in graph.states]
        return self.builder.finish(inputs, outputs, names)

    def replay(self, nodes: Sequence[Node], results: Sequence[Tensor] = ()) -> list[Tensor]:
        with self.builder.within(()):  # once, since that takes a fifth of the time to copy a node
            for node in nodes:
                self.builder.scope = node.scope
                try:
                    made = self.rewrite(node, [x if x is None else self.copies[x] for x in node.inputs])
                except ShapeError as error:
                    raise InputError(f"{describe_scope(node.scope)} {error}") from error
                outputs = [made] if isinstance(made, Tensor) else made
                self.copies.update(zip(node.outputs, outputs, strict=True))
        return [self.copies[y] for y in results]

    def replay_body(self, op: ops.Scan, inputs: Sequence[Tensor]) -> list[Tensor]:
        self.copies.update(zip(op.body.inputs, inputs, strict=True))
        return self.replay(op.body.nodes, op.body.outputs)

    def rewrite(self, node: Node, inputs: list[Any]) -> Tensor | Sequence[Tensor]:
        """What stands for the node's outputs, given what stands for its inputs. By default, a copy."""
        if (made := self.rule(self.builder, node, inputs)) is not None:
            return made
        op = node.op
        if not isinstance(op, ops.Scan):
            return self.builder.emit(op, *inputs)
        first, sequences, captured = op.split(inputs)

        def body(carries: Sequence[Tensor], steps: Sequence[Tensor]) -> list[Tensor]:
            return self.replay_body(op, [*carries, *steps, *captured])

        return self.builder.scan(body, first, sequences, reverse=op.reverse)


def rewrite(graph: Graph, rule: Rule) -> Graph:
    """Apply `rule(builder, old node, new inputs)` to each node; where it returns None, the node stays."""
    return Rewriter(rule).run(graph)


def specialize(graph: Graph, types: Sequence[TensorType]) -> Graph:
    """The graph for these inputs and states. With all their sizes known, so is every size operand."""
    return Rewriter().run(graph, types)


def extract(nodes: Sequence[Node], inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Graph:
    """Some nodes of a graph as a graph of their own, which takes the tensors in `inputs` from outside."""
    copier = Rewriter()
    copier.copies = {x: copier.builder.input(f"input_{i}", *x.type) for i, x in enumerate(inputs)}
    return copier.builder.finish(list(copier.copies.values()), copier.replay(nodes, outputs))


def expand(graph: Graph, is_native: Callable[[Node], bool]) -> Graph:
    """Compose nodes from simpler ones, until only native nodes and primitives are left."""

    def is_composed(node: Node) -> bool:
        return type(node.op).expand is not ops.Op.expand and not is_native(node)

    def rule(builder: Builder, node: Node, inputs: list[Any]) -> Result:
        return node.op.expand(builder, *inputs) if is_composed(node) else None

    while any(map(is_composed, graph.walk())):
        graph = rewrite(graph, rule)
    return graph


def inline_weights(graph: Graph, params: Params) -> Graph:
    """Turn weights into constants, which folds the operations that depend on nothing else."""

    def rule(builder: Builder, node: Node, inputs: list[Any]) -> Result:
        op = node.op
        return (
            builder.constant(params[op.path][op.name], op.type.dtype) if isinstance(op, ops.Weight) else None
        )

    return rewrite(graph, rule)
