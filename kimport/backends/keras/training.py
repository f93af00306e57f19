"""What only training reads, in Keras 3's words: regularizers, constraints, loss and optimizer.

Every name comes from a table here, so nothing that the original file says is passed on for Keras to resolve.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from kimport.backends.keras.wiring import Config
from kimport.dialects.compile_names import measure_name, name_and_config, plain_name
from kimport.layers.base import Layer, snake_case, walk

_CONSTRAINTS = {
    "MaxNorm": "max_value axis",
    "MinMaxNorm": "min_value max_value rate axis",
    "NonNeg": "",
    "UnitNorm": "axis",
}
_MOMENTS = "beta_1 beta_2 epsilon"
_OPTIMIZERS = {
    "Adadelta": "rho epsilon",
    "Adafactor": "beta_2_decay epsilon_1 epsilon_2 clip_threshold relative_step",
    "Adagrad": "initial_accumulator_value epsilon",
    "Adam": f"{_MOMENTS} amsgrad",
    "AdamW": f"{_MOMENTS} amsgrad",
    "Adamax": _MOMENTS,
    "Ftrl": "learning_rate_power initial_accumulator_value l1_regularization_strength "
    "l2_regularization_strength l2_shrinkage_regularization_strength beta",
    "Lamb": _MOMENTS,
    "Lion": "beta_1 beta_2",
    "Nadam": _MOMENTS,
    "RMSprop": "rho momentum epsilon centered",
    "SGD": "momentum nesterov",
}
_OF_ALL_OPTIMIZERS = (
    "learning_rate weight_decay clipnorm global_clipnorm clipvalue use_ema ema_momentum "
    "ema_overwrite_frequency gradient_accumulation_steps"
)
_SCHEDULES = {
    "CosineDecay": "decay_steps alpha warmup_target warmup_steps",
    "CosineDecayRestarts": "first_decay_steps t_mul m_mul alpha",
    "ExponentialDecay": "decay_steps decay_rate staircase",
    "InverseTimeDecay": "decay_steps decay_rate staircase",
    "PiecewiseConstantDecay": "boundaries values",
    "PolynomialDecay": "decay_steps end_learning_rate power cycle",
}
_CROSSENTROPY = "from_logits label_smoothing axis"
_LOSSES = {
    **dict.fromkeys(["MeanSquaredError", "MeanAbsoluteError", "MeanAbsolutePercentageError", "Poisson"], ""),
    **dict.fromkeys(["MeanSquaredLogarithmicError", "Hinge", "SquaredHinge", "CategoricalHinge"], ""),
    **dict.fromkeys(["KLDivergence", "LogCosh", "Dice", "Tversky"], "alpha beta"),
    "BinaryCrossentropy": _CROSSENTROPY,
    "BinaryFocalCrossentropy": f"{_CROSSENTROPY} alpha gamma apply_class_balancing",
    "CategoricalCrossentropy": _CROSSENTROPY,
    "CategoricalFocalCrossentropy": f"{_CROSSENTROPY} alpha gamma",
    "CosineSimilarity": "axis",
    "Huber": "delta",
    "SparseCategoricalCrossentropy": "from_logits ignore_class",
}
_ACCURACY = ("acc", "accuracy")  # Keras picks the kind by the output
_METRICS = {
    **dict.fromkeys(["CategoricalAccuracy", "SparseCategoricalAccuracy", "RootMeanSquaredError"], ""),
    **dict.fromkeys(["MeanSquaredError", "MeanAbsoluteError", "MeanAbsolutePercentageError"], ""),
    **dict.fromkeys(["TopKCategoricalAccuracy", "SparseTopKCategoricalAccuracy"], "k"),
    **dict.fromkeys(["Precision", "Recall"], "thresholds top_k class_id"),
    "AUC": "num_thresholds curve summation_method multi_label from_logits",
    "BinaryAccuracy": "threshold",
}


class _NotStock(Exception):
    """Holds the name of what Keras 3 lacks."""


def training_settings(layer: Layer, targets: Sequence[str]) -> Config:
    """The regularizers and constraints of these weights, and that of the layer's activity."""
    settings = {}
    for target in (*targets, "activity"):
        saved = (target, "kernel") if target == "embeddings" else (target,)  # Keras 1 had one name for both
        penalty = next((layer.penalties[key] for key in saved if key in layer.penalties), None)
        if penalty is not None and (penalty.l1 or penalty.l2):
            factors = {"l1": penalty.l1, "l2": penalty.l2}
            used = {key: factor for key, factor in factors.items() if factor}
            settings[f"{target}_regularizer"] = _entry("regularizers", "".join(used).upper(), used)
        constraint = next((layer.constraints[key] for key in saved if key in layer.constraints), None)
        if constraint is not None and (entry := _constraint(constraint)):
            settings[f"{target}_constraint"] = entry
    return settings


def weight_settings(layer: Layer, name: str) -> Config:
    """Those of one weight, for a layer that holds it as its kernel."""
    target = name.rpartition("/")[2].removesuffix("_kernel")
    settings = training_settings(layer, [target])
    return {key.replace(target, "kernel"): value for key, value in settings.items() if key.startswith(target)}


def lost_settings(layer: Layer) -> Iterator[str]:
    for _, inner in walk(layer):
        for target, penalty in inner.penalties.items():
            if penalty.unknown:
                yield f"its {target} regularizer {penalty.unknown} is left out"
        for target, constraint in inner.constraints.items():
            if _constraint(constraint) is None:
                yield f"its {target} constraint {name_and_config(constraint)[0]} is left out"


