"""Bind stored arrays to the weights that layers declare: a binder for each way to store them."""
