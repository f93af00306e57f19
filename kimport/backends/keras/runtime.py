"""Run a `.keras` export in the installed Keras."""

import json
import os
import sys
import warnings
import zipfile
from collections.abc import Sequence
from importlib import import_module, metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from kimport.backends.keras.forms import OLDEST_RELEASE, TENSORFLOW_ONLY
from kimport.dialects.era_detection import parse_version
from kimport.errors import UnsupportedError
from kimport.formats.alignment import aligned_zeros
from kimport.formats.configs.keras_config import objects
from kimport.graph import Array
from kimport.layers.nests import listed
from kimport.writing.atomic import scratch_folder

_LARGE_BYTES = 100_000_000
# Of the layers that hold most of a large model's weights.
_INITIALIZER_KEYS = {
    **dict.fromkeys(("Conv1D", "Conv2D", "Conv3D", "Dense", "EinsumDense"), "kernel_initializer"),
    "Embedding": "embeddings_initializer",
}


def runtime_for(path: Path) -> str | None:
    """The installed Keras, if it can run this file. kimport brings JAX, so that is its usual back end."""
    version = metadata.version("keras") if find_spec("keras") else None
    written = parse_version(version)
    if written is None or written[1] < OLDEST_RELEASE:
        return None
    with zipfile.ZipFile(path) as archive:
        classes = {str(item.get("class_name")) for item in objects(json.loads(archive.read("config.json")))}
    needed = None if classes.isdisjoint(TENSORFLOW_ONLY) else "tensorflow"
    if needed and find_spec(needed) is None:
        return None
    if "keras" not in sys.modules:
        os.environ.setdefault("KERAS_BACKEND", needed or "jax")
    keras = import_module("keras")

    backend = keras.backend.backend()
    return f"Keras {version} on {backend}" if needed in (None, backend) else None


def run(path: Path, arrays: Sequence[Array], batch_size: int | None = None) -> list[Array]:
    """The outputs in the Keras of `runtime_for`, which carries any states from batch to batch itself."""
    import jax

    keras = import_module("keras")

    with warnings.catch_warnings(), jax.numpy_rank_promotion("allow"):  # which Keras relies on
        warnings.simplefilter("ignore")  # of the optimizer's state, and of masks that end
        try:
            model = open_in_keras(path)
        except (TypeError, ValueError) as error:
            reason = str(error).strip().splitlines()[-1]  # Keras quotes the whole config first
            raise UnsupportedError(
                f"Keras {keras.__version__} cannot open the export. A newer Keras may. It says: {reason:.200}"
            ) from error
        is_stateful = any(item.get("stateful") for item in objects(model.get_config()))
        step, batches = batch_size or len(arrays[0]), []
        for start in range(0, len(arrays[0]), step):
            rows = [x[start : start + step] for x in arrays]
            rows = [keras.ops.convert_to_tensor(x, "string") if x.dtype.kind in "OSU" else x for x in rows]
            given = keras.tree.pack_sequence_as(model.input, rows) if len(rows) > 1 else rows[0]
            # On JAX only a call keeps the state.
            outputs = model(given, training=False) if is_stateful else model.predict_on_batch(given)
            batches.append([keras.ops.convert_to_numpy(y) if is_stateful else y for y in listed(outputs)])
    results = [parts[0] if len(parts) == 1 else np.concatenate(parts) for parts in zip(*batches, strict=True)]
    return [np.char.decode(y.astype(bytes), "utf-8") if y.dtype.kind in "OS" else y for y in results]


def open_in_keras(path: Path) -> Any:
    """`load_model`, which for a large file is spared two steps that would take three times its memory.

    Keras reads an archive's weights whole, so it gets them unpacked. And it draws random weights before it
    replaces them. The export names no initializers, so blank ones hide nothing that is in the file.
    """
    import jax

    keras = import_module("keras")
    if path.stat().st_size < _LARGE_BYTES:
        return keras.saving.load_model(path)

    class Blank(keras.Initializer):  # type: ignore[name-defined, misc]
        def __call__(self, shape: tuple[int, ...], dtype: str) -> Any:
            zeros = aligned_zeros(shape, dtype)  # they take no memory unless they are copied
            return jax.device_put(zeros) if keras.backend.backend() == "jax" else zeros

    with scratch_folder(path.parent) as folder, zipfile.ZipFile(path) as archive:
        archive.extractall(folder)
        entry = json.loads(archive.read("config.json"))
        for item in list(objects(entry)):
            if key := _INITIALIZER_KEYS.get(str(item.get("class_name"))):
                item["config"].setdefault(key, {"class_name": "Blank", "config": {}})
        (folder / "config.json").write_text(json.dumps(entry))
        return keras.saving.load_model(folder, custom_objects={"Blank": Blank})
