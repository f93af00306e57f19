"""Flags that several commands share. Each group reaches a command as one argument."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import functools
import re
import runpy
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

from kimport.cli import terminal
from kimport.data.options import Decimal, Quotes, ReadOptions, Resize
from kimport.errors import InputError, nearest
from kimport.limits import Limits

if TYPE_CHECKING:
    from kimport.data.dataset import Dataset
    from kimport.model import Model

Function = Callable[..., Any]
Decorator = Callable[[Function], Function]

PATH = click.Path(path_type=Path, readable=False)  # whoever opens it says what is wrong with it
_KERAS_SOURCE = re.compile(r"(?ms)^(from|import) (tf_)?(keras|tensorflow)\b.*^class ")
POSITIVE = click.IntRange(min=1)


def _grouped(argument: str, build: Function, options: dict[str, dict[str, Any]]) -> Decorator:
    """`build` gets the flags that were given, by name, and makes the command's `argument` of them."""
    names = [flag.removeprefix("--").replace("-", "_") for flag in options]

    def decorate(command: Function) -> Function:
        @functools.wraps(command)
        def call(**values: Any) -> Any:
            own = {name: values.pop(name) for name in names}
            given = {name: value for name, value in own.items() if value is not None and value != ()}
            return command(**values, **{argument: build(**given)})

        decorated: Function = call
        for flag, settings in reversed(options.items()):
            decorated = click.option(flag, **settings)(decorated)
        return decorated

    return decorate


def _pairs(flag: str, given: Sequence[str]) -> dict[str, str]:
    if wrong := [text for text in given if "=" not in text]:
        raise InputError(f"{flag} takes NAME=VALUE, not {wrong[0]!r}")
    return dict(text.split("=", 1) for text in given)


def _steps(given: Sequence[str]) -> dict[str, list[str]]:
    """By the name before each, which may be left out."""
    from kimport.formats.companions import split_name

    steps: dict[str, list[str]] = {}
    for name, step in map(split_name, given):
        steps.setdefault(name, []).append(step)
    return steps


def _arguments(given: Sequence[str]) -> dict[str, Any]:
    """A value is a Python literal, or else text."""
    values: dict[str, Any] = _pairs("--argument", given)
    for name, text in values.items():
        with contextlib.suppress(SyntaxError, ValueError, TypeError):
            values[name] = ast.literal_eval(text)
    return values


def _limits(given: Sequence[str]) -> Limits:
    known = [field.name for field in dataclasses.fields(Limits)]
    limits = {}
    for name, value in _pairs("--limit", given).items():
        if name not in known:
            raise InputError(f"there is no limit {name!r}. {nearest(name, known)}")
        try:
            limits[name] = int(float(value))
        except (ValueError, OverflowError):
            raise InputError(f"the limit {name} must be a number, not {value!r}") from None
    return Limits(**limits)


def _shape(text: str) -> tuple[int | None, ...]:
    sizes = [size.strip() for size in text.strip("()[], ").split(",")]
    try:
        return tuple(None if size.lower() in ("none", "?", "batch", "-1") else int(size) for size in sizes)
    except ValueError:
        raise InputError(f"--input-shapes takes sizes such as None,224,224,3, not {text!r}") from None


def _custom_objects(path: Path) -> dict[str, Any]:
    """The public names of the user's own file. No file that a model names is ever run."""
    if _KERAS_SOURCE.search(path.read_text(errors="replace")):
        raise InputError(f"--custom runs your JAX code, and {path} has Keras's classes. Give it as --script")
    try:
        names = runpy.run_path(str(path))
    except (Exception, SystemExit) as error:
        raise InputError(f"--custom {path} failed: {type(error).__name__}: {error}") from error
    for name in names.get("__all__", ()):
        if name not in names:
            raise InputError(f"--custom {path} lists {name!r} in __all__, but does not define it")
    return {name: names[name] for name in names.get("__all__", names) if not name.startswith("_")}


def _load_keywords(**given: Any) -> dict[str, Any]:
    """The keywords of `kimport.load` that the flags stand for."""
    translations: dict[str, tuple[str, Function]] = {
        "argument": ("arguments", _arguments),
        "assume": ("assume", functools.partial(_pairs, "--assume")),
        "custom": ("custom_objects", _custom_objects),
        "input_shapes": ("input_shapes", lambda shapes: list(map(_shape, shapes))),
        "limit": ("limits", _limits),
        "preprocess": ("preprocess", _steps),
        "postprocess": ("postprocess", _steps),
    }
    for flag, (keyword, translate) in translations.items():
        if flag in given:
            given[keyword] = translate(given.pop(flag))
    if not given.pop("no_cache", True) and given.get("engine", "jax") == "jax":
        click.get_current_context().meta["kimport.cache"] = True
    return given


