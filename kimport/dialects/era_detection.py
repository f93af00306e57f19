"""Which Keras wrote a file: from what it records, or from what it gives away."""

import re
from dataclasses import dataclass, replace
from typing import Any, Literal

from kimport.errors import InputError
from kimport.formats.configs.keras_config import objects
from kimport.formats.model_file import Checkpoint, ModelFile, ObjectTree

Lineage = Literal["keras0", "keras1", "keras2", "tf.keras", "keras3"]  # keras2 is the multi-back-end one
Release = tuple[int, ...]

BACKENDS = ("tensorflow", "theano", "cntk", "mxnet", "plaidml", "jax", "torch", "numpy", "openvino")
_NEWEST = (99,)
_KERAS1_KEYS = {"nb_filter", "border_mode", "input_dtype", "dim_ordering", "inner_activation", "init"}
# tf.keras kept the number of the Keras it had copied. "2.2.4-tf" spans TensorFlow 1.13 to 2.1.
_TENSORFLOW_RELEASES: dict[Release, Release] = {(2, 2, 4): (1, 15), (2, 3, 0): (2, 2)}


@dataclass(frozen=True)
class Era:
    lineage: Lineage
    release: Release  # Keras's own, or TensorFlow's for tf.keras
    release_is_known: bool
    backend: str
    backend_basis: Literal["recorded", "given", "inferred", "guessed"]

    def since(self, lineage: Lineage, *release: int) -> bool:
        return self.lineage == lineage and self.release >= release

    def before(self, lineage: Lineage, *release: int) -> bool:
        return self.lineage == lineage and self.release < release

    def predates(self, keras2: Release = (), tensorflow: Release = ()) -> bool:
        """Whether it lacks a change that came in these releases of Keras 2 and of tf.keras."""
        return self.is_early or self.before("keras2", *keras2) or self.before("tf.keras", *tensorflow)

    @property
    def is_standalone(self) -> bool:
        """Keras 0.3 to 2.3, before it became part of TensorFlow."""
        return self.lineage in ("keras0", "keras1", "keras2")

    @property
    def builds_graphs(self) -> bool:
        """Whether a layer's code ran once, when the model was built, rather than again to predict."""
        return self.is_standalone or self.before("tf.keras", 2)

    @property
    def is_early(self) -> bool:
        return self.lineage in ("keras0", "keras1")


def detect_era(file: ModelFile, keras_backend: str | None, keras_version: str | None) -> Era:
    recorded = keras_version or file.writer.version
    if (parsed := parse_version(recorded)) is None:
        parsed = _lineage_by_content(file.config or {})
        of_weights = parse_version(file.weights_writer.version)
        if of_weights and of_weights[0] == parsed[0]:
            parsed, recorded = of_weights, file.weights_writer.version
    lineage, release = parsed
    is_known = parse_version(recorded) is not None
    if (lineage, release) == ("tf.keras", (1, 15)):
        release, is_known = _narrow_tensorflow(file.config or {})
    if keras_backend is not None:
        if keras_backend not in BACKENDS:
            raise InputError(f"keras_backend must be one of {', '.join(BACKENDS)}, not {keras_backend!r}")
        return Era(lineage, release, is_known, keras_backend, "given")
    if backend := recorded_backend(file) or ("tensorflow" if lineage == "tf.keras" else None):
        return Era(lineage, release, is_known, backend, "recorded")
    if lineage != "keras3" and (backend := _backend_by_names(file)):
        return Era(lineage, release, is_known, backend, "inferred")
    # Theano was the default back end until Keras 1.1, and `th` is its ordering.
    has_th = any(item.get("dim_ordering") == "th" for item in objects(file.config or {}))
    is_theano = has_th or (lineage, release) < ("keras1", (1, 1))
    return Era(lineage, release, is_known, "theano" if is_theano else "tensorflow", "guessed")


def era_of_weights(file: ModelFile, era: Era) -> Era:
    """The Keras that saved the weights. It is the architecture's, unless they show another."""
    stored, version = file.weights, file.weights_writer.version
    if not file.weights_are_separate or (version and version == file.writer.version):
        return era
    if parsed := parse_version(version):
        # "2.2.4-tf" spans the releases among which the config has chosen.
        is_same = parsed == ("tf.keras", (1, 15)) and era.before("tf.keras", 2, 2)
        return era if is_same else replace(era, lineage=parsed[0], release=parsed[1])
    if isinstance(stored, Checkpoint) and era.lineage == "keras3":
        return replace(era, lineage="tf.keras", release=_NEWEST)
    if isinstance(stored, ObjectTree) and (era.is_standalone or era.before("tf.keras", 2, 12)):
        return replace(era, lineage="keras3", release=_NEWEST)
    endings = ("_W", "_U", "_W_i", "_W_z")
    if not era.is_early and any(name.removesuffix(":0").endswith(endings) for name in listed_names(file)):
        return replace(era, lineage="keras1", release=(1, 2, 2))
    return era


def recorded_backend(file: ModelFile) -> str | None:
    """The back end of the weights counts first: it decides how their kernels are meant."""
    return file.weights_writer.backend or file.writer.backend


def parse_version(version: str | None) -> tuple[Lineage, Release] | None:
    if version is not None and version.startswith("tfjs"):
        return "keras2", (2, 1, 6)  # TensorFlow.js was ported from it, and kept its maths
    if not (match := re.match(r"(\d{1,4})\.(\d{1,4})(?:\.(\d{1,4}))?", version or "")):
        return None
    release = tuple(int(part or 0) for part in match.groups())
    if "-tf" in match.string:
        return "tf.keras", _TENSORFLOW_RELEASES.get(release, (1, 12))
    if release[0] == 2:
        return ("tf.keras" if release >= (2, 4) else "keras2"), release
    lineages: dict[int, Lineage] = {0: "keras0", 1: "keras1"}
    return lineages.get(release[0], "keras3"), release


def _lineage_by_content(config: dict[str, Any]) -> tuple[Lineage, Release]:
    if "class_name" not in config:
        return "keras0", (0, 3)
    keys = {key for item in objects(config) for key in item}
    if keys & {"batch_shape", "keras_history"}:
        return "keras3", _NEWEST
    if keys & _KERAS1_KEYS:
        return "keras1", (1, 2) if "gamma_regularizer" in keys else (1, 0, 0)
    if keys & {"ragged", "time_major", "groups", "module"} or config["class_name"] == "Functional":
        return "tf.keras", _NEWEST
    return "keras2", (2, 2, 4)


def _narrow_tensorflow(config: dict[str, Any]) -> tuple[Release, bool]:
    items = list(objects(config))
    if any(item.get("class_name") == "BatchNormalizationV1" for item in items):
        return (1, 13), True
    # TensorFlow 1's initializers record a dtype, and inputs record `ragged` from 1.15 on.
    initializers = [item["config"] for item in items if item.get("class_name") in ("GlorotUniform", "Zeros")]
    if initializers and all(isinstance(given, dict) and "dtype" not in given for given in initializers):
        return (2, 0), True
    return (1, 15), any("ragged" in item for item in items)


def _backend_by_names(file: ModelFile) -> str | None:
    """Keras 1 records no back end, but TensorFlow ends each variable's name in `:0`."""
    names = listed_names(file)
    if any(name.endswith(":0") for name in names):
        return "tensorflow"
    return "theano" if any(not name.startswith("param_") for name in names) else None


def listed_names(file: ModelFile) -> list[str]:
    """Those of the arrays in a legacy HDF5 file. Their spelling gives away who wrote them."""
    return [array.name for _, arrays in file.layer_lists for array in arrays]
