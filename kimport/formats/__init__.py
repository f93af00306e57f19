"""Bytes to `ModelFile`: a reader for each format, chosen by content. `open_model` is the one door."""
