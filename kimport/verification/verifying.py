"""`kimport.verify`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from kimport.data.dataset import Array, notes_of
from kimport.data.inputs import open_given
from kimport.data.models import open_inputs, output_slots
from kimport.data.options import DEFAULT_READING, ReadOptions
from kimport.errors import InputError, KimportError
from kimport.loading import load
from kimport.model import Model
from kimport.provenance import File
from kimport.verification import routes
from kimport.verification.cases import Case, Evidence, is_case
from kimport.verification.comparison import Tolerance, weakness
from kimport.verification.explaining import Trial, explained
from kimport.verification.layerwise import read_recorded
from kimport.verification.report import Report

_LISTED_DOUBTS = 2


def verify(
    model: Model | File,
    inputs: object = None,
    expected: object = None,
    *,
    atol: float | None = None,
    rtol: float | None = None,
    activations: str | os.PathLike[str] | Mapping[str, Array] | None = None,
    via: str = "predict",
    batch_size: int | None = None,
    explain: bool = True,
    reading: ReadOptions = DEFAULT_READING,
    **load_options: Any,
) -> Report:
    """Compare what a model predicts with what Keras did.

        verify(model, inputs, expected)    # a Model or its file; arrays or their files
        verify(case_folder)
        verify("model.safetensors")        # with the reference that is stored in it

    atol, rtol: as in `numpy.allclose`; by default the case's, else 1e-4.
    activations: what the recorder wrote of each layer. A case's own are found by themselves.
    via: "predict", or "stored" or any target of `Model.export`, to write the model so and run that.
    explain: after a mismatch, look for its cause, which runs the model several times more.
    reading: how to read images and tables.
    Other keywords go to `load`.

    >>> kimport.verify(model, x, expected).ok
    True
    """
    if (inputs is None) != (expected is None):
        raise InputError("give both the inputs and the expected outputs (--input and --expected), or neither")
    evidence = Evidence(inputs, expected, atol, rtol, activations, reading)
    if inputs is None and isinstance(model, str | os.PathLike) and os.path.isdir(model):
        case = _case_at(Path(model))
        load_options = case.load_options | load_options
        if case.settings.expect == "refusal":
            return _refusal(case, load_options)
        model, evidence = case.model, case.completed(evidence)
    trial = read_trial(_loaded(model, load_options), evidence, batch_size)
    got = routes.run(trial.model, trial.inputs, via, batch_size)
    report = replace(judged(trial, got), notes=trial.notes)
    if report.ok or not explain:
        return report
    if via != "predict" and trial.passes():
        return replace(
            report, explanation=(f"kimport's own predict matches, so the fault is in the {via} route.",)
        )
    recorded = None if evidence.activations is None else read_recorded(evidence.activations)
    return explained(report, trial, got, recorded)


def judged(trial: Trial, got: Sequence[Array]) -> Report:
    report = Report(trial.judge(got), trial.tolerance)
    weaknesses = map(partial(weakness, tolerance=trial.tolerance), trial.model.output_names, trial.expected)
    doubts = [f"this match proves little: {text}" for text in weaknesses if text] if report.ok else []
    if len(doubts) > _LISTED_DOUBTS + 1:
        doubts[_LISTED_DOUBTS:] = [f"nor does that of {len(doubts) - _LISTED_DOUBTS} more outputs prove much"]
    return replace(report, warnings=tuple(doubts))


def read_trial(model: Model, evidence: Evidence, batch_size: int | None = None) -> Trial:
    """Without inputs, the trial is of the reference that the model holds."""
    tolerance = Tolerance.of(evidence.atol, evidence.rtol)
    if evidence.inputs is None:
        if model.reference is None:
            raise InputError(
                "the model holds no reference to verify against. Give --input and --expected, or a case "
                "folder; `kimport convert --input --expected` stores them in a .safetensors file."
            )
        return Trial(model, *model.reference, tolerance, batch_size)
    given = open_inputs(model, evidence.inputs, evidence.reading)
    # Another shape must not pass, so only the outputs for a single example may leave out an axis.
    slots = [slot._replace(exact=given[0].rows > 1) for slot in output_slots(model)]
    wanted = open_given(evidence.expected, slots, evidence.reading.for_outputs())
    inputs, expected = [dataset.read() for dataset in given], [dataset.read() for dataset in wanted]
    return Trial(model, inputs, expected, tolerance, batch_size, notes_of([*given, *wanted]))


def _case_at(folder: Path) -> Case:
    if not is_case(folder):
        raise InputError(
            f"{folder} is no case folder, which holds a model, input.npy and predictions.npy. "
            "To verify a model by itself, give --input and --expected."
        )
    return Case(folder)


def _loaded(model: Model | File, options: dict[str, Any]) -> Model:
    if not isinstance(model, Model):
        return load(model, **options)
    if options:
        raise InputError(f"{', '.join(options)} would go to load(), but the model is loaded already")
    return model


def _refusal(case: Case, options: dict[str, Any]) -> Report:
    model = case.model
    try:
        load(model, **options)
    except KimportError as error:
        missing = [name for name in case.settings.names if name not in str(error)]
        if not missing:
            return Report((), Tolerance(), refusal=str(error))
        reason = (f"The refusal does not name {', '.join(missing)}:", *str(error).splitlines())
        return Report((), Tolerance(), explanation=reason)
    return Report((), Tolerance(), explanation=("The model loaded.",))
