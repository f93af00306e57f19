"""Carry a caller's masks through an operation graph, so that masked values reach no valid result.

While a graph is rewritten, a tensor's `mask` is a boolean of the tensor's own rank, with size 1 on each
axis along which it does not vary. An example ends at its last valid position.
"""

from kimport.graph.passes.validity.rewriting import MaskedGraph, with_masks

__all__ = ["MaskedGraph", "with_masks"]
