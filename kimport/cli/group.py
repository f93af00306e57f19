"""The `kimport` command, which holds all the others."""

import click

from kimport.cli.bench import bench
from kimport.cli.command import remember_flag
from kimport.cli.completion import completion
from kimport.cli.convert import convert
from kimport.cli.evaluate import evaluate
from kimport.cli.inspect import inspect
from kimport.cli.recorder import recorder
from kimport.cli.run import run
from kimport.cli.verify import verify
from kimport.cli.view import view
from kimport.version import __version__

_EXAMPLES = """\b
Examples:
  kimport inspect model.h5
  kimport run model.h5 input.npy -o output.npy
  kimport verify model.h5 --input input.npy --expected predictions.npy
  kimport convert model.h5 -o model.onnx

\b
Exit status:
  0 done, 1 outputs differ, 2 wrong usage or inputs that do not fit,
  3 unsupported model, 4 invalid file
"""


@click.group(
    commands=[inspect, run, verify, convert, view, evaluate, bench, recorder, completion],
    epilog=_EXAMPLES,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__, "-V", "--version", prog_name="kimport", message="%(prog)s %(version)s")
@click.option("--debug", is_flag=True, expose_value=False, callback=remember_flag, hidden=True)
@click.option("--json", is_flag=True, expose_value=False, callback=remember_flag, hidden=True)
def kimport() -> None:
    """Open a Keras model of any era without Keras or TensorFlow: run it, verify it, convert it."""
