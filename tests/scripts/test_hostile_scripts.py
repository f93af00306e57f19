"""A damaged or hostile script gives a model or a KimportError, and reaches nothing outside its project."""

import contextlib
import re
import warnings
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kimport
from kimport import InputError, InvalidFileError, KimportError
from tests.scripts.two_layers import START

FOLDER = Path(__file__).parents[2] / "fixtures" / "authors_scripts"
SEEDS = {
    "operations.py": "tf28_operations",
    "python2_convnet.py": "k20tf_python2_convnet",
    "graph_layers.py": "k22tf_graph_layers",
    "subclassed.py": "tf28_subclassed",
    "whole_file.py": "tf28_whole_file",
}
LIMITS = kimport.Limits(script_steps=30_000)
WORDS = ["None", "0", "-1", "[]", "()", "{}", "''", "self", "mystery", "10**9", "1.5", "print", "True"]


@settings(max_examples=30)
@given(
    st.sampled_from(sorted(SEEDS)),
    st.lists(
        st.tuples(st.integers(0, 9999), st.sampled_from(WORDS) | st.integers(0, 9999)), min_size=1, max_size=3
    ),
)
def test_changed_words(weights, name, edits):
    """Each edit puts a value, or another of the script's words, in the place of one."""
    parts = re.split(r"(\w+)", (FOLDER / "sources" / name).read_text())
    words = range(1, len(parts), 2)
    for place, word in edits:
        parts[words[place * 7919 % len(words)]] = (
            word if isinstance(word, str) else parts[words[word % len(words)]]
        )
    script = weights.with_name("changed.py")
    script.write_text("".join(parts))
    script.with_name("blocks.py").write_text((FOLDER / "sources" / "blocks.py").read_text())
    with (
        contextlib.suppress(KimportError),
        warnings.catch_warnings(action="ignore", category=kimport.KimportWarning),
    ):
        assert kimport.load(
            FOLDER / SEEDS[name] / "model.h5", script=script, engine="onnxruntime", limits=LIMITS
        ).assumptions


HOSTILE = {
    "brackets": "x = " + "(" * 5000 + ")" * 5000,
    "sum": "x = " + "1 + " * 20_000 + "1",
    "attributes": "x = data" + ".a" * 20_000,
    "comparisons": "x = " + "1 < (" * 60 + "1" + ") < 1" * 60,
    "exits": "for row in data:\n" + "    if row: continue\n" * 400,
    "blank lines": "\n" * 200_000 + "print 'a'",
    "null": "x = '\0'",
    "integer": "x = " + "9" * 100_000,
    "doubling": "x = [1]\nwhile True: x = [x, x] + x",
    "shared": "x = [1]\nfor i in range(60): x = [x, x]\nnet(x)",
    "shared attribute": "x = [1]\nfor i in range(7): x = [x] * 30\nm = net()\nm.layers[0].x = x",
    "shared tuples": "x = y = (1,)\nfor i in range(60): x, y = (x, x), (y, y)\nz = x if data else y",
    "shared models": "m = ReLU()\nfor i in range(40): m = Sequential([m, m])\nnet().add(m)",
    "long path": "path = 'a'\nfor i in range(40): path = os.path.join(path, path)",
    "cycle": "x = []\nx.append(x)\nnet(x)",
    "in itself": "m = net()\nm.add(m)",
    "file name": "net().save_weights('{' * 200_000)",
    "codec": "# coding: zlib\nx = 1",
}


@pytest.mark.parametrize("name", HOSTILE)
def test_hostile_source_ends(load, name):
    with contextlib.suppress(KimportError):
        assert load(HOSTILE[name], limits=LIMITS).assumptions


def test_runaway_recursion_is_passed_over(load):
    source = "def f(n): return n if n < 2 else f(n - 1) + f(n - 2)\nf(40)\nnet()"
    assert load(source, limits=kimport.Limits(script_steps=100_000)).assumptions


def test_a_lone_script_does_not_import_the_folders_beside_its_own(weights, tmp_path):
    for name in ("project", "outside"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "nets.py").write_text(START)
    script = tmp_path / "project" / "train.py"
    script.write_text("from project.nets import net\nnet()")
    assert kimport.load(weights, script=script, engine="onnxruntime").assumptions
    script.write_text("from outside.nets import net\nnet()")
    with pytest.raises(InputError, match="makes no Keras model"):
        kimport.load(weights, script=script)


def test_source_past_the_limit_is_refused(load):
    with pytest.raises(InvalidFileError, match="script_bytes"):
        load("#" * 2000, limits=kimport.Limits(script_bytes=1000))


def test_all_readings_together_are_bounded(load):
    builders = "".join(f"def f{n}(): return Sequential([Dense({n + 5}, input_dim=4)])\n" for n in range(60))
    with pytest.raises(InvalidFileError, match="all readings"):
        load(builders, limits=kimport.Limits(script_steps=5000))


@pytest.mark.parametrize(
    "way",
    [
        "from linked import *",
        "from outside.nets import *",
        "from ..outside.nets import *",
        "%run ../outside/nets.py",
    ],
)
@pytest.mark.parametrize("boundary", ["folder", "repository", "shared folder"])
def test_nothing_outside_the_project_is_read(weights, tmp_path, way, boundary):
    project, outside = tmp_path / "project", tmp_path / "outside"
    for folder in (project, outside):
        folder.mkdir()
    (outside / "nets.py").write_text(START + "net()")
    (project / "linked.py").symlink_to(outside / "nets.py")
    (project / "train.py").write_text(f"import keras, sys\nsys.path.append('..')\n{way}")
    if boundary == "repository":
        (project / ".git").mkdir()
    elif boundary == "shared folder":
        tmp_path.chmod(0o1777)
    with pytest.raises(InputError, match="makes no Keras model"):
        kimport.load(weights, script=project if boundary == "folder" else project / "train.py")
