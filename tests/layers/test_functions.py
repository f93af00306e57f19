"""How the table of functions is put together, and what its functions may ask about an era."""

import ast
import subprocess
import sys
from typing import get_args

from kimport.layers.functions.conventions import CONVENTIONS, Library
from kimport.layers.functions.table import FAMILIES
from tests.models import ROOT

SOURCE = ROOT / "kimport"
ERA_NAMES = {*get_args(Library), "tensorflow", "tf.keras", "keras0", "keras1", "keras2"}
ERA_ATTRIBUTES = {"library", "era", "lineage", "release", "keras_version", "keras_backend", "backend"}
VERSION_QUESTIONS = ("semantics.library", "era.since", "era.before", "era.is_early", "era.is_standalone")


def test_the_table_is_whole_in_a_fresh_process():
    script = "from kimport.layers.functions.table import FUNCTIONS; print(*FUNCTIONS)"
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert {"tf.image.resize", "K.dot", "layers.Add"} <= set(run.stdout.split())


def test_every_family_is_listed():
    files = (SOURCE / "layers" / "functions").glob("*.py")
    assert {path.stem for path in files if "\nTABLE = " in path.read_text("utf-8")} == set(FAMILIES)


def test_every_library_that_a_stored_file_can_name_has_its_conventions():
    assert {"theano", "tensorflow1", "tensorflow2", "keras3"} <= set(CONVENTIONS) == set(get_args(Library))


def era_checks(source):
    """The lines that compare with the name of a library or lineage, or ask for one in another way."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Compare | ast.Match):
            parts = list(ast.walk(node))
            is_named = any(isinstance(part, ast.Constant) and part.value in ERA_NAMES for part in parts)
            if is_named and any(getattr(part, "attr", None) in ERA_ATTRIBUTES for part in parts):
                yield node.lineno
        elif isinstance(node, ast.Attribute) and ast.unparse(node).endswith(VERSION_QUESTIONS):
            yield node.lineno


def test_layers_scripts_and_the_interpreter_ask_for_facts_not_for_libraries():
    assert list(era_checks("context.conventions.backend == 'theano'\nname = semantics.library")) == [1, 2]
    found = [
        f"{path.relative_to(SOURCE)}:{line}"
        for package in ("graph", "layers", "interpreter", "lambdas", "scripts")
        for path in (SOURCE / package).rglob("*.py")
        for line in era_checks(path.read_text("utf-8"))
    ]
    assert found == []
