import textwrap

import pytest

import kimport
from tests.scripts.two_layers import ARRAYS, START, write_weights


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "best.h5"
    write_weights(path, ARRAYS)
    return path


@pytest.fixture
def load(weights, tmp_path):
    def load(source, name="train.py", **options):
        (tmp_path / name).write_text(source if name != "train.py" else START + textwrap.dedent(source))
        return kimport.load(weights, script=tmp_path / name, engine="onnxruntime", **options)

    return load
