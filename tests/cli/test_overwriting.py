"""The rule on what may be replaced, through the API and each command that writes."""

import gzip
import os
import shutil
import stat
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import kimport
from kimport.backends.onnx import serialization

QUICK = "--engine onnxruntime"
TFJS = next(path.parent for path in sorted(Path(__file__).parents[2].glob("fixtures/cases/*/model/*.bin")))


def contents():
    files = (Path(folder, name) for folder, _, names in os.walk(".") for name in names)
    return {file: file.read_bytes() for file in files}


@pytest.fixture
def model():
    shutil.copy("digits/model.h5", "m.h5")
    return kimport.load("m.h5", engine="onnxruntime")


@pytest.fixture
def refused(cli, model):
    def check(line, reason):
        before = contents()
        assert reason in cli(line, 2).stderr
        assert contents() == before

    return check


def test_not_even_force_replaces_an_input(refused, model):
    np.savez("data.npz", images=np.load("digits/input.npy"), labels=np.load("digits/labels.npy"))
    os.symlink("data.npz", "soft.npz")
    os.link("data.npz", "hard.npz")
    Path("labels.csv").write_text("\n".join("abcdefghij"))
    Path("model.py").write_text("SCALE = 2")
    Path("scans").mkdir()
    Image.new("L", (8, 8)).save("scans/0.png")
    shutil.copytree(TFJS, "web")
    shutil.copy("m.h5", "weights")
    shard = next(Path("web").glob("*.bin"))
    model.save("model.safetensors")
    for line in [
        *(f"run m.h5 data.npz:images -o {name}.npz {QUICK}" for name in ("data", "soft", "hard")),
        f"run m.h5 data.npz:images -o missing/../data.npz {QUICK}",
        f"run m.h5 data.npz:images --labels labels.csv -o labels.csv {QUICK}",
        f"evaluate m.h5 data.npz:images data.npz:labels -o data.npz {QUICK}",
        "view m.h5 scans -o scans/0.png",
        f"convert web -o {shard} --to onnx",
        "convert m.h5 --weights weights -o weights --to onnx",
        "convert m.h5 --custom model.py -o . --to torch --no-check",
        "convert model.safetensors -o . --to torch --no-check",
        "convert model.safetensors -o model.safetensors",
    ]:
        refused(f"{line} --force", "also an input")


def test_a_result_may_lie_in_a_model_folder_but_replaces_no_model(cli, refused):
    shutil.copytree(TFJS, "web")
    (x,) = TFJS.parent.glob("input.np?")
    for _ in range(2):
        cli(f"run web {x} -o web/scores.json {QUICK}")
    refused(f"run web {x} -o web/model.json --force {QUICK}", "also an input")
    refused(f"run m.h5 digits/input.npy -o web/model.json {QUICK}", "it holds a model")


def test_no_format_goes_under_the_suffix_of_another(refused, model):
    shutil.copy("m.h5", "other.h5")
    os.symlink("other.h5", "link.onnx")
    for output in ("other.h5 --to onnx", "link.onnx", "new.pt --to torch"):
        refused(f"convert m.h5 -o {output} --force", "stands for another format")
    for name in ("saved.keras", "saved.H5", "saved.onnx"):
        with pytest.raises(kimport.InputError, match=r"Name the output \*.safetensors"):
            model.save(name, overwrite=True)
    assert not list(Path().glob("saved*"))


@pytest.mark.parametrize(
    ("output", "file"),
    [
        ("out.safetensors", "out.safetensors"),
        ("out.onnx", "out.onnx"),
        ("out.onnx", "out.onnx.data"),
        ("out --to torch", "out/model.py"),
        ("out --to torch", "out/model.safetensors"),
    ],
)
def test_a_conversion_replaces_its_own_files_until_they_are_edited(cli, refused, monkeypatch, output, file):
    if file.endswith(".data"):
        monkeypatch.setattr(serialization, "INLINE_BYTES", 0)
    line, file = f"convert m.h5 -o {output} --no-check", Path(file)
    cli(f"{line} --outputs pool --dtype float64")
    cli(line)
    written = file.read_bytes()
    edited = bytearray(written)
    edited[len(edited) // 2] ^= 1
    file.write_bytes(edited)
    refused(line, "it was edited")
    cli(f"{line} --force")
    assert file.read_bytes() == written
    file.chmod(0o444)
    refused(line, "read-only")


def test_the_files_of_others_are_kept(refused, model):
    Path("repo").mkdir()
    shutil.copy("m.h5", "repo/model.h5")
    Path("repo/model.safetensors").write_text("theirs")
    refused("convert repo -o repo --no-check", "--force")
    model.save("repo/model.safetensors", overwrite=True)
    refused("convert m.h5 -o repo --to torch --no-check", "in another format")
    model.export("m.onnx")
    edited = onnx.load("m.onnx")
    edited.doc_string = "reviewed"
    onnx.save(edited, "m.onnx")
    refused("convert m.h5 -o m.onnx", "it was edited")


def test_a_model_and_those_made_from_it_spare_the_file_that_it_came_from(model):
    os.rename("m.h5", "moved")
    with open("moved", "rb") as file:
        opened = kimport.load(file)
    for made in (opened, model.cut(outputs="pool"), model.with_params({})):
        with pytest.raises(kimport.InputError, match="also an input"):
            made.save("moved", overwrite=True)
        with pytest.raises(kimport.InputError, match="also an input"):
            made.export("moved", "onnx", overwrite=True)


def test_a_stored_model_is_updated_in_place_and_an_empty_file_is_filled(model):
    shutil.copyfile(Path(__file__).parents[2] / "fixtures/stored/v1/digits.safetensors", "kept")
    for bias in (1, 2):
        kimport.load("kept").with_params({"digit": {"bias": np.full(10, bias)}}).save("kept")
    assert (kimport.load("kept").params["digit"]["bias"] == 2).all()
    Path("empty").touch()
    model.save("empty")
    assert kimport.load("empty").summary() == model.summary()


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_never_replaced(model):
    os.mkfifo("pipe")
    with pytest.raises(kimport.InputError, match="a device or a pipe"):
        model.save("pipe", overwrite=True)
    assert stat.S_ISFIFO(os.stat("pipe").st_mode)


def test_no_output_is_made_in_a_folder_of_tempfile(cli, model, monkeypatch):
    """On Windows it would keep that folder's owner-only permissions."""
    monkeypatch.delattr("tempfile.mkdtemp")
    cli(f"run m.h5 digits/input.npy -o y.npy {QUICK}")
    cli("convert m.h5 -o out --to torch --no-check")
    assert sorted(path.name for path in contents()) == ["m.h5", "model.py", "model.safetensors", "y.npy"]


def test_a_link_is_written_through(cli, model):
    os.symlink("blob", "y.npy")
    cli(f"run m.h5 digits/input.npy -o y.npy {QUICK}")
    assert np.load("blob").shape == (100, 10)


def test_the_folder_of_a_compressed_model_has_no_suffix(cli, model):
    Path("old").mkdir()
    Path("old/m.h5.gz").write_bytes(gzip.compress(Path("m.h5").read_bytes()))
    cli("convert old -o new --to torch --no-check")
    assert Path("new/m_h5/model.py").is_file()
