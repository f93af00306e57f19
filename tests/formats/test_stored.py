import gzip
import io
import json
import zipfile

import msgspec
import numpy as np
import pytest
import safetensors.numpy

import kimport
from kimport.layers import records
from kimport.writing.atomic import staged
from kimport.writing.marks import seal
from tests.formats.support import zipped
from tests.models import ROOT, arrays, assert_outputs, files, load


@pytest.fixture
def saved(tmp_path):
    load("digits").save(tmp_path / "digits.safetensors")
    return tmp_path / "digits.safetensors"


def rewrite(path, change):
    with safetensors.safe_open(path, "numpy") as file:
        header = json.loads(file.metadata()["kimport"])
    tensors = safetensors.numpy.load_file(path)
    change(header, tensors)
    safetensors.numpy.save_file(tensors, path, {"kimport": json.dumps(header)})
    seal(path)


def test_tensors_are_the_params_and_bytes_repeat(saved, tmp_path):
    model, tensors = load("digits"), safetensors.numpy.load_file(saved)
    expected = {
        f"{path}/{name}": array for path, weights in model.params.items() for name, array in weights.items()
    }
    assert tensors.keys() == expected.keys()
    assert all((tensors[name] == expected[name]).all() for name in expected)
    kimport.load(io.BytesIO(saved.read_bytes())).save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == saved.read_bytes()


@pytest.mark.parametrize("kind", ["gzip", "zip"])
def test_a_compressed_file_loads(saved, tmp_path, kind):
    packed = tmp_path / "packed"
    if kind == "gzip":
        packed.write_bytes(gzip.compress(saved.read_bytes()))
    else:
        with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.write(saved, saved.name)
    kimport.load(packed).save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == saved.read_bytes()
    assert kimport.inspect(packed).parameters == kimport.inspect(saved).parameters


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_file_with_more_metadata_loads(pack):
    original = (ROOT / "fixtures/stored/v1/digits.safetensors").read_bytes()  # which has no checksum
    end = 8 + int.from_bytes(original[:8], "little")
    header = original[8:end].replace(b'"__metadata__":{', b'"__metadata__":{"note":"%s",' % (b"x" * 4998))
    assert len(header) > end + 4096
    data = len(header).to_bytes(8, "little") + header + original[end:]
    model = kimport.load(io.BytesIO(pack(data)))
    assert_outputs(model.predict(model.reference.inputs), model.reference.outputs)


def test_compressed_weights_are_not_held_to_the_limit_of_a_config(saved):
    limits = kimport.Limits(config_bytes=saved.stat().st_size // 2)
    packed = io.BytesIO(gzip.compress(saved.read_bytes()))
    assert kimport.load(packed, limits=limits).summary() == kimport.load(saved).summary()


def test_a_stored_file_is_not_taken_for_the_weights_of_an_architecture_beside_it(saved, tmp_path):
    architecture, weights = files("k22tf_nested_json")
    members = {path.name: path.read_bytes() for path in (architecture, weights)}
    archive = zipped(members | {"earlier.gz": gzip.compress(saved.read_bytes())})
    assert kimport.load(io.BytesIO(archive)).summary() == load("k22tf_nested_json").summary()


def test_a_keras_file_is_never_replaced(tmp_path):
    original = files("digits")[0].read_bytes()
    (tmp_path / "model.h5").write_bytes(original)
    with pytest.raises(kimport.InputError, match="will not replace"):
        kimport.load(tmp_path / "model.h5").save(tmp_path / "model.h5")
    assert (tmp_path / "model.h5").read_bytes() == original


def test_settings_source_and_reference_survive(tmp_path):
    model = load("digits", layout="channels_first")
    x = arrays("digits", "input")[0].transpose(0, 3, 1, 2)
    model.save(tmp_path / "model", reference=(x, arrays("digits", "predictions")[0]))
    again = kimport.load(tmp_path / "model")
    assert again.source == model.source
    assert_outputs(again.predict(again.reference.inputs), again.reference.outputs)
    assert kimport.load(tmp_path / "model", layout="channels_last").input_shapes == [(None, 8, 8, 1)]
    assert kimport.inspect(tmp_path / "model").training["loss"]


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda header, _: header.update(format_version=99), kimport.UnsupportedError, "version 99.*Upgrade"),
        (lambda header, _: header.update(network={"Popen": {}}), kimport.UnsupportedError, "Popen"),
        (lambda header, _: header.update(network=[1]), kimport.InvalidFileError, "no model"),
        (lambda header, _: header.update(dtype="int3"), kimport.InvalidFileError, "int3"),
        (lambda _, tensors: tensors.pop("digit/bias"), kimport.InvalidFileError, "'digit'.*bias.*missing"),
        (lambda _, tensors: tensors.update(stray=np.ones(1)), kimport.InvalidFileError, "stray"),
    ],
)
def test_a_changed_file_is_refused(saved, change, error, message):
    rewrite(saved, change)
    with pytest.raises(error, match=message):
        kimport.load(saved)


def test_no_damaged_file_loads(saved):
    original, chance = saved.read_bytes(), np.random.default_rng(0)
    in_header = chance.integers(8 + int.from_bytes(original[:8], "little"), size=60)
    for position in [*range(128), *in_header, *chance.integers(len(original), size=60), -1]:
        damaged = bytearray(original)
        damaged[position] ^= 1 << chance.integers(8)
        saved.write_bytes(damaged)
        for source in (saved, io.BytesIO(damaged)):
            with pytest.raises(kimport.KimportError):
                kimport.load(source)
    saved.write_bytes(original.replace(b'version\\":2', b'version\\":1'))
    with pytest.raises(kimport.InvalidFileError, match="checksum"):
        kimport.load(saved)


def test_a_truncated_file_is_refused(saved):
    saved.write_bytes(saved.read_bytes()[:-10])
    with pytest.raises(kimport.InvalidFileError, match="truncated"):
        kimport.load(saved)


def test_plain_data_survives_encoding():
    value = [(1, "a"), {"tuple": None, 2: -np.inf}, slice(None, 3, -1), ..., b"\x00\xff", 0.1, "caf\udce9"]
    assert records.decode(msgspec.json.decode(msgspec.json.encode(records.encode(value)))) == value


def test_a_failed_write_leaves_the_old_output(tmp_path):
    (tmp_path / "out").write_text("old")
    with pytest.raises(KeyboardInterrupt), staged(tmp_path / "out") as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
    with pytest.raises(kimport.InputError, match="cannot write"):
        load("digits").save(tmp_path / "no" / "folder")


def test_an_open_file_is_read_from_its_start(saved):
    with saved.open("rb") as file:
        assert kimport.load(file).summary() == kimport.load(file).summary()
