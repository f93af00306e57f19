"""What the property tests and the fuzzer share: real code to start from, and the rule that must hold."""

import base64
import json
from contextlib import suppress

from kimport.errors import KimportError
from kimport.lambdas.layer import Lambda, StoredFunction
from kimport.layers.failures import reported
from kimport.layers.functions.context import Semantics
from kimport.layers.lowering import Lowering
from kimport.limits import Limits
from tests.lambdas.compiled import FIXTURES, SAMPLES, encoded

LIMITS = Limits(lambda_steps=5_000)


def seeds():
    """Each Python's samples, and every Lambda that calls the table in the fixtures."""
    codes = [sample["code"] for samples in SAMPLES.values() for sample in samples.values()]
    for path in sorted(FIXTURES.glob("cases/*_lambda_*/model.json")):
        for layer in json.loads(path.read_text())["config"]["layers"]:
            if function := layer["config"].get("function"):
                codes.append(function["config"]["code"] if isinstance(function, dict) else function[0])
    return [code.encode("raw_unicode_escape") if "\0" in code else base64.b64decode(code) for code in codes]


def translates(data, shape=(None, 4, 6, 3), library="tensorflow2"):
    """Whether the bytes translate. Anything but a graph or a KimportError is a fault, and is raised."""
    layer = Lambda(StoredFunction(encoded(data)), Semantics(library))
    assert isinstance(layer.source_text(), str)
    graph = Lowering(limits=LIMITS)
    with suppress(KimportError), reported():
        # Not through `graph.call`, which would turn any stray exception into a KimportError.
        layer.lower(graph, graph.input("x", shape, "float32"))
        return True
    return False
