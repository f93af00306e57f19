import io
import json
import struct

import cramjam
import google_crc32c
import numpy as np
import pytest

import kimport
from kimport.errors import InvalidFileError, UnsupportedError
from kimport.formats.open_model import open_model
from kimport.formats.tensorflow import checkpoint, messages
from kimport.formats.tensorflow.sorted_table import MAGIC, Cursor, masked
from tests.formats.support import CASES, contents, copy_case, files_of, zipped

DATA = "variables/variables.data-00000-of-00001"
INDEX = "variables/variables.index"


@pytest.fixture
def folder(tmp_path):
    return copy_case("tf28_savedmodel_deferred", tmp_path) / "model"


@pytest.mark.parametrize("name", ["", "ckpt", "ckpt.index", "ckpt.data-00001-of-00003", "checkpoint"])
def test_ways_to_name_a_checkpoint(name):
    case = CASES / "tfk_checkpoint_sliced"
    zipped_weights = io.BytesIO(zipped(files_of(case / "weights")))
    assert contents(case / "model.json", case / "weights" / name) == contents(
        case / "model.json", zipped_weights
    )


def test_latest_of_several_checkpoints(tmp_path):
    folder = copy_case("tf28_checkpoint_nested", tmp_path) / "weights"
    expected = contents(folder)
    for name, data in files_of(CASES / "tfk_checkpoint_sliced/weights").items():
        if name != "checkpoint":
            (folder / f"another-{name}").write_bytes(data)
    assert contents(folder) == expected


@pytest.mark.parametrize("name", [DATA, INDEX])
def test_flipped_bit_names_the_file(folder, name):
    data = bytearray((folder / name).read_bytes())
    data[20] ^= 1
    (folder / name).write_bytes(data)
    with pytest.raises(InvalidFileError, match=f"{name} is damaged.*checksum"):
        contents(folder)


@pytest.mark.parametrize("name", [DATA, INDEX])
def test_missing_file_is_named(folder, name):
    (folder / name).unlink()
    with pytest.raises(InvalidFileError, match=f"{name.split('/')[1]} is missing"):
        contents(folder)


@pytest.mark.parametrize("name", [DATA, INDEX, "keras_metadata.pb"])
def test_truncated_file_is_named(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-60])
    with pytest.raises(InvalidFileError, match=f"{name} is (truncated|damaged)"):
        contents(folder)


@pytest.mark.parametrize("name", [DATA, INDEX, "keras_metadata.pb"])
def test_pointer_in_the_place_of_a_file(folder, name):
    (folder / name).write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(InvalidFileError, match=f"{name} is a Git LFS pointer"):
        contents(folder)


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def with_snappy(table):
    """The same table, which must have one block of entries, with compressed blocks."""
    footer = Cursor(table[-48:], "")
    entries = table[: footer.varint() - 5]

    def block(data):
        data = bytes(cramjam.snappy.compress_raw(data)) + b"\1"
        return data + struct.pack("<I", masked(google_crc32c.value(data)))

    first = block(entries)
    pointer = varint(0) + varint(len(first) - 5)
    second = block(bytes([0, 1, len(pointer)]) + b"z" + pointer + struct.pack("<II", 0, 1))
    return first + second + (b"\0\0" + varint(len(first)) + varint(len(second) - 5)).ljust(40, b"\0") + MAGIC


def test_compressed_index(folder):
    expected = contents(folder)
    (folder / INDEX).write_bytes(with_snappy((folder / INDEX).read_bytes()))
    assert contents(folder) == expected


@pytest.mark.parametrize("item", [b"\x0a\0", b"\x8a\0\0"])
@pytest.mark.parametrize("limit", ["config_values", "members"])
def test_long_list_of_empty_messages(folder, item, limit):
    (folder / "keras_metadata.pb").write_bytes(item * 2000)
    with pytest.raises(InvalidFileError, match=f"keras_metadata.pb: .*--limit {limit}="):
        contents(folder, limits=kimport.Limits(**{limit: 1000}))


def test_savedmodel_without_keras(folder):
    (folder / "keras_metadata.pb").unlink()
    with pytest.raises(UnsupportedError, match=r"not from Keras.*tf2onnx"):
        contents(folder)


