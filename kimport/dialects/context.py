"""What is known while one file is read, and the generic way from a config to a layer record."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, get_args

import numpy as np

from kimport.dialects.era_detection import Era, era_of_weights
from kimport.dialects.era_differences import era_fields
from kimport.dialects.models.nodes import parse_links
from kimport.dialects.options import ReadOptions
from kimport.errors import UnsupportedError
from kimport.formats.configs.keras_config import entry_name, objects
from kimport.formats.model_file import ModelFile
from kimport.layers.activations import ActivationField
from kimport.layers.base import Layer, Path, Penalty
from kimport.layers.lowering import Assumption
from kimport.layers.records import build, field_types

# Keys that Keras saves for every class, a user's too.
COMMON_KEYS = {"name", "trainable", "dtype", "autocast", "batch_input_shape", "input_dtype", "cache_enabled"}
# Keys that any layer may have, and that cannot change a prediction.
_INERT_KEYS = frozenset(
    COMMON_KEYS
    | {"dynamic", "seed", "weights", "init", "batch_shape", "input_shape", "input_dim", "input_length"}
    | {
        "batch_size",
        "l1",
        "l2",
        "lora_rank",
        "lora_alpha",
        "quantization_config",
        "force_generator",
        "rng_type",
    }
)
# Keras makes a regularizer that is only named with its default factors.
_NAMED_PENALTIES = {
    "l1": Penalty(0.01, 0.0),
    "l2": Penalty(0.0, 0.01),
    "l1_l2": Penalty(0.01, 0.01),
    "l1l2": Penalty(0.0, 0.0),
}
_INERT_SUFFIXES = ("_initializer", "_init", "_regularizer", "_constraint", "_learning_rate_multiplier")
_PENALIZED = {"W": "kernel", "U": "recurrent", "b": "bias"}


@dataclass(frozen=True)
class SavedLayer:
    """One layer as the file describes it."""

    class_name: str
    config: dict[str, Any]
    path: Path  # ends in the layer's name
    entry: dict[str, Any] = field(default_factory=dict)  # all of it: module, build_config ...

    @property
    def name(self) -> str:
        return self.path[-1] if self.path else str(self.config.get("name") or "model")

    @cached_property
    def places(self) -> dict[str | None, int]:
        """For the name of each of a model's layers, how many of its class come before it."""
        places: dict[str | None, int] = {}
        counts: Counter[str] = Counter()
        entries = self.config.get("layers")
        for entry in entries if isinstance(entries, list) else ():
            if isinstance(entry, dict):
                kind = str(entry.get("class_name"))
                places.setdefault(entry_name(entry), counts[kind])
                counts[kind] += 1
        return places


