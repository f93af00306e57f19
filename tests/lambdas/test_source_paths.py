import base64
import json
import marshal
import re
from pathlib import Path

import pytest

import kimport
from kimport.lambdas.python_versions import code_bytes, read_function
from kimport.lambdas.source_paths import without_source_path

FIXTURES = Path(__file__).parents[2] / "fixtures"


def test_the_code_of_every_python_loses_its_path_and_nothing_else():
    for file in FIXTURES.glob("bytecode/*.json"):
        for name, sample in json.loads(file.read_text()).items():
            before, code = read_function(sample["code"]), without_source_path(sample["code"])
            assert before.filename.encode() not in code_bytes(code), (file.name, name)
            assert repr(read_function(code).program) == repr(before.program)


@pytest.mark.parametrize("path", ["/home/author/net.py", "C:\\Users\\author\\net.py", "/author/" + "é" * 300])
@pytest.mark.parametrize("length", [None, 92])
def test_nested_code_and_code_from_windows_lose_it_too(path, length):
    source = "lambda x: [(lambda y: y * 3)(z) for z in x]"
    code = compile(source, path.ljust(length or 0, "_"), "eval").co_consts[0]
    data = marshal.dumps(code).replace(b"\\", b"/" if path.startswith("C:") else b"\\")
    text = base64.b64encode(data).decode()
    cleaned = without_source_path(text)
    assert b"author" not in code_bytes(cleaned)
    assert read_function(cleaned).program == read_function(text).program


@pytest.mark.filterwarnings("ignore::kimport.KimportWarning")
def test_a_stored_file_names_no_source_file(tmp_path):
    def filenames(path):
        codes = re.findall(rb'\\"code\\":\\"([^"]+)\\"', path.read_bytes())
        return {read_function(code.replace(b"\\\\n", b"").decode()).filename for code in codes}

    old = FIXTURES / "stored" / "v1" / "k22tf_lambda_statements.safetensors"
    kimport.load(old).save(tmp_path / "new")
    assert all(name.endswith(".py") for name in filenames(old))
    assert filenames(tmp_path / "new") == {""}
