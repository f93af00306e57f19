"""Finding the pieces of a model among a project's files."""

import json
import shlex
import shutil
from pathlib import Path

import pytest

import kimport
from kimport.inspection import pieces
from tests.models import CASES, ROOT, files

INHERITED = ROOT / "fixtures" / "inherited"


def copy(source, target):
    Path(target).parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)


def works(cli, command):
    program, *words = shlex.split(command)
    return program == "kimport" and json.loads(cli([*words, "--json"]).stdout)["loadable"]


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
    ("file", "layer"),
    [
        (INHERITED / "weights.h5", ("dense_1", [("kernel", (16, 8)), ("bias", (8,))])),
        (CASES / "tf28_checkpoint_nested" / "weights" / "ckpt", None),
        (next(CASES.glob("k3*/*.weights.h5")), None),
    ],
)
def test_weights_alone_show_their_layers(file, layer):
    info = kimport.inspect(file)
    assert not info.loadable
    assert layer is None or layer in [(each.name, each.arrays) for each in info.stored_layers]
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
