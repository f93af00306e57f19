"""Say why none of a script's models takes the weights."""

from collections import Counter

from kimport.errors import InputError, KimportError, nearest
from kimport.interpreter.unknowns import Unknown
from kimport.scripts.keras_objects import is_from_script
from kimport.scripts.readings import Request
from kimport.scripts.script_machine import Session
from kimport.scripts.stored_weights import stored_shapes
from kimport.scripts.trials import Target, Trial


def why_none_fits(
    request: Request, target: Target, sessions: list[Session], trials: list[Trial]
) -> KimportError:
    script, builder = request.project.given.name, request.builder
    if not target.needs_model and trials and trials[0].error:
        return max(trials, key=lambda trial: len(trial.declared)).error or trials[0].error
    if lacking := next((trial for trial in trials if trial.lacks_sizes), None):
        return InputError(f"{title_of(lacking)} fits the weights, but {lacking.doubt}.")
    if not trials and builder:
        names = {
            name
            for s in sessions
            for module in s.modules.values()
            for name, value in module.values().items()
            if is_from_script(value)
        }
        names |= {title for session in sessions for model in session.models for title in model.titles}
        return InputError(
            f"{script} has no function, class or variable {builder!r} that gives a model. "
            f"{nearest(builder, names - {builder})}"
        )
    if not trials:
        unread = {
            each.reason
            for s in sessions
            for m in s.modules.values()
            for each in m.values().values()
            if isinstance(each, Unknown) and each.lacks_module
        }
        hint = f" If it is built in another file, give the project's folder; {min(unread)}." if unread else ""
        return InputError(f"{script} makes no Keras model that kimport can follow.{hint}")
    stored = Counter(stored_shapes(target.file.weights))
    closest = max(
        trials,
        key=lambda t: (
            t.pairs is not None,
            bool(t.doubt) or not t.declared,
            (Counter(t.declared) & stored).total(),
        ),
    )
    count = "the model of" if len(trials) == 1 else f"any of the {len(trials)} models of"
    problem = closest.doubt if closest.lowered is None and closest.doubt else closest.error
    if closest.lowered is None:
        return InputError(f"{title_of(closest)} cannot be read: {problem}{_about_stand_ins(closest)}")
    downloaded = closest.session.stock.downloaded_among(closest.layers)
    if downloaded and len(closest.declared) > stored.total() and closest.draft and request.project.digests:
        return InputError(
            f"{title_of(closest)} takes the weights of {downloaded[0]!r} from a download "
            "(weights='imagenet'), and the file lacks them. kimport downloads nothing: save the whole "
            f"model's weights, or name a model without that network with --builder (builder=). {problem}"
        )
    return InputError(
        f"the weights do not fit {count} {script}. The nearest is {title_of(closest)}: {problem}"
        + _about_stand_ins(closest)
    )


def _about_stand_ins(trial: Trial) -> str:
    """An error may show sizes that are in neither the script nor the file."""
    of_inputs = {each.unknown.key for layer in trial.inputs for each in layer.demands}
    others = [each for key, each in trial.demands.items() if key not in of_inputs]
    lines = [f"Another size stood in for {each.what}: {each.unknown.explanation()}" for each in others[:1]]
    if of_inputs:
        lines.append("The sizes of its input are unknown, and others stood in. --input-shapes gives them.")
    return "".join(f"\n{line}" for line in lines)


def title_of(trial: Trial) -> str:
    if trial.draft is None:
        return "the file's model"
    model = trial.draft.model
    made_by = [
        function.program.origin.title.removesuffix(".__init__")
        for function, _ in model.makers[-1:]
        if function.program.origin
    ]
    names = [*made_by, *sorted(model.variables)[:2]] or [model.kind.name]
    return f"{' or '.join(map(repr, dict.fromkeys(names)))} ({model.place})"
