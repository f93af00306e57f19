"""Flags that several commands share. Each group reaches a command as one argument."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import functools
import operator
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
_SIDE = click.Choice(["pre", "post"])


class _Flag:
    """`usage` is as in a manual: `--switch`, `--flag VALUE`, or `--flag VALUE...` if it may be repeated.

    What `parse` makes of its value is passed on as `keyword`, by default under the flag's own name.
    """

    def __init__(
        self, usage: str, text: str, kind: Any = None, keyword: str = "", parse: Function | None = None
    ) -> None:
        flag, _, value = usage.removesuffix("...").partition(" ")
        self.keyword, self.parse = keyword or flag.removeprefix("--").replace("-", "_"), parse
        taking = {"metavar": value, "type": kind, "multiple": usage.endswith("...")}
        settings: dict[str, Any] = taking if value else {"is_flag": True, "default": None}
        self.declare: Decorator = click.option(flag, self.keyword, help=text, **settings)


def _grouped(argument: str, build: Function, flags: Sequence[_Flag]) -> Decorator:
    """`build` gets the flags that were given, by keyword, and makes the command's `argument` of them."""

    def decorate(command: Function) -> Function:
        @functools.wraps(command)
        def call(**values: Any) -> Any:
            given = {}
            for flag in flags:  # here and not in click's callbacks, so that `Command` reports their errors
                if (value := values.pop(flag.keyword)) not in (None, ()):
                    given[flag.keyword] = flag.parse(value) if flag.parse else value
            return command(**values, **{argument: build(**given)})

        decorated: Function = call
        for flag in reversed(flags):
            decorated = flag.declare(decorated)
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


def column_list(given: Sequence[str]) -> tuple[str, ...]:
    return tuple(name.strip() for text in given for name in text.split(",") if name.strip())


def _load_keywords(no_cache: bool = False, **given: Any) -> dict[str, Any]:
    """The keywords of `kimport.load`. The cache is the process's, so it waits for `use_compile_cache`."""
    click.get_current_context().meta["kimport.cache"] = not no_cache and given.get("engine", "jax") == "jax"
    return given


_FILE_FLAGS = [
    _Flag("--weights PATH", "The weights, if they were saved apart from the architecture.", PATH),
    _Flag("--script PATH", "The author's .py, .ipynb or project folder. It is read, never run.", PATH),
    _Flag("--builder NAME", "The script's function, class or variable that gives the model."),
    _Flag(
        "--argument NAME=VALUE...", "A value for a name in the script.", keyword="arguments", parse=_arguments
    ),
    _Flag("--by-name", "Match layers and weights by their names."),
    _Flag("--outputs LAYER...", "End the model at this layer, and ignore the rest. May be repeated."),
    _Flag("--keras-backend NAME", "theano or tensorflow, if the file does not record it."),
    _Flag(
        "--custom FILE.py",
        "Run this file of yours; its public names are custom objects.",
        click.Path(exists=True, dir_okay=False, path_type=Path),
        keyword="custom_objects",
        parse=_custom_objects,
    ),
    _Flag(
        "--input-shapes SHAPE...",
        "Replace an input's shape, as in None,64,64,3. Once for each input.",
        parse=lambda shapes: list(map(_shape, shapes)),
    ),
    _Flag(
        "--preprocess [INPUT=]WHAT...",
        "A pickled scaler or Tokenizer; for images 0-1, tf, caffe or torch; or none.",
        parse=_steps,
    ),
    _Flag("--postprocess [OUTPUT=]FILE...", "The pickled scaler of the targets.", parse=_steps),
    _Flag("--padding [pre|post]", "Where texts were padded in training.", _SIDE),
    _Flag("--truncating [pre|post]", "Where long texts were cut.", _SIDE),
    _Flag(
        "--assume NAME=VALUE...",
        "Settle what the file leaves open.",
        parse=functools.partial(_pairs, "--assume"),
    ),
    _Flag("--limit NAME=N...", "Raise a limit, for a file that you trust.", keyword="limits", parse=_limits),
]
_RUNNING_FLAGS = [
    _Flag(
        "--layout LAYOUT",
        "channels_first: take and give NCW, NCHW or NCDHW arrays.",
        click.Choice(["channels_first", "channels_last", "keras"]),
    ),
    _Flag(
        "--dtype DTYPE",
        "Compute in float16, bfloat16, float32 or float64.",
        click.Choice(["float16", "bfloat16", "float32", "float64"]),
    ),
    _Flag("--seed N", "For a model that draws random numbers.", click.IntRange(0, 2**31 - 1)),
    _Flag("--engine [jax|onnxruntime]", "onnxruntime starts soonest.", click.Choice(["jax", "onnxruntime"])),
    _Flag("--no-cache", "Neither use nor keep compiled programs on disk."),
]
_READING_FLAGS = [
    _Flag(
        "--resize FILTER",
        "As load_img: nearest (default), bilinear, bicubic, lanczos, box, hamming. "
        "As image_dataset_from_directory: dataset.",
        click.Choice(get_args(Resize)),
    ),
    _Flag(
        "--no-upright",
        "Ignore how a photo says it was held, as Keras does.",
        keyword="upright",
        parse=operator.not_,
    ),
    _Flag(
        "--columns [INPUT=]LIST...",
        "A table's columns: a,b,c by name, or 2-5,7 by number.",
        parse=column_list,
    ),
    _Flag("--skip-rows N", "Lines above a table's data.", click.IntRange(min=0)),
    _Flag("--decimal [point|comma]", "A table's decimal mark.", click.Choice(get_args(Decimal))),
    _Flag("--quotes [csv|text]", "text: quotes in a table mean nothing.", click.Choice(get_args(Quotes))),
    _Flag("--encoding NAME", "Of text files, if not UTF-8."),
]
_ROW_FLAGS = [
    _Flag(
        "--keep LIST...",
        "Columns, such as an id, to copy into the results. `file` is the name of each row's file.",
        parse=column_list,
    ),
    _Flag("--skip-corrupt", "List the images that cannot be read, and go on without them."),
]
_REFERENCE_FLAGS = [
    _Flag("--input PATH...", "What Keras was given. One for each input.", PATH, keyword="inputs"),
    _Flag("--expected PATH...", "What Keras predicted. One for each output.", PATH),
    _Flag("--atol A", "Absolute tolerance.  [default: 1e-4]", float),
    _Flag("--rtol R", "Relative tolerance.  [default: 1e-4]", float),
]

describing = _grouped("loading", dict, _FILE_FLAGS)
loading = _grouped("loading", _load_keywords, _FILE_FLAGS + _RUNNING_FLAGS)
reading = _grouped("reading", ReadOptions, _READING_FLAGS)
reading_rows = _grouped("reading", ReadOptions, _ROW_FLAGS + _READING_FLAGS)
reference = _grouped("reference", dict, _REFERENCE_FLAGS)  # keywords of `verify` and of `Evidence`
model_argument = click.argument("path", metavar="MODEL", type=PATH)
batch_size = click.option("--batch-size", type=POSITIVE, metavar="N", help="Rows to run at a time.")
activations = click.option("--activations", type=PATH, help="Each layer's output, as the recorder writes it.")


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
