"""Fuzz the marshal reader, the decoder, the renderer and the interpreter. Run by hand, from the root:

    pip install atheris
    python -m tests.fuzz.fuzz_lambdas -max_total_time=600 -timeout=10

An input is a Lambda's marshalled code. Anything but a graph or a KimportError is a finding.
"""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(
    include=["kimport.lambdas", "kimport.interpreter", "kimport.layers.functions"]
):
    from tests.lambdas.mutating import seeds, translates

LIBRARIES = ("tensorflow2", "keras3", "theano", "tensorflow1")
SHAPES = [(None, 4, 6, 3), (None, 5, 3), (5,), (None, None, 3), (None, 6)]


def try_code(data):
    translates(data, SHAPES[len(data) % len(SHAPES)], LIBRARIES[len(data) % len(LIBRARIES)])


with tempfile.TemporaryDirectory() as corpus:
    for number, code in enumerate(seeds()):
        Path(corpus, str(number)).write_bytes(code)
    atheris.Setup([*sys.argv, corpus], try_code)
    atheris.Fuzz()