def test_subclassed_model_still_serves_as_weights():
    folder = CASES / "tfk_savedmodel_subclassed/model"
    with pytest.raises(UnsupportedError, match=r"subclassed model 'Doubler'.*tf2onnx"):
        kimport.load(folder)
    assert len(contents(CASES / "tf28_checkpoint_nested/model.json", folder)[1]) == 2


def test_vocabularies_reach_the_config():
    config, _ = contents(CASES / "tfk_savedmodel_vocabularies/model")
    lookups = [
        layer["config"] for layer in config["config"]["layers"] if layer["class_name"] == "IntegerLookup"
    ]
    assert [lookup["vocabulary"] for lookup in lookups] == [[9, 5, 12], [12, 7, 5], [8, 3, 4]]


def test_asset_outside_the_folder(tmp_path):
    graph = copy_case("tfk_savedmodel_vocabularies", tmp_path) / "model/saved_model.pb"
    graph.write_bytes(graph.read_bytes().replace(b"numbers.txt", b"../../a.txt"))
    with pytest.raises(InvalidFileError, match="leaves the model's folder"):
        contents(graph)


def load_edited(edit):
    case = CASES / "tfk_checkpoint_sliced"
    config = json.loads((case / "model.json").read_text())
    edit(config["config"]["layers"])
    return kimport.load(io.BytesIO(json.dumps(config).encode()), weights=case / "weights/ckpt")


def test_layers_without_weights_may_differ_from_the_checkpoint():
    dropout = {"class_name": "Dropout", "config": {"name": "added", "rate": 0.5}}
    changed = load_edited(lambda layers: layers.insert(2, dropout))
    np.testing.assert_equal(changed.params, load_edited(lambda layers: None).params)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda layers: layers.pop(), "2 arrays that the model has no weight for"),
        (lambda layers: layers[-1]["config"].update(use_bias=False), "no weight for: 'dense_1/bias'"),
        (lambda layers: layers[-1]["config"].update(units=3), r"'dense_1'.*kernel.*\(9, 3\).*\(9, 2\)"),
    ],
)
def test_checkpoint_of_another_architecture(edit, message):
    with pytest.raises(InvalidFileError, match=message):
        load_edited(edit)


@pytest.mark.parametrize(
    ("message", "run", "single", "value"),
    [
        ("Tensor", b"\x52", b"\x50", b"\x81\1"),
        ("Tensor", b"\x2a", b"\x2d", bytes(4)),
        ("Trace", b"\x12", b"\x10", b"\1"),
    ],
)
def test_lists_of_numbers_are_bounded(message, run, single, value):
    def parse(data):
        return messages.parse(message, data, "it", kimport.Limits(config_values=1000))

    def packed(count):
        return run + varint(count * len(value)) + value * count

    assert parse(packed(900)) == parse((single + value) * 900)
    for data in (packed(1100), (single + value) * 1100):
        with pytest.raises(InvalidFileError, match="--limit config_values="):
            parse(data)


def test_searches_through_shared_objects_are_bounded(monkeypatch):
    graph = messages.parse("TrackedGraph", b"", "it", kimport.Limits())
    root, shared = graph.nodes.add(), graph.nodes.add()
    for index in range(300):
        root.children.add(node=1, name=f"layer-{index}")
        shared.children.add(node=len(graph.nodes), name=str(index))
        graph.nodes.add()
    monkeypatch.setattr(checkpoint, "parse", lambda *_: graph)
    path = CASES / "tfk_checkpoint_sliced/weights"
    with open_model(path, limits=kimport.Limits(members=5000)) as file:
        assert file.weights.variables() == {}
        with pytest.raises(InvalidFileError, match=r"repeated visits.*--limit members="):
            [child.variables() for child in file.weights.children.values()]


def test_another_config_takes_a_saved_models_weights_by_position(folder, tmp_path):
    """Keras numbers layers as they are made, so the same code gives other names in another run."""
    with open_model(folder, None, kimport.Limits()) as file:
        config = json.dumps(file.config)
    (tmp_path / "model.json").write_text(
        config.replace('"dense_1"', '"dense_2"').replace('"dense"', '"dense_1"')
    )
    model = kimport.load(tmp_path / "model.json", folder, engine="onnxruntime")
    assert kimport.verify(model, folder.parent / "input.npy", folder.parent / "predictions.npy").ok