_FILE_FLAGS: dict[str, dict[str, Any]] = {
    "--weights": {"type": PATH, "help": "The weights, if they were saved apart from the architecture."},
    "--script": {"type": PATH, "help": "The author's .py, .ipynb or project folder. It is read, never run."},
    "--builder": {
        "metavar": "NAME",
        "help": "The script's function, class or variable that gives the model.",
    },
    "--argument": {"multiple": True, "metavar": "NAME=VALUE", "help": "A value for a name in the script."},
    "--by-name": {"is_flag": True, "default": None, "help": "Match layers and weights by their names."},
    "--outputs": {
        "multiple": True,
        "metavar": "LAYER",
        "help": "End the model at this layer, and ignore the rest. May be repeated.",
    },
    "--keras-backend": {"metavar": "NAME", "help": "theano or tensorflow, if the file does not record it."},
    "--custom": {
        "type": click.Path(exists=True, dir_okay=False, path_type=Path),
        "metavar": "FILE.py",
        "help": "Run this file of yours; its public names are custom objects.",
    },
    "--input-shapes": {
        "multiple": True,
        "metavar": "SHAPE",
        "help": "Replace an input's shape, as in None,64,64,3. Once for each input.",
    },
    "--preprocess": {
        "multiple": True,
        "metavar": "[INPUT=]WHAT",
        "help": "A pickled scaler or Tokenizer; for images 0-1, tf, caffe or torch; or none.",
    },
    "--postprocess": {
        "multiple": True,
        "metavar": "[OUTPUT=]FILE",
        "help": "The pickled scaler of the targets.",
    },
    "--padding": {"type": click.Choice(["pre", "post"]), "help": "Where texts were padded in training."},
    "--truncating": {"type": click.Choice(["pre", "post"]), "help": "Where long texts were cut."},
    "--assume": {"multiple": True, "metavar": "NAME=VALUE", "help": "Settle what the file leaves open."},
    "--limit": {"multiple": True, "metavar": "NAME=N", "help": "Raise a limit, for a file that you trust."},
}
_RUNNING_FLAGS: dict[str, dict[str, Any]] = {
    "--layout": {
        "type": click.Choice(["channels_first", "channels_last", "keras"]),
        "metavar": "LAYOUT",
        "help": "channels_first: take and give NCW, NCHW or NCDHW arrays.",
    },
    "--dtype": {
        "type": click.Choice(["float16", "bfloat16", "float32", "float64"]),
        "metavar": "DTYPE",
        "help": "Compute in float16, bfloat16, float32 or float64.",
    },
    "--seed": {
        "type": click.IntRange(0, 2**31 - 1),
        "metavar": "N",
        "help": "For a model that draws random numbers.",
    },
    "--engine": {"type": click.Choice(["jax", "onnxruntime"]), "help": "onnxruntime starts soonest."},
    "--no-cache": {"is_flag": True, "help": "Neither use nor keep compiled programs on disk."},
}
_READING_FLAGS: dict[str, dict[str, Any]] = {
    "--resize": {
        "type": click.Choice(get_args(Resize)),
        "metavar": "FILTER",
        "help": "As load_img: nearest (default), bilinear, bicubic, lanczos, box, hamming. "
        "As image_dataset_from_directory: dataset.",
    },
    "--no-upright": {"is_flag": True, "help": "Ignore how a photo says it was held, as Keras does."},
    "--columns": {
        "multiple": True,
        "metavar": "[INPUT=]LIST",
        "help": "A table's columns: a,b,c by name, or 2-5,7 by number.",
    },
    "--skip-rows": {"type": click.IntRange(min=0), "metavar": "N", "help": "Lines above a table's data."},
    "--decimal": {"type": click.Choice(get_args(Decimal)), "help": "A table's decimal mark."},
    "--quotes": {"type": click.Choice(get_args(Quotes)), "help": "text: quotes in a table mean nothing."},
    "--encoding": {"metavar": "NAME", "help": "Of text files, if not UTF-8."},
}
_ROW_FLAGS: dict[str, dict[str, Any]] = {
    "--keep": {
        "multiple": True,
        "metavar": "LIST",
        "help": "Columns, such as an id, to copy into the results. `file` is the name of each row's file.",
    },
    "--skip-corrupt": {
        "is_flag": True,
        "help": "List the images that cannot be read, and go on without them.",
    },
}


def column_list(given: Sequence[str]) -> tuple[str, ...]:
    return tuple(name.strip() for text in given for name in text.split(",") if name.strip())


def _read_options(
    columns: Sequence[str] = (), keep: Sequence[str] = (), no_upright: bool = False, **given: Any
) -> ReadOptions:
    return ReadOptions(columns=column_list(columns), keep=column_list(keep), upright=not no_upright, **given)


describing = _grouped("loading", _load_keywords, _FILE_FLAGS)
loading = _grouped("loading", _load_keywords, _FILE_FLAGS | _RUNNING_FLAGS)
reading = _grouped("reading", _read_options, _READING_FLAGS)
reading_rows = _grouped("reading", _read_options, _ROW_FLAGS | _READING_FLAGS)
model_argument = click.argument("path", metavar="MODEL", type=PATH)
batch_size = click.option("--batch-size", type=POSITIVE, metavar="N", help="Rows to run at a time.")


def reference(command: Function) -> Function:
    """--input and --expected, with the tolerances."""
    flags = [
        click.option(
            "--input", "inputs", type=PATH, multiple=True, help="What Keras was given. One for each input."
        ),
        click.option(
            "--expected", type=PATH, multiple=True, help="What Keras predicted. One for each output."
        ),
        click.option("--atol", type=float, metavar="A", help="Absolute tolerance.  [default: 1e-4]"),
        click.option("--rtol", type=float, metavar="R", help="Relative tolerance.  [default: 1e-4]"),
    ]
    return functools.reduce(lambda decorated, flag: flag(decorated), reversed(flags), command)


def use_compile_cache() -> None:
    """Turn the cache on, unless the flags say otherwise. This imports JAX, so call it only before a run."""
    if click.get_current_context().meta.pop("kimport.cache", False):
        from kimport.backends.jax import cache

        cache.enable()


def open_model(path: Path, keywords: dict[str, Any]) -> Model:
    from kimport.loading import load

    return load(path, **keywords)


def open_inputs(paths: Sequence[Path], model: Model, options: ReadOptions) -> list[Dataset]:
    """Open a model's input files, and say how they were read."""
    from kimport.data import dataset, models

    datasets = models.open_inputs(model, paths, options)
    terminal.note(*dataset.notes_of(datasets))
    return datasets
