"""Carry the caller's validity through an operation graph, so that invalid values reach no valid result.

While a graph is rewritten, a tensor's `valid` is a boolean of the tensor's own rank, with size 1 on each
axis along which it does not vary. An example ends at its last valid position. Keras's own masks are
ordinary tensors by now, and no concern of this pass.
"""

from kimport.graph.passes.validity.rewriting import with_validity

__all__ = ["with_validity"]
