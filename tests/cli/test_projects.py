"""Finding the pieces of a model among a project's files."""

import json
import shlex
import shutil
from pathlib import Path

import pytest

import kimport
from kimport.inspection import pieces
from tests.models import CASES, ROOT, files, layer, sequential, write_model

INHERITED = ROOT / "fixtures" / "inherited"


def copy(source, target):
    Path(target).parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)


def works(cli, command):
    program, *words = shlex.split(command)
    return program == "kimport" and json.loads(cli([*words, "--json"]).stdout)["loadable"]


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    """A busy machine must not cut a search short."""
    for name in ("inspection.pieces.SECONDS", "cli.survey.SECONDS", "cli.survey._FOLDER_SECONDS"):
        monkeypatch.setattr(f"kimport.{name}", 600)


@pytest.fixture
def project():
    architecture, weights = files("k22tf_nested_json")
    copy(architecture, "it's mine/configs/net $1.json")
    copy(ROOT / "fixtures" / "two_eras" / "default.json", "it's mine/runs/other.json")
    for epoch in range(3):
        copy(weights, f"it's mine/runs/epoch-{epoch}.h5")
    Path("it's mine/README.md").touch()
    return Path("it's mine")


@pytest.mark.parametrize(
    ("file", "stored"),
    [
        (INHERITED / "weights.h5", ("dense_1", [("kernel", (16, 8)), ("bias", (8,))])),
        (CASES / "tf28_checkpoint_nested" / "weights" / "ckpt", None),
        (next(CASES.glob("k3*/*.weights.h5")), None),
    ],
)
def test_weights_alone_show_their_layers(file, stored):
    info = kimport.inspect(file)
    assert not info.loadable
    assert stored is None or stored in [(each.name, each.arrays) for each in info.stored_layers]
    assert not [each for each in info.stored_layers if "optimizer" in each.name]
    assert str(info.stored_layers[-1].arrays[-1][1]) in info.summary()


def test_inspect_and_the_refusal_name_the_architecture_that_fits(cli, project):
    weights = str(project / "runs" / "epoch-1.h5")
    (command,) = kimport.inspect(weights).commands
    assert "net $1.json" in command and works(cli, command)
    assert command in cli(["inspect", weights]).stdout
    assert command in cli(["convert", weights, "-o", "m.onnx"], 2).stderr


def test_outside_a_project_no_other_folder_is_searched(project):
    (project / "README.md").unlink()
    with pytest.raises(
        kimport.InputError, match=r"(?s)No JSON, script or notebook beside it fits.*other\.json"
    ):
        kimport.load(project / "runs" / "epoch-1.h5")


def test_a_folder_lists_its_models_with_commands_that_work(cli, project):
    copy(CASES / "digits" / "model.h5", project / "-digits")
    copy(CASES / "digits" / "model.h5", project / "venv" / "not_ours.h5")
    (project / "classes.txt").write_text("\n".join("abcdefghij"))
    (project / "lost.h5").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")
    found = json.loads(cli(["inspect", str(project), "--json"]).stdout)["folder"]
    models = {Path(model["path"]).name: model for model in found["models"]}
    assert {name: model["loadable"] for name, model in models.items()} == {
        "-digits": True,
        "epoch-0.h5": True,
        "lost.h5": False,
        "other.json": False,
    }
    assert found["complete"] and len(models["epoch-0.h5"]["alike"]) == 2
    assert shlex.split(models["-digits"]["flags"][0]) == ["--labels", str(project / "classes.txt")]
    text = cli(["inspect", str(project)]).stdout
    assert "LFS" in text
    for name in ("-digits", "epoch-0.h5"):
        assert works(cli, models[name]["commands"][0]) and models[name]["commands"][0] in text


def test_a_folder_with_one_model_also_describes_it(cli):
    assert json.loads(cli("inspect cases/k22tf_nested_json --json").stdout)["loadable"]
    Path("empty").mkdir()
    assert "holds no Keras model" in cli("inspect empty", 4).stderr


def test_a_search_that_is_cut_short_says_so(cli, project, monkeypatch):
    monkeypatch.setattr(pieces, "SECONDS", -1)
    monkeypatch.setattr("kimport.cli.survey._FOLDER_SECONDS", -1)
    assert "of those that were tried" in kimport.inspect(project / "runs" / "epoch-1.h5").problems[0]
    assert "ran out of time" in cli(["inspect", str(project)]).stdout


def test_the_notebook_that_fits_is_found_among_others(cli):
    notebook = (INHERITED / "train.ipynb").read_text()
    copy(INHERITED / "weights.h5", "pumps/saved/weights.h5")
    Path("pumps/.git").mkdir()
    Path("pumps/first try.ipynb").write_text(notebook.replace("Dense(16", "Dense(32"))
    Path("pumps/saved/broken.py").write_text("import keras\nkeras.Model(")
    with pytest.raises(kimport.InputError, match="No JSON, script or notebook beside it fits"):
        kimport.load("pumps/saved/weights.h5")
    Path("pumps/second try.ipynb").write_text(notebook)
    command = "kimport inspect pumps/saved/weights.h5 --script 'pumps/second try.ipynb'"
    assert kimport.inspect("pumps/saved/weights.h5").commands == [command]
    assert command in cli("inspect pumps").stdout and works(cli, command)
    with open("pumps/saved/weights.h5", "rb") as file:
        assert kimport.inspect(file).commands == []


def test_a_custom_layer_is_found_in_the_script_that_defines_it(cli):
    Path("project").mkdir()
    write_model(Path("project"), sequential([None, 2], layer("Doubling", "twice", trainable=True)))
    Path("project/app.py").write_text("import keras, parts\nkeras.models.load_model('model.h5')")
    source = "import keras\nclass Doubling(keras.layers.Layer):\n    def call(self, x):\n        return 2 * x"
    Path("project/parts.py").write_text(source)
    (model,) = json.loads(cli("inspect project --json").stdout)["folder"]["models"]
    assert model["commands"] == ["kimport inspect project/model.h5 --script project/parts.py"]
