"""Rewrites of a graph for speed. Rules on shape and device choose them, and each can be switched off."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import jax

from kimport.backends.jax.operations import Watch, is_native
from kimport.backends.jax.rewrites import (
    activations,
    convolution,
    folding,
    fusion,
    narrow,
    pooling,
    recurrence,
    regrouping,
    spare_columns,
    subsampling,
    transposed,
    winograd,
)
from kimport.errors import InputError, nearest
from kimport.graph import Builder, Graph, Node, describe_scope, ops, passes
from kimport.graph.ops.shaping import FAR_OUTSIDE
from kimport.graph.passes.padding import absorb_zeros
from kimport.graph.passes.rewrite import Result, Rule

# These look at a node's neighbours, so each goes over the whole graph, in this order.
_PASSES: dict[str, Callable[[Graph], Graph]] = {
    "channels_last": partial(passes.with_layout, channels_last=True),
    "fold_batch_norm": folding.fold_batch_norm,
    "merge_padding": partial(passes.rewrite, rule=absorb_zeros),
    "subsample_early": subsampling.subsample_early,
}
# The first of these that takes a node has it. What it makes is offered to them all again.
_RULES: dict[str, Rule] = {
    "transposed": transposed.as_convolution,
    "pointwise": convolution.pointwise,
    "depthwise": convolution.depthwise,
    "few_terms": convolution.few_terms,
    "covered_axis": narrow.covered_axis,
    "merge_groups": regrouping.merge_groups,
    "volume_as_images": regrouping.volume_as_images,
    "winograd": winograd.winograd,
    "products_first": narrow.products_first,
    "merge_positions": narrow.merge_positions,
    "spare_columns": spare_columns.spare_columns,
    "kernel_layout": convolution.kernel_layout,
    "max_pool": pooling.max_pool,
    "average_pool": pooling.average_pool,
    "global_sum": pooling.global_sum,
    "global_max": pooling.global_max,
    "lstm_gates": recurrence.lstm_gates,
    "project_in_loop": recurrence.project_in_loop,
    "elu_by_tanh": activations.elu_by_tanh,
}
GRAPH_REWRITES = (*_PASSES, *_RULES, "end_loops")
NAMES = (*GRAPH_REWRITES, "chunks", "inline_calls", "compiler_options")
_ON_ANY_DEVICE = frozenset({"fold_batch_norm", "merge_padding", "subsample_early"})  # they only save work


def for_platform(platform: str) -> frozenset[str]:
    return frozenset(NAMES) if platform == "cpu" else _ON_ANY_DEVICE


def switched_off(names: Iterable[str] | None) -> frozenset[str]:
    """Check names of rewrites. None stands for those in $KIMPORT_WITHOUT_REWRITES, and `all` for all."""
    if names is None:
        names = os.environ.get("KIMPORT_WITHOUT_REWRITES", "").replace(",", " ").split()
    chosen = frozenset(names)
    if unknown := chosen - {"all", *NAMES}:
        raise InputError(
            f"there is no rewrite {min(unknown)!r} to switch off. {nearest(min(unknown), NAMES)}"
        )
    return frozenset(NAMES) if "all" in chosen else chosen


def tune(graph: Graph, enabled: frozenset[str]) -> Graph:
    """The same function in operations that JAX runs natively. All sizes in `graph` are known."""
    for name, transform in _PASSES.items():
        if name in enabled:
            graph = transform(graph)
    rules = [_watch_indices, *(rule for name, rule in _RULES.items() if name in enabled)]
    changed = True

    def first_that_applies(builder: Builder, node: Node, inputs: list[Any]) -> Result:
        nonlocal changed
        for rule in rules if node.inputs else ():
            if (made := rule(builder, node, inputs)) is not None:
                changed = True
                return made
        return None

    while changed:
        changed = False
        graph = passes.rewrite(graph, first_that_applies)
    graph = passes.expand(graph, is_native)
    return fusion.end_loops(graph) if "end_loops" in enabled else graph


def _watch_indices(builder: Builder, node: Node, inputs: list[Any]) -> Result:
    """XLA cannot fail: it would look up NaN, which a later layer may turn into a number."""
    if not isinstance(node.op, ops.InRange):
        return None
    error = f"{describe_scope(node.scope)} {node.op.complaint(inputs[1].static)}"
    return builder.apply(Watch(_any_outside, error), node.op.expand(builder, *inputs))


def _any_outside(places: jax.Array) -> jax.Array:
    return (places == FAR_OUTSIDE).any()
