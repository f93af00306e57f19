"""Models in archives, folders and open files."""

import bz2
import gzip
import io
import lzma
import shutil
import tarfile
import tracemalloc
import zipfile

import h5py
import numpy as np
import pytest

import kimport
from kimport.errors import InputError, InvalidFileError
from kimport.formats.open_model import open_model
from tests.formats.support import CASES, contents, copy_case, files_of, zipped

H5 = CASES / "tf23_nested_h5/model.h5"
KERAS = CASES / "k31_nested_keras/model.keras"
FOLDERS = [
    "k3_nested_unzipped",
    "tf28_savedmodel_deferred",
    "tfk_savedmodel_vocabularies",
    "tfk_tfjs_quantized",
]


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.mark.parametrize("path", [H5, KERAS], ids=["h5", "keras"])
@pytest.mark.parametrize(
    "wrap",
    [
        gzip.compress,
        bz2.compress,
        lzma.compress,
        lambda data: zipped({"saved/net": data, "__MACOSX/saved/._net": data, "labels.txt": "0 cat\n"}),
        lambda data: gzip.compress(
            zipped({"net.h5": data, "notes.json": '{"epochs": 3}'}, zipfile.ZIP_STORED)
        ),
    ],
)
def test_wrapped_file(path, wrap):
    assert contents(io.BytesIO(wrap(path.read_bytes()))) == contents(path)


@pytest.mark.parametrize("name", ["model.json", "model.keras", "saved_model.pb", "weights.bin", "model"])
def test_name_does_not_count(tmp_path, name):
    assert contents(shutil.copy(H5, tmp_path / name)) == contents(H5)


@pytest.mark.parametrize("case", FOLDERS)
@pytest.mark.parametrize("archive", ["zip", "tar", "gztar"])
@pytest.mark.parametrize(("root", "base"), [("model", "."), (".", "model")])
def test_archive_of_a_folder(tmp_path, case, archive, root, base):
    packed = shutil.make_archive(tmp_path / "packed", archive, CASES / case / root, base)
    assert contents(packed) == contents(CASES / case / "model")


@pytest.mark.parametrize("case", FOLDERS)
def test_any_file_stands_for_its_folder(case):
    folder = CASES / case / "model"
    for name in files_of(folder):
        assert contents(folder / name) == contents(folder), name


@pytest.mark.parametrize(
    ("case", "weights"),
    [
        ("k22tf_nested_json", "weights.h5"),
        ("k3_nested_sharded", "model.weights.json"),
        ("tf28_checkpoint_nested", "weights/ckpt"),
    ],
)
def test_architecture_beside_its_weights(case, weights):
    expected = contents(CASES / case / "model.json", CASES / case / weights)
    assert contents(CASES / case) == contents(io.BytesIO(zipped(files_of(CASES / case, "a/")))) == expected


def test_weights_that_did_not_arrive_are_not_passed_over(tmp_path):
    case = copy_case("k22tf_nested_json", tmp_path)
    (case / "weights.h5").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(InvalidFileError, match="Git LFS pointer"):
        contents(case)


def test_two_models_are_not_guessed_between():
    with pytest.raises(InputError, match=r"more than one model.*a\.h5.*b\.h5"):
        contents(io.BytesIO(zipped({"a.h5": H5.read_bytes(), "b.h5": H5.read_bytes()})))


def test_open_file_is_left_open_and_finds_its_shards():
    path = CASES / "tfk_tfjs_quantized/model/model.json"
    with path.open("rb") as file:
        file.read(5)
        assert contents(file) == contents(path)
        assert not file.closed


def test_stream_that_cannot_seek():
    class Download:
        read = io.BytesIO(H5.read_bytes()).read

    assert contents(Download()) == contents(H5)


@pytest.mark.parametrize(
    ("source", "advice"),
    [(io.StringIO("{}"), "text mode"), (b"{}", "BytesIO"), (None, "NoneType"), ("absent.h5", "no such file")],
)
def test_wrong_source(source, advice):
    with pytest.raises(InputError, match=advice):
        contents(source)


