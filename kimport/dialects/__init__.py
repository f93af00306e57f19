"""ModelFile -> layer graph and weights. The only code that knows a Keras version or back end."""
