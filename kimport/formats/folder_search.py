"""What counts in a folder or an archive, and how its one model is found among other things."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

from kimport.errors import InputError, KimportError
from kimport.formats import keras_archive
from kimport.formats.accounting import NotAModelError
from kimport.formats.containers.folders import Folder
from kimport.formats.model_file import Contents, ModelFile

Candidate = tuple[str, Callable[[], ModelFile]]

# A file named so is meant as a model, so it matters if it is none.
MODEL_SUFFIXES = (".h5", ".hdf5", ".keras")
# The folders in a project that hold none of its own models or scripts.
NOT_THE_PROJECT = re.compile(r"\..*|__pycache__|__MACOSX|node_modules|site-packages|v?env")


def is_model(folder: Folder) -> bool:
    """Whether the folder itself is one, as a SavedModel or an unpacked archive is."""
    is_saved_model = not folder.files.isdisjoint({"saved_model.pb", "keras_metadata.pb"})
    return is_saved_model or keras_archive.is_keras_folder(folder)


def folders_to_search(folder: Folder) -> list[str]:
    return sorted(name for name in folder.folders if not name.startswith((".", "__MACOSX")))


def files_to_try(folder: Folder) -> list[str]:
    shown = (name for name in folder.files if not name.startswith("."))
    return sorted(name for name in shown if not keras_archive.is_shard(name, folder))


def with_weights(architecture: ModelFile, weights: ModelFile) -> ModelFile:
    def digest() -> str:
        return hashlib.sha256((architecture.digest() + weights.digest()).encode()).hexdigest()

    return replace(
        architecture,
        format=f"{architecture.format} + {weights.format}",
        weights=weights.weights,
        weights_writer=weights.weights_writer,
        weights_are_separate=True,
        weights_config=weights.config,
        digest=digest,
        training_config=architecture.training_config or weights.training_config,
    )


def choose(levels: Iterator[list[Candidate]], where: str, weights_only: bool) -> ModelFile:
    """A whole model; else an architecture with its weights; else either. The least deep counts."""
    found: dict[Contents, dict[str, ModelFile]] = defaultdict(dict)
    whole, architectures, weights = found["model"], found["architecture"], found["weights"]
    pickled: dict[str, ModelFile] = {}  # beside a Keras file, such a one is a second copy
    failures: list[KimportError] = []
    for level in levels:
        for name, read in level:
            try:
                file = read()
            except KimportError as error:
                failures.append(error)
                continue
            is_copy = file.contents == "model" and file.format.startswith("pickle")
            (pickled if is_copy else found[file.contents])[name] = file
            _only(whole, "model", where)  # a second one ends the search
        if whole or (weights and (architectures or weights_only)):
            break
    if weights_only and (arrays := _only(weights, "set of weights", where)):
        return arrays
    if model := _only(whole, "model", where):
        return model
    architecture = _only(architectures, "architecture", where)
    arrays = _only(weights, "set of weights", where)
    if architecture and arrays:
        return with_weights(architecture, arrays)
    if model := _only(pickled, "model", where):
        return model
    # With a part missing, a file that could not be read is probably that part.
    serious = [error for error in failures if not isinstance(error, NotAModelError)]
    if serious:
        raise serious[0]
    # Beside a Keras file, a stored one would be the result of converting that.
    if rest := architecture or arrays or _only(found["stored"], "model", where):
        return rest
    if len(failures) == 1:
        raise failures[0]
    raise NotAModelError(f"{where} holds no Keras model. Give the model's own file or folder.")


def _only(files: dict[str, ModelFile], what: str, where: str) -> ModelFile | None:
    if len(files) > 1:
        first, second, *_ = files
        raise InputError(
            f"{where} holds more than one {what}, such as {first} and {second}. "
            "Give the one that you mean; unpack it first if it is in an archive."
        )
    return next(iter(files.values()), None)
