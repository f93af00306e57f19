"""kimport inspect"""

from pathlib import Path
from typing import Any

import click

from kimport.cli import options
from kimport.cli.command import Command, print_result
from kimport.errors import InvalidFileError

_EXAMPLES = """
  kimport inspect model.h5
  kimport inspect model.json --weights weights.h5
  kimport inspect model.keras --json
  kimport inspect weights.h5       also names the JSON, script or notebook that fits
  kimport inspect project/         its models, scripts, scalers and labels
"""


@click.command(cls=Command, examples=_EXAMPLES)
@options.model_argument
@options.describing
def inspect(path: Path, loading: dict[str, Any]) -> None:
    """Describe a model, also one that cannot be loaded; or find the models in a folder.

    Shows the format, the Keras that wrote it, its layers, what kimport assumes, and what blocks loading.
    """
    from kimport.formats.model_collection import is_one_model
    from kimport.inspection import pieces

    if loading.keys() - {"limits"} or is_one_model(path):
        info = pieces.inspect(path, **loading)
        print_result(info.to_dict(), info.summary())
    else:
        _inspect_project(path, loading)


def _inspect_project(folder: Path, loading: dict[str, Any]) -> None:
    """If there is just one model, it is described in full."""
    from kimport.cli.survey import survey

    found = survey(folder, loading)
    if found.is_complete and not (found.models or found.scripts):
        raise InvalidFileError(f"{folder} holds no Keras model, weights or script.")
    only = found.models[0].best.info if len(found.models) == 1 and found.models[0].best.info.format else None
    data = {**(only.to_dict() if only else {}), "folder": found.to_dict()}
    print_result(data, f"{only}\n\n{found}" if only else str(found))
