"""Say why none of a script's models takes the weights."""

from collections import Counter

from kimport.errors import InputError, KimportError, nearest
from kimport.interpreter.unknowns import Unknown
from kimport.scripts.keras_objects import is_from_script
from kimport.scripts.readings import Request
from kimport.scripts.session import Session
from kimport.scripts.stored_weights import stored_shapes
from kimport.scripts.trials import Trial


def why_none_fits(request: Request, sessions: list[Session], trials: list[Trial]) -> KimportError:
    script, builder = request.project.given.name, request.builder
    if not request.needs_model and trials and trials[0].error:
        return max(trials, key=lambda trial: len(trial.declared)).error or trials[0].error
    if lacking := next((trial for trial in trials if trial.lacks_sizes), None):
        return InputError(f"{lacking.title} fits the weights, but {lacking.doubt}.")
    defined = [entry for session in sessions for entry in session.every_global()]
    if not trials and builder:
        names = {name for name, value in defined if is_from_script(value)}
        names |= {title for session in sessions for model in session.models for title in model.titles}
        return InputError(
            f"{script} has no function, class or variable {builder!r} that gives a model. "
            f"{nearest(builder, names - {builder})}"
        )
    if not trials:
        unread = {value.reason for _, value in defined if isinstance(value, Unknown) and value.lacks_module}
        hint = f" If it is built in another file, give the project's folder; {min(unread)}." if unread else ""
        return InputError(f"{script} makes no Keras model that kimport can follow.{hint}")
    stored = Counter(stored_shapes(request.file.weights))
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
        return InputError(f"{closest.title} cannot be read: {problem}{_about_stand_ins(closest)}")
    downloaded = closest.session.stock.downloaded_among(closest.layers)
    if downloaded and len(closest.declared) > stored.total() and closest.draft and request.project.digests:
        return InputError(
            f"{closest.title} takes the weights of {downloaded[0]!r} from a download "
            "(weights='imagenet'), and the file lacks them. kimport downloads nothing: save the whole "
            f"model's weights, or name a model without that network with --builder (builder=). {problem}"
        )
    return InputError(
        f"the weights do not fit {count} {script}. The nearest is {closest.title}: {problem}"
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
