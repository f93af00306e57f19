"""kimport inspect"""

from pathlib import Path
from typing import Any

import click

from kimport.cli import options, terminal
from kimport.cli.command import Command, wants_json

_EXAMPLES = """\b
Examples:
  kimport inspect model.h5
  kimport inspect model.json --weights weights.h5
  kimport inspect model.keras --json
"""


@click.command(cls=Command, epilog=_EXAMPLES)
@options.model_argument
@options.describing
def inspect(path: Path, loading: dict[str, Any]) -> None:
    """Describe a model, also one that cannot be loaded.

    Shows the format, the Keras that wrote it, its layers, what kimport assumes, and what blocks loading.
    """
    from kimport.inspection.info import inspect as inspect_file

    info = inspect_file(path, **loading)
    if wants_json():
        terminal.print_json(info.to_dict())
    else:
        click.echo(info.summary())
