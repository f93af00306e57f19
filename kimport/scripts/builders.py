"""The functions, classes and methods of a script that may make a model, and a reading that calls one."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from kimport.errors import KimportError
from kimport.interpreter.frames import Closure
from kimport.interpreter.objects import Class, closure_of, parameters, required_parameters
from kimport.interpreter.unknowns import Raised
from kimport.scripts.call_sites import VARIES
from kimport.scripts.custom_entries import EntryReader
from kimport.scripts.project import STOCK
from kimport.scripts.readings import Request, Sizes, Start
from kimport.scripts.session import Session

MODEL_WORDS = {"Sequential", "Model", "Functional", "applications"}

_READINGS = 4  # all readings together may take as many steps as so many of the longest
_READING_STEPS = 1_000  # what it costs to start one


def read(request: Request, start: Start, sizes: Sizes) -> Session:
    project = request.project
    project.limits.check(
        "script_steps", project.steps // _READINGS, f"steps in all readings, over {_READINGS}"
    )
    session = Session(request, sizes, start)
    try:
        session.run(start.main, "__main__")
        if start.module:
            session.drafts, session.models = {}, []
            with suppress(Raised):
                _call(session, start.module)
        session.finish()
    finally:
        project.steps += session.steps + _READING_STEPS
    return session


def _call(session: Session, module: Path) -> None:
    name, _, method = session.start.title.partition(".")
    found, subclass = session.run(module, module.stem).own(name), session.request.file.subclass
    if session.start.takes_config and isinstance(found, Class) and subclass:
        try:
            EntryReader(session).from_config(found, subclass.config)
        except KimportError:
            session.models.clear()
        return
    if method and isinstance(found, Class):
        made = [instance for instance, _ in session.instances if instance.kind is found]
        is_static = not isinstance(found.member(method), Closure)
        owner = found if is_static else made[-1] if made else _call_blindly(session, found)
        found = session.attribute(owner, method)
    _call_blindly(session, found)


def _call_blindly(session: Session, callee: object) -> object:
    """With an unknown for each parameter that has no default, or that the script's text gives a value."""
    if (function := closure_of(callee)) is None:
        return session.call(callee)
    session.place = function.program.origin.place
    given: dict[str, object] = {
        name: session.unknown("it is a parameter that the script gives no value", is_harmless=False)
        for name in required_parameters(callee)
    }
    if id(function.program) not in session.called:
        name = callee.name if isinstance(callee, Class) else function.program.name
        passed = session.request.call_sites.passed(name, parameters(callee), function.default_values())
        for key, value in passed.items():
            reason = "the script gives it a value in a call that kimport does not follow"
            given[key] = session.unknown(reason) if value is VARIES else value
    return session.call(callee, (), given)


def definitions_in(sessions: list[Session]) -> dict[Start, object]:
    """Each function, class and method of the project, once."""
    found: dict[tuple[Path, str], tuple[Start, object]] = {}
    for session in sorted(sessions, key=lambda session: len(session.modules)):
        main = session.start.main
        for path, module in session.modules.items():
            for name, value in module.values().items() if path.parent != STOCK else ():
                methods = dict(value.functions()) if isinstance(value, Class) else {}
                if not any(isinstance(f, Closure) and f.world is module for f in [value, *methods.values()]):
                    continue
                public = {f"{name}.{key}": f for key, f in methods.items() if not key.startswith("__")}
                for title, each in {name: value, **public}.items():
                    if path == main or (path, title) not in found:
                        found[path, title] = Start(main, path, title), each
    return dict(found.values())


def mentioned_names(value: object) -> frozenset[str]:
    function = closure_of(value)
    return function.program.origin.mentions if function else frozenset()


def model_makers(definitions: dict[Start, object], sessions: list[Session]) -> dict[Start, object]:
    """The definitions that may make a model, going by the names in them."""
    names = set(MODEL_WORDS)
    for session in sessions:
        for name, value in session.every_global():
            is_stock = isinstance(value, Closure) and value.program.origin.place.file.endswith(".in")
            if is_stock or (isinstance(value, Class) and session.keras.classes.model in value.order):
                names.add(name)
    layers = {start.title for start, value in definitions.items() if isinstance(value, Class) and value.make}
    others = {
        start: value
        for start, value in definitions.items()
        if start.title.partition(".")[0] not in layers or (start.title in names)
    }
    mentioning = defaultdict(list)
    for start, value in others.items():
        is_model = isinstance(value, Class) and start.title in names
        for name in mentioned_names(value) | ({start.title} if is_model else set()):
            mentioning[name].append(start)
    found, pending = set(), list(names)
    while pending:
        starts = mentioning.pop(pending.pop(), [])
        found.update(starts)
        pending += (start.short_name for start in starts)
    return {start: value for start, value in others.items() if start in found}
