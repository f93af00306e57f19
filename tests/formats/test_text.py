import codecs
import io
import json

import pytest
import yaml

from kimport.errors import InvalidFileError
from tests.formats.support import CONFIG, contents

JSON = json.dumps(CONFIG, indent=1, ensure_ascii=False)
YAML = yaml.safe_dump(CONFIG, allow_unicode=True)
SPELLINGS = {
    "plain": str.encode,
    "byte order mark": lambda text: codecs.BOM_UTF8 + text.encode(),
    "UTF-16": lambda text: text.encode("utf-16"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "blank lines": lambda text: f"\n\n{text}\n".encode(),
    "in a JSON string": lambda text: json.dumps(text).encode(),
    "in a YAML string": lambda text: yaml.safe_dump(text).encode(),
}


def config_of(text):
    return contents(io.BytesIO(text.encode()))[0]


@pytest.mark.parametrize("text", [JSON, YAML], ids=["JSON", "YAML"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings_read_alike(text, spelling):
    assert contents(io.BytesIO(SPELLINGS[spelling](text)))[0] == CONFIG


def test_get_config_gains_its_class():
    assert config_of(json.dumps(CONFIG["config"])) == CONFIG


def test_tagged_tuples_become_lists():
    tagged = [
        {"class_name": "__tuple__", "items": [{"class_name": "TensorShape", "items": [None, 1]}]},
        {"class_name": "__tuple__", "config": {"value": [2]}},
        {"class_name": "__tuple__", "config": [3]},
    ]
    assert config_of(json.dumps({"class_name": "Model", "config": tagged}))["config"] == [
        [[None, 1]],
        [2],
        [3],
    ]


NUMPY_SCALAR = """!!python/object/apply:numpy.core.multiarray.scalar
- !!python/object/apply:numpy.dtype {args: [i8, 0, 1], state: !!python/tuple [3, <, null]}
- !!binary BwEAAAAAAAA=
"""


@pytest.mark.parametrize(
    ("tagged", "value"),
    [
        ("!!python/tuple [1, 2]", [1, 2]),
        ("!!python/unicode 'relu'", "relu"),
        ("!!python/long '5'", 5),
        ("!!python/object/apply:builtins.dict [{rmax: 3}]", {"rmax": 3}),
        ("!!python/object/apply:tensorflow.python.training.tracking.data_structures.ListWrapper [[3]]", [3]),
        ("[&shape [1, 2], *shape]", [[1, 2], [1, 2]]),
        (NUMPY_SCALAR, 263),
    ],
)
def test_python_tags_of_real_files(tagged, value):
    assert config_of(f"class_name: Model\nconfig: {tagged}")["config"] == value


@pytest.mark.parametrize(
    "tag", ["object/apply:os.mkdir", "object/new:os.mkdir", "name:os.mkdir", "module:os"]
)
def test_yaml_constructs_no_object(tmp_path, tag):
    with pytest.raises(InvalidFileError, match="Python object"):
        config_of(f"class_name: Model\nconfig: !!python/{tag} ['{tmp_path / 'made'}']")
    assert not (tmp_path / "made").exists()


ANCHOR_BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(20))
REFUSED = {
    "expansion of the YAML aliases": ANCHOR_BOMB,
    "forms a cycle": "config: &self [*self]",
    "nesting": "[" * 300 + "]" * 300,
    "too deep": "[" * 100_000 + "]" * 100_000,
    "depth": "config: " + "[" * 100_000,
    "truncated": JSON[: len(JSON) // 2],
    "not valid JSON": JSON.replace(",", "", 1),
    "not a Keras model": '{"hidden_size": 768}',
    "Keras Tokenizer": '{"class_name": "Tokenizer", "config": {}}',
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refusals(cause):
    with pytest.raises(InvalidFileError, match=cause):
        config_of(REFUSED[cause])