def compile_config(saved: Mapping[str, Any] | None, output_names: Sequence[str]) -> tuple[Config | None, str]:
    """Keras 3's `compile` arguments for what a file recorded, and a remark on what is left out."""
    if not saved or not saved.get("loss"):
        return None, ""
    try:
        config = {
            "optimizer": _optimizer(saved.get("optimizer_config") or saved.get("optimizer")),
            "loss": _for_outputs(saved["loss"], output_names, _loss),
            "loss_weights": _for_outputs(saved.get("loss_weights"), output_names, _weight),
        }
    except _NotStock as error:
        return None, f"it is not compiled, since Keras 3 has no {error}"
    remark = "its optimizer starts afresh, without the original's state"
    try:
        for key in ("metrics", "weighted_metrics"):
            config[key] = _metrics(saved.get(key), output_names)
    except _NotStock as error:
        remark += f"; its metrics are left out, since Keras 3 has no {error}"
    return config, remark


def _entry(module: str, class_name: str, config: Config) -> Config:
    return {"module": f"keras.{module}", "class_name": class_name, "config": config, "registered_name": None}


def is_plain_data(value: object, *others: type) -> bool:
    items = value if isinstance(value, list | tuple) else [value]
    return all(isinstance(item, (int, float, *others)) for item in items)


def _known(module: str, table: Mapping[str, str], saved: Any, shared: str = "") -> Config:
    name, config = name_and_config(saved)
    letters = plain_name(str(name)) if module == "optimizers" else measure_name(str(name))
    class_name = next((key for key in table if key.lower() == letters), "")
    if class_name not in table:
        raise _NotStock(f"{str(name)[:80]!r} among its {module}")
    keys = [key for key in f"{table[class_name]} {shared}".split() if is_plain_data(config.get(key), str)]
    return _entry(module, class_name, {key: config[key] for key in keys})


def _constraint(saved: Any) -> Config | None:
    try:
        entry = _known("constraints", _CONSTRAINTS, saved)
    except _NotStock:
        return None
    if is_plain_data(limit := name_and_config(saved)[1].get("m")):  # Keras 1's name
        entry["config"]["max_value"] = limit
    return entry


def _optimizer(saved: Any) -> Config:
    config = name_and_config(saved)[1]
    entry = _known("optimizers", _OPTIMIZERS, saved or "rmsprop", _OF_ALL_OPTIMIZERS)
    rate, decay = config.get("learning_rate", config.get("lr")), config.get("decay")
    if isinstance(rate, Mapping):
        rate = _known("optimizers.schedules", _SCHEDULES, rate, "initial_learning_rate")
    elif decay and is_plain_data([rate, decay]):  # the same formula
        slowing = {"initial_learning_rate": rate, "decay_steps": 1, "decay_rate": decay}
        rate = _entry("optimizers.schedules", "InverseTimeDecay", slowing)
    settings = {key: value for key, value in entry["config"].items() if value or "clip" not in key}
    if isinstance(rate, dict | float | int):
        settings["learning_rate"] = rate
    for key in ("learning_rate", "momentum"):  # Keras 3 refuses an integer
        if isinstance(settings.get(key), int):
            settings[key] = float(settings[key])
    return entry | {"config": settings}


def _loss(saved: Any) -> Any:
    entry = _known("losses", _LOSSES, saved)
    reduction = name_and_config(saved)[1].get("reduction")
    if reduction in ("sum", "none", "mean_with_sample_weight"):
        entry["config"]["reduction"] = reduction
    return entry if entry["config"] else snake_case(entry["class_name"])


def _weight(saved: Any) -> float:
    if not isinstance(saved, int | float):
        raise _NotStock("loss weight of several numbers")
    return float(saved)


def _metric(saved: Any) -> Any:
    """Under the name that it had in the logs, which callbacks go by."""
    name, config = name_and_config(saved)
    if name == "MeanMetricWrapper":  # around a function that `compile` was given by name
        shown, function = str(config.get("name")), config.get("fn")
        is_same = measure_name(shown) == measure_name(str(name_and_config(function)[0]))
        return _metric(shown if is_same or shown in _ACCURACY else function)
    if saved in _ACCURACY:
        return saved
    entry = _known("metrics", _METRICS, saved, "name")
    if isinstance(saved, str) and saved.isidentifier():
        entry["config"]["name"] = saved
    return entry


def _metrics(saved: Any, output_names: Sequence[str]) -> Any:
    def listed(own: Any) -> list[Any]:
        return [_metric(item) for item in (own if isinstance(own, list) else [own]) if item is not None]

    if not saved:
        return None
    is_for_each = isinstance(saved, list) and all(isinstance(item, list) for item in saved)
    if not is_for_each and not (isinstance(saved, Mapping) and "class_name" not in saved):
        saved = [saved] * len(output_names)
    found = _for_outputs(saved, output_names, listed)
    return [own or [] for own in found] if len(output_names) > 1 else found


def _for_outputs(saved: Any, names: Sequence[str], convert: Any) -> Any:
    """One value for one output, and a list in their order for several."""
    if saved is None:
        return None
    if isinstance(saved, Mapping) and "class_name" not in saved:
        saved = [saved.get(name) for name in names]
    elif not isinstance(saved, list):
        saved = [saved] * len(names)
    if len(saved) != len(names) or not any(item is not None for item in saved):
        raise _NotStock("way to match the saved settings to these outputs")
    found = [item if item is None else convert(item) for item in saved]
    return found[0] if len(found) == 1 else found
