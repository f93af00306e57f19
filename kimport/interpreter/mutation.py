"""The names of the methods and functions that change a value in place, and of those that do not."""

import re

# These change their first argument, where a method changes its owner.
CHANGING_FUNCTIONS = re.compile(
    r"shuffle|copyto|fill_diagonal|place|put|putmask|setattr|setitem|heap\w*|insort\w*"
)
CHANGING = re.compile(
    "append|extend|insert|pop|popitem|remove|reverse|sort|clear|update|setdefault|add|discard|fill|resize"
    f"|__setitem__|{CHANGING_FUNCTIONS.pattern}"
)
# The methods of layers, models and collections that leave the architecture alone.
READING = re.compile(
    "__call__|call|compile|summary|count_params|(fit|predict|evaluate|save|load|export|reset|get|to|compute)(_.*)?"
    "|(train|test)_on_batch|set_weights|adapt|add_(loss|metric)|_?make_.*_function|items|keys|values|copy|index"
)
PICKING = ("choice", "choices", "sample")  # a library's functions that hand back items of their arguments
# The attributes of layers and models that predictions do not depend on.
INERT_ATTRIBUTES = ("trainable", "stop_training", "_name", "name", "optimizer")
COPYING = ("append", "insert", "sort", "add", "resize", "reverse")  # as functions of NumPy or TensorFlow
