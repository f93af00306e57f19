"""kimport recorder"""

import click

from kimport.cli.command import Command, print_result

_EXAMPLES = """
  kimport recorder > record.py
  python record.py model.h5 --input x.npy -o my_case    where the model was trained
  kimport verify my_case                                back here
"""


@click.command(cls=Command, examples=_EXAMPLES)
def recorder() -> None:
    """Print a script that records what Keras computes.

    The script stands alone, and runs on Python 2.7 or 3 with Keras 1 to 3. It writes a case folder: the
    model, an input, the predictions, each layer's activations and the versions.
    """
    from importlib.resources import files

    script = (files("kimport") / "verification" / "record.py.in").read_text(encoding="utf-8")
    print_result({"script": script}, script.removesuffix("\n"))
