"""Rewrites of a graph for speed. Rules on shape and device choose them, and each can be switched off."""

import os
from collections.abc import Callable, Iterable
from functools import partial

from kimport.backends.jax.operations import is_native
from kimport.backends.jax.rewrites import convolution, folding, pooling, recurrence
from kimport.errors import InputError, nearest
from kimport.graph import Graph, passes
from kimport.graph.passes.rewrite import Rule

# In running order.
_PASSES: dict[str, Callable[[Graph], Graph]] = {
    "channels_last": partial(passes.with_layout, channels_last=True),
    "fold_batch_norm": folding.fold_batch_norm,
    "merge_padding": folding.merge_padding,
}
# One more pass, in which the first rule that takes a node has it.
_RULES: dict[str, Rule] = {
    "pointwise": convolution.pointwise,
    "depthwise": convolution.depthwise,
    "kernel_layout": convolution.kernel_layout,
    "pooling": pooling.shifted,
    "lstm_gates": recurrence.lstm_gates,
}

NAMES = (*_PASSES, *_RULES, "chunks", "compiler_options")
_ON_ANY_DEVICE = frozenset({"fold_batch_norm", "merge_padding"})


def for_platform(platform: str) -> frozenset[str]:
    return frozenset(NAMES) if platform == "cpu" else _ON_ANY_DEVICE


def switched_off(names: Iterable[str] | None) -> frozenset[str]:
    """Check names of rewrites; None stands for those in $KIMPORT_WITHOUT_REWRITES, and `all` for all."""
    listed = (
        os.environ.get("KIMPORT_WITHOUT_REWRITES", "").replace(",", " ").split() if names is None else names
    )
    chosen = frozenset(listed)
    for name in sorted(chosen - {"all", *NAMES}):
        raise InputError(f"there is no rewrite {name!r} to switch off. {nearest(name, NAMES)}")
    return frozenset(NAMES) if "all" in chosen else chosen


def tune(graph: Graph, enabled: frozenset[str]) -> Graph:
    """The same function in operations that JAX runs natively. All sizes in `graph` are known."""
    for name, transform in _PASSES.items():
        if name in enabled:
            graph = transform(graph)
    rules = [rule for name, rule in _RULES.items() if name in enabled]

    def first_that_applies(builder, node, inputs):
        return next((made for rule in rules if (made := rule(builder, node, inputs)) is not None), None)

    return passes.expand(passes.rewrite(graph, first_that_applies), is_native)
