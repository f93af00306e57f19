"""Write a model in another format, and keep the result only if it computes the same."""

import gc
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from kimport.backends.exported import Rewritten
from kimport.collector import return_freed_memory
from kimport.data.dataset import Array
from kimport.data.models import as_argument, open_inputs, seeded_inputs
from kimport.errors import InputError, KimportWarning
from kimport.model import Model
from kimport.surgery.preprocessing import raw_inputs
from kimport.verification import routes
from kimport.verification.cases import Evidence
from kimport.verification.comparison import DEFAULT_TOLERANCE, Tolerance
from kimport.verification.explaining import Trial
from kimport.verification.report import Report
from kimport.verification.verifying import judged, read_trial
from kimport.writing.targets import EXPORTS, STORED, Target

_SEEDED_ROWS = 3
_NARROW_TOLERANCES = {"float16": 1e-2, "bfloat16": 5e-2}


@dataclass(frozen=True)
class Outcome:
    basis: str  # what it was checked against, or why it was not checked
    report: Report | None = None
    rewritten: Rewritten | None = None
    takes: Sequence[str] = ()  # in words, for the inputs that take raw values

    @property
    def ok(self) -> bool:
        return self.report is None or self.report.ok


class _Rejected(Exception):
    """Leaves the destination without keeping the draft."""


def convert(
    open_model: Callable[[], Model],
    destination: Callable[[Model], AbstractContextManager[Path]],
    target: Target,
    evidence: Evidence,
    check: bool = True,
    streaming: bool = False,
) -> Outcome:
    """`destination` yields the draft to write. If the outcome is not ok, the draft is not kept.

    Without Keras's outputs, given or stored, the draft is held to kimport's own result.
    The model is opened here so that its weights can be freed before the draft's are loaded.
    """
    model = open_model()
    if evidence.expected is not None and evidence.inputs is None:
        raise InputError("--expected needs the --input that Keras was given")
    if streaming and target is STORED:
        targets = " or ".join(name for name, other in EXPORTS.items() if not other.holds_layers)
        raise InputError(f"--streaming is for --to {targets}. A stored model can step as it is.")
    is_stored = model.reference is not None and evidence.inputs is None
    keras = read_trial(model, evidence) if is_stored or evidence.expected is not None else None
    with suppress(_Rejected), destination(model) as draft:
        rewritten = None
        if target is STORED:
            model.save(draft, reference=(as_argument(keras.inputs), keras.expected) if keras else None)
        else:
            rewritten = model.export(draft, target.name, streaming=streaming)
        # An export's graph is a cycle, and holds the weights that it rearranged. What survives a collection
        # moves up a generation, so the model's own needs the next one.
        gc.collect(0)
        trial = _trial(model, target, evidence, keras) if check else "as asked"
        if isinstance(trial, str):
            outcome = Outcome(trial)
        else:
            model = _without_weights(model)
            trial = replace(trial, model=model)
            keras = keras and trial
            gc.collect(1)
            return_freed_memory()
            outcome = _checked(trial, draft, target, "Keras's outputs" if keras else _own_basis(evidence))
        if not outcome.ok:
            raise _Rejected
    if keras and outcome.report is not None and not outcome.ok:
        outcome = replace(outcome, report=replace(outcome.report, explanation=(_cause(keras, open_model),)))
    return replace(outcome, rewritten=rewritten, takes=raw_inputs(model.network))


def _trial(model: Model, target: Target, evidence: Evidence, keras: Trial | None) -> Trial | str:
    """What the draft must compute, or why it cannot be checked."""
    if not (target.has_runtime or target.holds_layers):
        return f"{target.runtime} is not installed (pip install {target.runtime})"
    if model.executor.is_random and (target is not STORED or model.settings.seed is None):
        return "the model draws random numbers, which differ from one runtime to the next"
    return keras or _own_trial(model, evidence)


def _without_weights(model: Model) -> Model:
    """A twin that knows the inputs and outputs. Its weights take no memory, and are not for running."""
    blanks = {
        path: {name: np.broadcast_to(np.zeros((), x.dtype), x.shape) for name, x in weights.items()}
        for path, weights in model.held_params.items()
    }
    return Model(model.network, blanks, model.settings, model.source, lowered=model.lowered)


def _checked(trial: Trial, draft: Path, target: Target, basis: str) -> Outcome:
    report = judged(trial, routes.run_written(trial.model, draft, target, trial.inputs, trial.batch_size))
    if target.holds_layers and target is not STORED:
        runtime = target.runtime_for(draft)
        basis += (
            f", run in {runtime}" if runtime else ", read back by kimport (no installed Keras can run it)"
        )
    return Outcome(basis, report)


def _own_basis(evidence: Evidence) -> str:
    return f"kimport's own result on {'a seeded' if evidence.inputs is None else 'the'} input"


def _cause(keras: Trial, open_model: Callable[[], Model]) -> str:
    with warnings.catch_warnings(action="ignore", category=KimportWarning):  # the first opening gave them
        model = open_model()
    if keras.passes(model=model):
        return "kimport's own predict matches, so the fault is in the conversion."
    return "The model differs before it is converted; `kimport verify` looks for the cause."


def _own_trial(model: Model, evidence: Evidence) -> Trial | str:
    """What kimport computes, or why that cannot serve."""
    share = _NARROW_TOLERANCES.get(model.settings.dtype, DEFAULT_TOLERANCE)
    tolerance = replace(Tolerance.of(evidence.atol, evidence.rtol, share), scaled=evidence.atol is None)

    def trial_on(inputs: Sequence[Array]) -> Trial | str:
        expected = routes.predict(model, inputs, len(inputs[0]))
        if not all(np.isfinite(y).all() for y in expected if "float" in y.dtype.name):
            return "the model gives NaN or infinity on this input, so give an --input like its real ones"
        return Trial(model, inputs, expected, tolerance, len(inputs[0]))

    if evidence.inputs is not None:
        return trial_on([dataset.read() for dataset in open_inputs(model, evidence.inputs, evidence.reading)])
    with suppress(InputError):
        if isinstance(trial := trial_on(seeded_inputs(model, _SEEDED_ROWS, varied=True)), Trial):
            return trial
    try:
        return trial_on(seeded_inputs(model, _SEEDED_ROWS))
    except InputError as error:
        return f"a made-up input does not fit, so give --input ({error})"
