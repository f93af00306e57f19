"""Edits of the layer graph: cutting it, and adding layers to it."""
