"""Functions from one layer graph or operation graph to another: cutting, masking and stepping."""
