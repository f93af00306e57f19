"""The functions, classes and methods of a script that may make a model."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kimport.interpreter.frames import Closure
from kimport.interpreter.objects import Class, Method
from kimport.scripts.keras_objects import is_from_script
from kimport.scripts.project import STOCK
from kimport.scripts.script_machine import Session

MODEL_WORDS = {"Sequential", "Model", "Functional", "applications"}


@dataclass(frozen=True)
class Start:
    """Where a reading starts: at a file, and perhaps goes on to one of the functions that it knows."""

    main: Path
    module: Path | None = None
    title: str = ""
    takes_config: bool = False  # whether that is a class, which is given the file's config


def definitions_in(readings: dict[Start, Session]) -> dict[Start, Any]:
    """Each function, class and method of the project, once."""
    found: dict[tuple[Path, str], tuple[Start, object]] = {}
    for start, session in sorted(readings.items(), key=lambda item: len(item[1].modules)):
        for path, module in session.modules.items():
            for name, value in module.values().items():
                own: list[Any] = [f for _, f in value.functions()] if isinstance(value, Class) else [value]
                if (
                    not is_from_script(value)
                    or path.parent == STOCK
                    or not any(f.world is module for f in own)
                ):
                    continue
                methods = value.functions() if isinstance(value, Class) else ()
                for title, each in [
                    (name, value),
                    *((f"{name}.{key}", f) for key, f in methods if not key.startswith("__")),
                ]:
                    is_own_file = path == start.main
                    if is_own_file or (path, title) not in found:
                        found[path, title] = Start(start.main, path, title), each
    return dict(found.values())


def initializer_of(value: object) -> Method:
    return Method(value.member("__init__") if isinstance(value, Class) else None, None, "__init__")


def short_name(start: Start) -> str:
    return start.title.rpartition(".")[2]


def mentioned_names(value: Any) -> set[str]:
    function = initializer_of(value).function if isinstance(value, Class) else value
    return (
        set(function.program.origin.mentions)
        if isinstance(function, Closure) and function.program.origin
        else set()
    )


def model_makers(definitions: dict[Start, Any], sessions: list[Session]) -> dict[Start, Any]:
    """The definitions that may make a model, going by the names in them."""
    models = {session.keras.classes.model for session in sessions}
    names = set(MODEL_WORDS)
    for module in (module for session in sessions for module in session.modules.values()):
        for name, value in module.values().items():
            is_stock = (
                isinstance(value, Closure)
                and value.program.origin
                and value.program.origin.file.endswith(".in")
            )
            if is_stock or (isinstance(value, Class) and models & set(value.order)):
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
        pending += map(short_name, starts)
    return {start: value for start, value in others.items() if start in found}
