"""Which rows and columns go where: kept columns, named inputs, targets, and images that are skipped."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.models import CASES, layer, write_model

X, Y, LABELS = (np.load(CASES / "digits" / f"{name}.npy") for name in ("input", "predictions", "labels"))
NAMES = "zero one two three four five six seven eight nine".split()  # noqa: SIM905
QUICK = "--engine onnxruntime"
PATIENTS = "id,age,town,bmi,x,y,z\n007,1,Oslo,2,3,4,5\nb-2,6,Bern,7,8,9,10\n"


def rows_of(text):
    return list(csv.reader(text.splitlines()))


def joining_model(**shapes):
    """model.h5 gives its flattened inputs side by side."""
    layers = []
    for name, shape in shapes.items():
        layers.append(layer("InputLayer", name, batch_input_shape=[None, *shape]) | {"inbound_nodes": []})
        layers.append(layer("Flatten", f"flat_{name}") | {"inbound_nodes": [[[name, 0, 0, {}]]]})
    feeders = [[f"flat_{name}", 0, 0, {}] for name in shapes]
    layers.append(layer("Concatenate", "all", axis=-1) | {"inbound_nodes": [feeders]})
    ends = {"input_layers": [[name, 0, 0] for name in shapes], "output_layers": [["all", 0, 0]]}
    layers = [each | {"name": each["config"]["name"]} for each in layers]
    write_model(Path(), layer("Model", "model", layers=layers, **ends))


def digits_table(name, rows, **leading):
    header = [*leading, *(f"p{index}" for index in range(64))]
    lines = [[*(cells[row] for cells in leading.values()), *X[row].ravel()] for row in rows]
    with open(name, "w", newline="") as file:
        csv.writer(file).writerows([header, *lines])


def save_digit(path, row):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.round(255 * X[row, ..., 0]).astype("uint8")).save(path)


def cut_short(path):
    """The header stays sound, so only decoding finds it."""
    Path(path).write_bytes(Path(path).read_bytes()[:60])


@pytest.mark.parametrize(
    "given",
    [
        "t.csv --columns place=x,y,z --columns vitals=bmi,age",
        "t.csv --columns place=5-7 --columns vitals=4,2",
        "t.csv --columns bmi,age,x,y,z",
        "place=t.csv vitals=t.csv --columns vitals=bmi,age --columns place=5-7",
        "place=t.csv a=b.npy --columns place=x,y,z",
    ],
)
def test_one_table_feeds_several_inputs(cli, given):
    joining_model(vitals=[2], place=[3])
    Path("t.csv").write_text(PATIENTS)
    np.save("a=b.npy", [[2, 1], [7, 6]])
    header, *rows = rows_of(cli(f"run model.h5 {given} --keep id,town {QUICK}").stdout)
    assert header[:3] == ["id", "town", "all_0"]
    assert rows == [
        ["007", "Oslo", "2.0", "1.0", "3.0", "4.0", "5.0"],
        ["b-2", "Bern", "7.0", "6.0", "8.0", "9.0", "10.0"],
    ]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("t.csv", "--columns vitals=a,b,c"),
        ("t.csv --columns age,bmi,x", "do not share out"),
        ("t.csv --columns age --columns place=x,y,z", "say which of"),
        ("t.csv --columns 4,2,5-7 --keep ident", "no header with the columns ident"),
        ("t.csv --columns 4,2,5-7 --keep id -o y.npy", "no room"),
        ("vital=v.npy p.npy", "nearest names are 'vitals'"),
        ("vitals=v.npy", "no file is given for 'place'"),
        ("vitals=v.npy place=p.npy v.npy", "say what v.npy is for"),
        ("vitals=v.npy place=p.npy -o p.npy", "also an input"),
        ("v.npy p.npy --keep id", "needs an input that is a table"),
        ("t.csv other.csv --columns vitals=2,4 --columns place=5-7 --keep id", "do not pair up"),
    ],
)
def test_what_does_not_pair_up_is_refused(cli, given, message):
    joining_model(vitals=[2], place=[3])
    Path("t.csv").write_text(PATIENTS)
    Path("other.csv").write_text(PATIENTS.replace("007", "008"))
    np.save("v.npy", np.ones((2, 2)))
    np.save("p.npy", np.ones((2, 3)))
    assert message in cli(f"run model.h5 {given} {QUICK}", 2).stderr


def test_kept_columns_stay_out_of_the_model_and_reach_every_format(cli):
    ids = [f"{row:03}" for row in range(4)]
    digits_table("a.csv", [0, 1], id=ids)
    digits_table("b.csv", [2, 3], id=ids)
    line, files = f"run digits/model.h5 a.csv b.csv --keep id,file {QUICK}", ["a.csv"] * 2 + ["b.csv"] * 2
    assert json.loads(cli(f"{line} --json").stdout)["kept"] == {"file": files, "id": ids}
    cli(f"{line} -o y.npz")
    with np.load("y.npz") as bundle:
        assert (bundle["id"].tolist(), bundle["file"].tolist()) == (ids, files)
        np.testing.assert_allclose(bundle["arr_0"], Y[:4], atol=1e-5)
    assert cli(f"{line} --top 1").stdout.splitlines()[3].startswith(f"b.csv  003  {LABELS[3]} (")
    cli(f"{line} --top 1 -o best.csv")
    assert rows_of(Path("best.csv").read_text())[3][:5] == ["2", "b.csv", "002", "1", str(LABELS[2])]


def test_a_corrupt_image_takes_its_row_out_of_every_input(cli):
    joining_model(number=[1, 1], left=[8, 8, 1], right=[8, 8, 1])
    for row in range(5):
        save_digit(f"left/{row}.png", row)
        save_digit(f"right/{row}.png", row + 5)
    cut_short("left/1.png")
    Path("right/3.png").write_text("<html>")
    np.save("number.npy", np.arange(5)[:, None])
    line = f"run model.h5 number.npy left right --preprocess none --batch-size 2 {QUICK}"
    assert "--skip-corrupt" in cli(line, 2).stderr
    result = cli(f"{line} --skip-corrupt")
    assert all(
        f"skipped: cannot read the image {it}" in result.stderr for it in ("left/1.png", "right/3.png")
    )
    _, *rows = rows_of(result.stdout)
    assert [row[:2] for row in rows] == [[f"left/{row}.png", f"{row}.0"] for row in (0, 2, 4)]
    np.testing.assert_array_equal(
        np.array(rows)[:, 66:].astype(float), np.round(255 * X[[5, 7, 9]]).reshape(3, 64)
    )


def test_targets_come_from_a_column_as_numbers_or_names(cli):
    truth = np.where(np.arange(100) % 4, LABELS, (LABELS + 1) % 10)[:20]
    digits_table("t.csv", range(20), digit=truth, word=[NAMES[it] for it in truth], code=10 + truth)
    Path("names.txt").write_text("\n".join(NAMES))
    Path("codes.json").write_text(json.dumps([10.0 + number for number in range(10)]))
    loss, line = (
        -np.log(np.maximum(Y[range(20), truth], 1e-30)).mean(),
        "evaluate digits/model.h5 t.csv --json",
    )
    for flags in (
        "digit --keep word,code",
        "1 --columns 4-67 --labels names.txt",
        "word --keep digit,code --labels names.txt",
        "code --keep digit,word --labels codes.json -o each.csv",
    ):
        scores = json.loads(cli(f"{line} --target-column {flags}").stdout)
        assert scores["accuracy"] == pytest.approx((Y[:20].argmax(1) == truth).mean())
        assert scores["loss"] == pytest.approx(loss, rel=1e-3)
    assert rows_of(Path("each.csv").read_text())[0] == ["code", "digit", "word", "loss", "accuracy"]
    assert "Give it with --labels" in cli(f"{line} --target-column word --columns 4-67", 2).stderr


def test_targets_come_from_class_folders(cli):
    for row in range(12):
        save_digit(f"test/{LABELS[row] if row else (LABELS[row] + 1) % 10}/deeper/{row}.png", row)
        save_digit(f"named/{NAMES[LABELS[row]]}/{row}.png", row)
    cut_short(f"test/{LABELS[5]}/deeper/5.png")
    line = "evaluate digits/model.h5 --preprocess 0-1 --skip-corrupt --json"
    assert "but the model scores 10" in cli(f"{line} test", 2).stderr
    for number in range(10):
        Path(f"test/{number}").mkdir(exist_ok=True)
    scores = json.loads(cli(f"{line} test").stdout)
    assert scores["accuracy"] == pytest.approx(10 / 11)
    assert "1 of 12 image files are skipped" in scores["notes"]
    Path("names.txt").write_text("\n".join(NAMES))
    assert json.loads(cli(f"{line} named --labels names.txt").stdout)["accuracy"] == 1
    save_digit("test/stray.png", 0)
    assert "in no class folder" in cli(f"{line} test", 2).stderr


def test_a_file_of_targets_loses_the_rows_of_skipped_images(cli):
    for row in range(4):
        save_digit(f"scans/{row}.png", row)
    cut_short("scans/1.png")
    np.save("y.npy", LABELS[:4])
    line = "evaluate digits/model.h5 scans y.npy --preprocess 0-1 --skip-corrupt --json"
    assert json.loads(cli(line).stdout)["accuracy"] == 1
