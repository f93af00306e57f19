"""The one closed table of functions that a Lambda's code, an operation layer or a keras.ops node may call."""
