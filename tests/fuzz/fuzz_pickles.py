"""Fuzz the reader of pickles with atheris. Run by hand, from the repository's root:

    pip install atheris
    python -m tests.fuzz.fuzz_pickles -max_total_time=600

An input is read as a model, as class names, and as each scaler or Tokenizer that it holds. Anything but a
result or a KimportError is a finding.
"""

import sys
import tempfile
import warnings
import zlib
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["kimport.formats.pickles", "pickletools"]):
    from kimport.formats import companions
    from kimport.formats.open_model import open_model
    from kimport.formats.pickles import keras_models  # noqa: F401  (imported at first need)

from kimport.errors import KimportError
from tests.pickled import FOLDER


def read_everything(path, choice):
    with suppress(KimportError), open_model(path):
        pass
    with suppress(KimportError):
        companions.read_pickled_labels(str(path))
    with suppress(KimportError):
        names = list(companions.companions_in(path)) or [str(path)]
        companions.read_companion(names[choice % len(names)], inverse=choice > 200)


def seeds():
    yield from (path.read_bytes() for path in sorted(FOLDER.glob("*/whitened.*")))
    packed = [*FOLDER.glob("*/tokenizers.pkl.gz"), FOLDER / "k22tf/model.pkl.gz", FOLDER / "sk19/all.joblib"]
    yield from (zlib.decompress(path.read_bytes(), wbits=47) for path in packed)  # gzip or zlib


def main(*options):
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile() as file:

        def run(data):
            Path(file.name).write_bytes(data[1:])
            read_everything(Path(file.name), data[0] if data else 0)

        for index, seed in enumerate(seeds()):
            Path(folder, str(index)).write_bytes(bytes([index]) + seed)
        atheris.Setup([sys.argv[0], folder, "-rss_limit_mb=1500", "-timeout=30", *options], run)
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
