"""Find the one model in a folder or an archive that also holds other things."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import replace

from kimport.errors import InputError, KimportError
from kimport.formats.model_file import ModelFile
from kimport.formats.reading import NotAModelError

Candidate = tuple[str, Callable[[], ModelFile]]


def with_weights(architecture: ModelFile, weights: ModelFile) -> ModelFile:
    def digest() -> str:
        return hashlib.sha256((architecture.digest() + weights.digest()).encode()).hexdigest()

    return replace(
        architecture,
        format=f"{architecture.format} + {weights.format}",
        weights=weights.weights,
        weights_writer=weights.weights_writer,
        digest=digest,
        training_config=architecture.training_config or weights.training_config,
    )


def choose(candidates: Iterator[Candidate], where: str) -> ModelFile:
    """A whole model if there is one; else an architecture with the weights beside it; else either."""
    whole: dict[str, ModelFile] = {}
    architectures: dict[str, ModelFile] = {}
    weights: dict[str, ModelFile] = {}
    failure: KimportError | None = None
    for name, read in candidates:
        try:
            file = read()
        except NotAModelError:
            continue
        except KimportError as error:
            failure = failure or error
            continue
        (weights if file.config is None else architectures if file.weights is None else whole)[name] = file
        _check_single(whole, "model", where)
    if whole:
        return whole.popitem()[1]
    _check_single(architectures, "architecture", where)
    _check_single(weights, "set of weights", where)
    if architectures and weights:
        return with_weights(architectures.popitem()[1], weights.popitem()[1])
    if failure:
        raise failure
    if architectures or weights:
        return (architectures or weights).popitem()[1]
    raise NotAModelError(f"{where} holds no Keras model. Give the model's own file or folder.")


def _check_single(files: dict[str, ModelFile], what: str, where: str) -> None:
    if len(files) > 1:
        first, second, *_ = files
        raise InputError(
            f"{where} holds more than one {what}, such as {first} and {second}. "
            "Give the one that you mean; unpack it first if it is in an archive."
        )
