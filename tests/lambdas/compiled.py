"""Bytecode that each Python really compiled, and helpers that put code into a Lambda."""

import base64
import json
import marshal
from pathlib import Path

from kimport.interpreter.frames import Closure, World
from kimport.lambdas.python_versions import read_function
from kimport.layers.functions.context import Context, Semantics
from kimport.layers.lowering import Lowering

FIXTURES = Path(__file__).parents[2] / "fixtures"
SAMPLES = {path.stem: json.loads(path.read_text()) for path in sorted((FIXTURES / "bytecode").glob("*.json"))}
ARGUMENT = [3, 1, 4, 1, 5]


def encoded(data):
    return base64.b64encode(data).decode()


def marshalled(source, filename="train.py"):
    """The bytes that Keras would store for a lambda, or for the function `f`, under this Python."""
    namespace = {}
    exec(compile(f"f = {source}" if source.startswith("lambda") else source, filename, "exec"), namespace)
    return marshal.dumps(namespace["f"].__code__)


def interpret(code):
    function = Closure(read_function(code).program, World({}))
    return function.call(Context(Lowering(), Semantics()), [list(ARGUMENT)], {})


def as_json(value):
    return json.dumps(value)