@dataclass
class Context:
    file: ModelFile
    era: Era
    options: ReadOptions
    # (context, entry, path) -> its layer, or an Unsupported. For wrappers and models.
    read_entry: Callable[[Context, Any, Path], Layer]
    # (context, what the file gives, path) -> the name of an activation, or its layer.
    read_activation: Callable[[Context, Any, Path], ActivationField]
    sources: dict[Path, SavedLayer] = field(default_factory=dict)
    assumptions: list[Assumption] = field(default_factory=list)

    def read(self, entry: Any, path: Path) -> Layer:
        return self.read_entry(self, entry, path)

    def assume(self, text: str, *, changes_numbers: bool = False) -> None:
        self.assumptions.append(Assumption(text, changes_numbers))

    def on_theano(self) -> bool:
        """Ask only where the answer changes the numbers: it is then listed if the file did not record it."""
        era, fix = self.era, 'keras_backend="theano" or "tensorflow" (--keras-backend) decides it'
        if era.backend_basis == "inferred":
            self.assume(f"the back end was {era.backend}, going by the names of the weights; {fix}")
        elif era.backend_basis == "guessed" and era.is_standalone:
            self.assume(
                f"the file does not say which back end wrote it, and {era.backend} is assumed. Theano flips "
                f"kernels and pads differently; {fix}",
                changes_numbers=True,
            )
        return era.backend == "theano"

    def on_jax(self, doubt: str | None = None) -> bool:
        """Keras 3's own formats record no back end. `doubt` says what depends on it, if anything does."""
        is_open = self.era.lineage == "keras3" and self.era.backend_basis == "guessed"
        if is_open and doubt:
            self.assume(
                f"{doubt}, as on JAX; the file does not say which back end wrote it. "
                'keras_backend="tensorflow", "torch" or "jax" (--keras-backend) decides it',
                changes_numbers=True,
            )
        return is_open or self.era.backend in ("jax", "numpy")

    @cached_property
    def weights_era(self) -> Era:
        return era_of_weights(self.file, self.era)

    def as_trained(self, setting: str, meaning: Callable[[Era], str]) -> str:
        """A setting of `assume=` that the era decides. The weights were fitted to their own era's."""
        if given := self.options.assume.get(setting):
            return given
        trained, described = meaning(self.weights_era), meaning(self.era)
        if trained != described:
            self.assume(
                f"the architecture and the weights come from different releases of Keras. {setting} is "
                f"{trained}, as in that of the weights; --assume {setting}={described} chooses the other",
                changes_numbers=True,
            )
        return trained

    @cached_property
    def has_masks(self) -> bool:
        items = objects(self.file.config)
        return any(item.get("class_name") == "Masking" or item.get("mask_zero") for item in items)

    @cached_property
    def has_fixed_batch(self) -> bool:
        shapes = (item.get("batch_input_shape") for item in objects(self.file.config))
        return bool(next(filter(None, shapes), [None])[0])

    def record(
        self, kind: type[Layer], source: SavedLayer, config: Mapping[str, Any] | None = None, /, **fields: Any
    ) -> Layer:
        """A `kind` from `config`, by default the source's. `fields` outrank it; unknown keys are refused."""
        values = dict(kind.keras_classes.get(source.class_name, {}))
        unknown = []
        for key, value in (source.config if config is None else config).items():
            name = kind.keras_keys.get(key, key)
            if name in field_types(kind) and name not in Layer.__struct_fields__:
                values[name] = plain_setting(value, field_types(kind)[name])
            elif name is not None and key not in _INERT_KEYS and not key.endswith(_INERT_SUFFIXES):
                unknown.append(key)
        if unknown:
            raise UnsupportedError(
                f"kimport does not know its setting {', '.join(map(repr, unknown))}, so it may be a custom "
                f"class. Give your own with custom_objects={{{source.class_name!r}: ...}}"
            )
        for name in ("activation", "recurrent_activation"):
            if name in values and name not in fields:
                values[name] = self.activation(values[name], (*source.path, name))
        values |= fields
        return build(kind, {**common_fields(source), **values, **era_fields(self, kind, values), **fields})

    def activation(self, given: Any, path: Path) -> ActivationField:
        return self.read_activation(self, given, path)


Reader = Callable[[Context, SavedLayer], Layer]


def is_keras_own(entry: Mapping[str, Any]) -> bool:
    """Newer files name each object's module, which tells Keras's `Attention` from a user's."""
    if "module" not in entry:
        return True
    if not entry["module"]:  # Keras leaves it out for its own private classes, and for a script's
        return entry.get("registered_name") in (None, "Functional")
    return str(entry["module"]).partition(".")[0] in ("keras", "tf_keras", "keras_core", "tensorflow")


def common_fields(source: SavedLayer) -> dict[str, Any]:
    """The fields that every layer has."""
    config = source.config
    regularizers = {
        key.removesuffix("_regularizer"): value
        for key, value in config.items()
        if key.endswith("_regularizer") and value
    }
    if source.class_name == "ActivityRegularization":
        regularizers["activity"] = {"name": "L1L2", "l1": config.get("l1"), "l2": config.get("l2")}
    return {
        "name": source.name,
        "keras_class": source.class_name,
        "trainable": config.get("trainable") is not False,
        "penalties": {
            _PENALIZED.get(target, target): _penalty(given) for target, given in regularizers.items()
        },
        "constraints": {
            _PENALIZED.get(target, target): given
            for key, given in config.items()
            if given and (target := key.removesuffix("_constraint")) != key
        },
    }


def _penalty(given: Any) -> Penalty:
    if not isinstance(given, dict):
        return _NAMED_PENALTIES.get(str(given).lower()) or Penalty(unknown=str(given))
    kind, config = str(given.get("class_name", given.get("name"))), given.get("config", given)
    factors = [config.get(key) or 0.0 for key in ("l1", "l2")] if isinstance(config, dict) else []
    is_standard = kind in ("L1", "L2", "L1L2", "L1L2Regularizer", "WeightRegularizer", "ActivityRegularizer")
    if is_standard and factors and all(isinstance(factor, int | float) for factor in factors):
        return Penalty(float(factors[0]), float(factors[1]))
    return Penalty(unknown=kind)


def plain_setting(value: Any, wanted: Any = None) -> Any:
    """A value as Python read it, for a field of type `wanted`. Even the text "False" turns a switch on."""
    if wanted is bool:
        return bool(value)
    if isinstance(value, dict):
        if value.get("type") == "ndarray":  # as early releases wrote arrays
            return value.get("value")
        if value.get("class_name") in ("__numpy__", "__tensor__"):
            return np.asarray(parse_links(value, ())).tolist()
    return int(value) if isinstance(value, bool) and {int, float} & {wanted, *get_args(wanted)} else value
