"""Open an export in Keras, to check it. A large one must not need three times the memory of its weights."""

import json
import zipfile
from importlib import import_module
from pathlib import Path
from typing import Any

from kimport.formats.alignment import aligned_zeros
from kimport.formats.configs.keras_config import objects
from kimport.writing.atomic import scratch_folder

_LARGE_BYTES = 100_000_000
# Of the layers that hold most of a large model's weights.
_INITIALIZER_KEYS = {
    **dict.fromkeys(("Conv1D", "Conv2D", "Conv3D", "Dense", "EinsumDense"), "kernel_initializer"),
    "Embedding": "embeddings_initializer",
}


def open_in_keras(path: Path) -> Any:
    """`load_model`, which for a large file is spared two steps.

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
