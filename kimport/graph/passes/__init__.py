"""Analyses and rewrites of a graph that more than one back end needs."""

from kimport.graph.passes.axes import PROBE_SIZE, AxisTracker, rows_are_independent
from kimport.graph.passes.layout import with_layout
from kimport.graph.passes.rewrite import Rewriter, expand, inline_weights, rewrite, specialize

__all__ = [
    "PROBE_SIZE",
    "AxisTracker",
    "Rewriter",
    "expand",
    "inline_weights",
    "rewrite",
    "rows_are_independent",
    "specialize",
    "with_layout",
]
