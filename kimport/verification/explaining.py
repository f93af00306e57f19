"""Say why outputs differ: which layer, which assumption, or what about the data."""

import itertools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kimport.data.dataset import Array
from kimport.data.models import as_argument, with_settings
from kimport.dialects.options import ASSUMABLE
from kimport.errors import KimportError, KimportWarning
from kimport.execution.executor import KERAS_BATCH
from kimport.layers.base import walk
from kimport.loading import load
from kimport.model import Model
from kimport.verification import routes
from kimport.verification.comparison import Comparison, Tolerance, compare
from kimport.verification.layerwise import Recorded, compare_layers
from kimport.verification.report import Report

Choices = dict[str, str]  # by what they settle: "keras_backend", "layout" or a key of `assume=`

_MOST_TRIALS = 16
_NEARLY = 30  # an error within this many tolerances may be rounding
_DOUBTS = {
    "keras_backend": ("tensorflow", "theano"),
    **{name: values for name, values in ASSUMABLE.items() if values},
    "layout": ("channels_last", "channels_first"),
}
_OWN_KEYWORDS = ("keras_backend", "layout")


@dataclass(frozen=True)
class Trial:
    """A model with what it must compute."""

    model: Model
    inputs: Sequence[Array]
    expected: Sequence[Array]
    tolerance: Tolerance
    batch_size: int | None = None
    notes: tuple[str, ...] = ()  # how its files were read

    def judge(self, got: Sequence[Array]) -> tuple[Comparison, ...]:
        pairs = zip(self.model.output_names, got, self.expected, strict=True)
        return tuple(compare(name, y, wanted, self.tolerance) for name, y, wanted in pairs)

    def passes(self, **changes: Any) -> bool:
        """Whether `predict` matches, with these fields changed."""
        trial = replace(self, **changes)
        try:
            got = routes.predict(trial.model, trial.inputs, trial.batch_size)
        except KimportError:
            return False
        return all(each.ok for each in trial.judge(got))


def explained(report: Report, trial: Trial, got: Sequence[Array], recorded: Recorded | None) -> Report:
    """The report of a failure, with whatever can be found out about its cause."""
    with warnings.catch_warnings(action="ignore", category=KimportWarning):  # of models nobody asked for
        reasons = list(_plain_reasons(trial, got))
        layers: list[Comparison] = []
        if recorded is not None:
            try:
                layers = compare_layers(trial.model, trial.inputs, recorded, trial.tolerance)
                reasons += _layer_reasons(trial, layers, recorded)
            except KimportError as error:
                reasons.append(f"The recorded activations do not fit this model and input: {error}")
        are_layers_right = bool(layers) and all(layer.ok for layer in layers)
        tried, choices = _search(trial, {"layout": _DOUBTS["layout"]} if are_layers_right else _DOUBTS)
    if choices is not None:
        reasons.append(f"It matches with {_as_flags(choices)}; in Python, {_as_python(choices)}.")
    elif tried:
        reasons.append(f"It does not match with {' or '.join(map(_as_flags, tried))} either.")
    if choices is None and not layers:
        reasons += _next_steps(trial, got)
    fix = None if choices is None else _as_keywords(choices)
    return replace(report, explanation=tuple(reasons), layers=tuple(layers), fix=fix)


def _plain_reasons(trial: Trial, got: Sequence[Array]) -> Iterator[str]:
    model, rows = trial.model, len(trial.inputs[0])
    for what, arrays in (("input holds", trial.inputs), ("expected outputs hold", trial.expected)):
        if any(array.dtype.kind == "f" and np.isnan(array).any() for array in arrays):
            yield f"The {what} NaN, which never passes."
    if model.executor.is_random:
        yield "The model draws random numbers, and no seed gives those that Keras drew."
    if model.settings.dtype in ("float16", "bfloat16"):
        yield f"The model computes in {model.settings.dtype}, whose rounding needs a wider tolerance."
    if any(
        y.ndim and wanted.ndim and len(y) != len(wanted)
        for y, wanted in zip(got, trial.expected, strict=True)
    ):
        yield f"The input has {rows} rows, and the expected outputs have another number."
    for name, y, own in zip(model.output_names, got, trial.expected, strict=True):
        if compare(name, y, own, trial.tolerance).ok:
            continue
        for index, wanted in enumerate(trial.expected):
            if compare(name, y, wanted, trial.tolerance).ok:
                yield f"Output {name!r} matches the expected array {index}: the arrays are in another order."
    if trial.batch_size is None and rows > KERAS_BATCH and trial.passes(batch_size=KERAS_BATCH):
        yield f"Rows affect each other in this model, and it matches with --batch-size {KERAS_BATCH}."


