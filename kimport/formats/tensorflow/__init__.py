"""TensorFlow's containers, SavedModel and checkpoint, read as data. The graph in them is never run."""
