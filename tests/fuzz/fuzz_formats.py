"""Fuzz the readers with atheris, starting from the fixtures. Run by hand, from the repository's root:

    pip install atheris
    python -m tests.fuzz.fuzz_formats text|archives|tensorflow|hdf5 -max_total_time=600

An input is one byte that chooses a file of a model, then the new contents of that file. Anything but a
model or a KimportError is a finding. libhdf5 runs in another process, so its coverage guides nothing.
"""

import gzip
import io
import sys
import tarfile
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["kimport.formats"]):
    from kimport.formats.accounting import Reading
    from kimport.formats.choose_reader import ModelReader
    from kimport.formats.configs import yaml_config  # noqa: F401  (imported at first need, so instrument it now)
    from kimport.formats.containers.blobs import stream_blob
    from kimport.formats.containers.folders import Folder
    from kimport.formats.tensorflow import bundle, saved_model, sorted_table  # noqa: F401

from kimport.errors import KimportError
from kimport.limits import DEFAULT_LIMITS
from tests.formats.support import CASES, files_of, stored_arrays, zipped
from tests.formats.test_text import NUMPY_SCALAR


def tarred(members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def text_slots():
    sharded = {n: data for n, data in files_of(CASES / "k3_nested_sharded").items() if n.startswith("model")}
    return [
        (files_of(CASES / "tfk_tfjs_quantized/model"), "model.json"),
        (files_of(CASES / "tfjs_teachable/model"), "model.json"),
        (files_of(CASES / "tfjs_recurrent/model"), "model.json"),
        (sharded, "model.weights.json"),
        ({"model.json": sharded["model.json"]}, "model.json"),
        ({"model.yaml": (CASES / "k20tf_nested_yaml/model.yaml").read_bytes()}, "model.yaml"),
        ({"model.yaml": f"class_name: Model\nconfig: {NUMPY_SCALAR}".encode()}, "model.yaml"),
    ]


def archive_slots():
    files = files_of(CASES / "tfjs_teachable/model", "model/")
    archives = [zipped(files), zipped(files, 0), tarred(files), gzip.compress(tarred(files))]
    return [({"model.keras": archive}, "model.keras") for archive in archives]


def tensorflow_slots():
    cases = ["tfk_savedmodel_vocabularies/model", "tf23_savedmodel_vocabularies/model"]
    cases += ["tf28_savedmodel_deferred/model", "tfk_checkpoint_sliced/weights"]
    models = [files_of(CASES / case) for case in cases]
    return [
        (files, name) for files in models for name in files if name not in ("fingerprint.pb", "checkpoint")
    ]


def hdf5_slots():
    paths = [CASES / "k22tf_stateful/model.h5", CASES / "k3_nested_sharded/model_00003.weights.h5"]
    return [({"model.h5": path.read_bytes()}, "model.h5") for path in paths]


class AnyChecksum:
    """Lets changed bytes past the checksums, as a file made to do harm would get past them."""

    def __init__(self, checksum):
        pass

    def __ne__(self, other):
        return False


def read_everything(files):
    folder = Folder("model")
    for name, data in files.items():
        folder.add(name.split("/"), stream_blob(name, io.BytesIO(data)))
    with suppress(KimportError), ExitStack() as open_files:
        reading = Reading(DEFAULT_LIMITS, open_files, sum(map(len, files.values())))
        file = ModelReader(reading).search(folder)
        for array in stored_arrays(file.weights):
            assert array.read().shape == array.shape
        file.digest()


def main(target, *options):
    targets = {
        "text": text_slots,
        "archives": archive_slots,
        "tensorflow": tensorflow_slots,
        "hdf5": hdf5_slots,
    }
    slots = targets[target]()
    bundle.masked = sorted_table.masked = AnyChecksum

    def run(data):
        files, name = slots[data[0] % len(slots) if data else 0]
        read_everything(files | {name: data[1:]})

    with tempfile.TemporaryDirectory() as seeds:
        for index, (files, name) in enumerate(slots):
            Path(seeds, str(index)).write_bytes(bytes([index]) + files[name])
        atheris.Setup([sys.argv[0], seeds, "-rss_limit_mb=500", "-timeout=30", "-keep_seed=1", *options], run)
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