def _layer_reasons(trial: Trial, layers: Sequence[Comparison], recorded: Recorded) -> Iterator[str]:
    if not layers:
        yield "No recorded activation has the name of one of this model's layers."
        return
    differing = list(dict.fromkeys(layer.name for layer in layers if not layer.ok))
    if differing:
        first = next(layer for layer in layers if not layer.ok)
        is_shaped = first.shape == first.expected_shape
        fault = (
            f"is off by {first.max_abs_error:.2g}"
            if is_shaped
            else f"gives {first.shape}, not {first.expected_shape}"
        )
        yield (
            f"The first layer that differs is {first.name!r} ({trial.model.get_layer(first.name).kind}): "
            f"on Keras's own input to it, it {fault}, which rounding does not explain."
        )
        if differing[1:]:
            more = " ..." * bool(differing[9:])
            yield f"Later layers that differ by themselves: {', '.join(differing[1:9])}{more}."
        return
    matched = f"All {len(layers)} recorded activations match when each layer is given Keras's own input"
    arrays = [array for calls in recorded.values() for array in calls]
    if all(any(compare("", array, y, Tolerance()).ok for array in arrays) for y in trial.expected):
        yield f"{matched}. So this is rounding that adds up, not a fault: widen --atol or --rtol."
    else:
        yield f"{matched}, but the expected outputs are not among them. Do both come from the same run?"


def _next_steps(trial: Trial, got: Sequence[Array]) -> Iterator[str]:
    wide = Tolerance(_NEARLY * max(trial.tolerance.atol, 1e-6), _NEARLY * trial.tolerance.rtol)
    if all(each.ok for each in replace(trial, tolerance=wide).judge(got)):
        yield _small_error_reason(trial, got)
    if any(layer.kind == "Sequential" for _, layer in walk(trial.model.network)):
        yield "If one layer object was added to a Sequential model twice, Keras saved its first use only."
    yield "To find the first layer that differs, record Keras's activations: kimport recorder --help"


def _small_error_reason(trial: Trial, got: Sequence[Array]) -> str:
    """A wrong gate or slope gives small errors too, so measure how much this model rounds."""
    exact = with_settings(trial.model, dtype="float64")
    try:
        rounding = _largest_gap(got, routes.predict(exact, trial.inputs, trial.batch_size))
    except KimportError:
        return "The error is small, but its cause is not known."
    if _largest_gap(got, trial.expected) <= _NEARLY * rounding:
        return f"The error is of the size of this model's rounding, which is {rounding:.1g}."
    return (
        f"The error is small, but far above this model's rounding of {rounding:.1g}. Unless Keras ran with "
        "fewer bits, as a GPU may, the two models differ."
    )


def _largest_gap(first: Sequence[Array], second: Sequence[Array]) -> float:
    pairs = zip(first, second, strict=True)
    return max(compare("", y, other, Tolerance()).max_abs_error for y, other in pairs)


def _search(trial: Trial, doubts: Mapping[str, Sequence[str]]) -> tuple[list[Choices], Choices | None]:
    """The single choices that change the model, and the fewest with which it matches."""
    effective: list[Choices] = []
    for name, values in doubts.items():
        for choices in ({name: value} for value in values):
            if (other := _variant(trial, choices)) and _differs(trial.model, other):
                if trial.passes(model=other):
                    return effective, choices
                effective.append(choices)
    groups = (
        group for size in range(2, len(effective) + 1) for group in itertools.combinations(effective, size)
    )
    for group in itertools.islice(groups, _MOST_TRIALS):
        choices = {name: value for single in group for name, value in single.items()}
        if (other := _variant(trial, choices)) and trial.passes(model=other):
            return effective, choices
    return effective, None


def _variant(trial: Trial, choices: Choices) -> Model | None:
    """The model under other choices, if it can be had and takes the inputs."""
    with suppress(KimportError):
        model = trial.model
        if keywords := _as_keywords({name: value for name, value in choices.items() if name != "layout"}):
            if model.origin is None:
                return None
            path, original = model.origin
            keywords["assume"] = {**(original.get("assume") or {}), **keywords.get("assume", {})}
            model = load(path, **original | keywords)
        if layout := choices.get("layout"):
            model = with_settings(model, layout=layout.replace("channels_last", "keras"))
        model.prepare(as_argument(trial.inputs))
        return model
    return None


def _differs(model: Model, other: Model) -> bool:
    if model.settings.layout != other.settings.layout:
        return any(len(shape) > 2 for shape in (*model.input_shapes, *model.output_shapes))
    theirs = other.params
    return repr(model.network) != repr(other.network) or any(
        not np.array_equal(array, theirs[path][name])
        for path, weights in model.params.items()
        for name, array in weights.items()
    )


def _as_keywords(choices: Choices) -> dict[str, Any]:
    own: dict[str, Any] = {name: value for name, value in choices.items() if name in _OWN_KEYWORDS}
    assume = {name: value for name, value in choices.items() if name not in own}
    return own | ({"assume": assume} if assume else {})


def _as_flags(choices: Choices) -> str:
    return " ".join(
        f"--{name.replace('_', '-')} {value}" if name in _OWN_KEYWORDS else f"--assume {name}={value}"
        for name, value in choices.items()
    )


def _as_python(choices: Choices) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in _as_keywords(choices).items())