def test_stored_weights_are_read_in_place(tmp_path):
    weights = io.BytesIO()
    with h5py.File(weights, "w") as file:
        file["vars/0"] = np.ones(8 << 20, "f4")
    path = tmp_path / "model.keras"
    path.write_bytes(zipped(members_of(KERAS) | {"model.weights.h5": weights.getvalue()}, zipfile.ZIP_STORED))
    tracemalloc.start()
    with open_model(path) as file:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert file.weights.variables[0].read().sum() == 8 << 20
    assert peak < 4 << 20


def test_flipped_bit_in_an_archive_is_found():
    data = KERAS.read_bytes()
    values = np.array(contents(KERAS)[1][0][1], "f4").tobytes()
    with pytest.raises(InvalidFileError, match=r"model\.weights\.h5.*checksum"):
        contents(io.BytesIO(data.replace(values, bytes([values[0] ^ 1]) + values[1:])))


@pytest.mark.parametrize("name", ["../evil", "assets/../../evil", "/evil", "..\\evil", "C:/evil"])
def test_zip_member_that_leaves_the_folder(name):
    with pytest.raises(InvalidFileError, match="leaves the model's folder"):
        contents(io.BytesIO(zipped(members_of(KERAS) | {name: b""})))


def test_tar_link_that_leaves_the_folder(tmp_path):
    with tarfile.open(tmp_path / "model.tar", "w") as archive:
        link = tarfile.TarInfo("model.h5")
        link.type, link.linkname = tarfile.SYMTYPE, str(H5)
        archive.addfile(link)
    with pytest.raises(InvalidFileError, match="leaves the model's folder"):
        contents(tmp_path / "model.tar")


def test_duplicate_members():
    with pytest.raises(InvalidFileError, match="duplicate"):
        contents(io.BytesIO(zipped(members_of(KERAS) | {"./config.json": b"{}"})))


def test_symbolic_link_that_leaves_the_folder(tmp_path):
    folder = copy_case("tfjs_teachable", tmp_path) / "model"
    (folder / "weights.bin").rename(tmp_path / "elsewhere")
    (folder / "weights.bin").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(InvalidFileError, match="symbolic link that leaves"):
        contents(folder)


def test_download_cache_made_of_links(tmp_path):
    original = CASES / "tf28_savedmodel_deferred/model"
    (tmp_path / "blobs").mkdir()
    for number, (name, data) in enumerate(files_of(original, "snapshots/main/").items()):
        (tmp_path / f"blobs/{number}").write_bytes(data)
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).symlink_to(tmp_path / f"blobs/{number}")
    assert contents(tmp_path / "snapshots/main") == contents(original)


@pytest.mark.parametrize(
    "pack", [lambda data: gzip.compress(data, 1), lambda data: zipped({"model.h5": data})]
)
def test_archive_that_expands_past_the_limit(pack):
    with pytest.raises(InvalidFileError, match="--limit compression="):
        contents(io.BytesIO(pack(H5.read_bytes() + bytes(70 << 20))))


def test_archives_without_end():
    data = H5.read_bytes()
    for _ in range(5):
        data = gzip.compress(data)
    with pytest.raises(InvalidFileError, match="nested in more than 4 archives"):
        contents(io.BytesIO(data))


def test_pickled_weights():
    members = members_of(KERAS)
    members["model.weights.npz"] = members.pop("model.weights.h5")
    with pytest.raises(InvalidFileError, match="pickle"):
        contents(io.BytesIO(zipped(members)))


def test_variable_of_the_model_itself_is_left_out(tmp_path):
    folder = copy_case("k3_nested_json", tmp_path)
    expected = kimport.load(folder).params
    with h5py.File(folder / "model.weights.h5", "a") as file:
        file["vars/0"] = 3
    model = kimport.load(folder)
    np.testing.assert_equal(model.params, expected)
    assert any("own variables ('vars/0')" in text for text in model.assumptions)


@pytest.mark.parametrize("pack", [gzip.compress, lambda data: zipped({"model.h5": data})])
def test_a_full_temporary_folder_is_no_damage(monkeypatch, pack):
    class Full(io.BytesIO):
        def flush(self):
            raise OSError(28, "No space left on device")

    monkeypatch.setattr("tempfile.SpooledTemporaryFile", lambda _: Full())
    with pytest.raises(InputError, match=r"temporary copy .* No space left on device.*TMPDIR"):
        contents(io.BytesIO(pack((CASES / "digits/model.h5").read_bytes())))
