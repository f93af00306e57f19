"""Open a Keras model of any era without Keras or TensorFlow."""
