"""Analyses and rewrites of a graph that are not particular to one back end."""

from kimport.graph.passes.axes import PROBE_SIZE, AxisTracker, rows_are_independent
from kimport.graph.passes.layout import with_layout
from kimport.graph.passes.rewrite import Rewriter, expand, extract, inline_weights, rewrite, specialize
