"""Classes and functions that are not Keras's own."""
