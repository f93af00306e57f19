"""Hold a command's output to the rule on overwriting, with all that the command line names as its inputs."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from kimport.cli.command import remember_flag

if TYPE_CHECKING:
    from kimport.model import Model

# `load` knows which files of such a folder are the model's. Any other folder is one of images.
_MODEL_PARAMETERS = ("path", "paths", "weights")

force = click.option(
    "--force",
    is_flag=True,
    expose_value=False,
    callback=remember_flag,
    help="Replace a read-only output, or a model or source file that is not as kimport wrote it.",
)


def writing(output: Path, model: Model | None, kind: str | None = None) -> AbstractContextManager[Path]:
    """A draft of the output. Its format is `kind`, or else the one that its suffix names."""
    from kimport.writing import overwriting

    context = click.get_current_context()
    is_taken = os.path.exists(os.path.realpath(output))  # as it is written: `missing/../x.csv` is `x.csv`
    read = overwriting.identities(_named_files(context) if is_taken else ())
    if model is not None:
        read |= model.settings.loaded_from
    kind = kind or overwriting.kind_named(output) or output.suffix
    return overwriting.writing(output, kind, read, "kimport.force" in context.meta)


def _named_files(context: click.Context) -> Iterator[Path]:
    from kimport.data.image_files import find_images
    from kimport.formats.companions import split_key, split_name

    for name, value in context.params.items():
        for path in value if isinstance(value, tuple) else [value]:
            if name == "output" or not isinstance(path, Path):
                continue
            path = Path(split_name(str(path))[1])
            if not path.is_dir():
                yield split_key(str(path))[0]
            elif name not in _MODEL_PARAMETERS:
                yield from find_images([path])[0]
