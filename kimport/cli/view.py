"""kimport view"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kimport.cli import destination, options, terminal
from kimport.cli.command import Command, wants_json
from kimport.data.options import ReadOptions
from kimport.errors import InputError, printable

if TYPE_CHECKING:
    from kimport.data.dataset import Array
    from kimport.model import Model
    from kimport.pictures import Picture
    from kimport.verification import Report

_EXAMPLES = """\b
Examples:
  kimport view model.h5 -o model.html
  kimport view model.h5 cat.jpg --preprocess caffe -o cat.html
  kimport view model.h5 input.npy -o maps.png
  kimport view my_case -o errors.html    a case folder: also the error by layer
"""


@dataclass(frozen=True)
class _Subject:
    """A model's file with whatever there is to run it on and to hold it against."""

    path: Path
    loading: dict[str, Any]
    inputs: Sequence[Path]
    expected: Sequence[Path]
    activations: Path | None
    atol: float | None = None
    rtol: float | None = None

    def with_case(self) -> _Subject:
        """If the path is a case folder, its parts fill in what the flags left out."""
        from kimport.verification.cases import Case, is_case

        if not (self.path.is_dir() and is_case(self.path)):
            return self
        case = Case(self.path)
        model = replace(self, path=case.model, loading=case.load_options | self.loading)
        if self.inputs or case.settings.expect == "refusal":
            return model
        return replace(
            model,
            inputs=[case.require("input")],
            expected=self.expected or [case.require("predictions")],
            activations=self.activations or case.find("activations"),
            atol=case.settings.atol,
            rtol=case.settings.rtol,
        )


@click.command(cls=Command, epilog=_EXAMPLES)
@options.model_argument
@click.argument("inputs", metavar="[INPUT]...", nargs=-1, type=options.PATH)
@click.option(
    "-o", "--output", type=options.PATH, required=True, help="A .html page, or a .png of the feature maps."
)
@destination.force
@click.option(
    "--row", type=click.IntRange(min=0), default=0, metavar="N", help="The example to draw.  [default: 0]"
)
@click.option("--expected", type=options.PATH, multiple=True, help="What Keras predicted for INPUT.")
@click.option("--activations", type=options.PATH, help="Each layer's output, as the recorder writes it.")
@options.reading
@options.loading
def view(output: Path, row: int, reading: ReadOptions, **given: Any) -> None:
    """Draw a model, and what it computes for an input.

    The page stands alone. It shows the layer graph, Lambdas' source and assumptions; with an INPUT,
    feature maps and heat maps; with a reference, the error by layer.
    """
    from kimport import pictures
    from kimport.inspection.info import inspect

    subject, suffix = _Subject(**given).with_case(), output.suffix.lower()
    if suffix not in (".html", ".htm", ".png"):
        raise InputError(f"cannot tell what to write to {output}. End its name with .html or .png.")
    info = inspect(subject.path, **subject.loading)
    with destination.writing(output, None) as draft:
        drawn, report = _computed(subject, row, reading, is_required=suffix == ".png")
        if suffix == ".png":
            pictures.sheet(drawn).save(draft, "PNG")
        else:
            draft.write_text(
                pictures.page(given["path"].resolve().name, info, drawn, report), encoding="utf-8"
            )
    if wants_json():
        contents = {"layers": len(info.layers), "pictures": [picture.layer for picture in drawn]}
        verdict = None if report is None else report.to_dict()
        terminal.print_json({"ok": True, "output": output, **contents, "report": verdict})
    else:
        click.echo(printable(f"wrote {output}"))


def _computed(
    subject: _Subject, row: int, reading: ReadOptions, is_required: bool
) -> tuple[list[Picture], Report | None]:
    from kimport import pictures
    from kimport.formats.open_model import contents_of

    has_stored = not subject.inputs and contents_of(subject.path) == "stored"
    model = options.open_model(subject.path, subject.loading) if subject.inputs or has_stored else None
    if model is None or (has_stored and model.reference is None):
        if is_required or subject.expected or subject.activations:
            raise InputError(
                "feature maps and errors need an INPUT. Without one, write a .html page of the layers."
            )
        return [], None
    options.use_compile_cache()
    if subject.expected or has_stored:
        inputs, report = _verified(model, subject, reading)
        return pictures.draw_layers(model, inputs, row), report
    if subject.activations:
        raise InputError("--activations needs the --expected outputs of the same run")
    return pictures.draw_layers(model, *_around_row(model, subject.inputs, reading, row)), None


def _verified(model: Model, subject: _Subject, reading: ReadOptions) -> tuple[Sequence[Array], Report]:
    from kimport.verification import verify
    from kimport.verification.layerwise import compare_layers, read_recorded
    from kimport.verification.verifying import read_reference

    inputs, expected, _ = read_reference(model, subject.inputs or None, subject.expected or None, reading)
    report = verify(
        model, inputs, expected, atol=subject.atol, rtol=subject.rtol, activations=subject.activations
    )
    if report.ok and subject.activations:
        layers = compare_layers(model, inputs, read_recorded(subject.activations), report.tolerance)
        report = replace(report, layers=tuple(layers))
    return inputs, report


def _around_row(
    model: Model, paths: Sequence[Path], reading: ReadOptions, row: int
) -> tuple[Sequence[Array], int]:
    """The block of the inputs that holds a row, and the row's place in it."""
    import itertools

    from kimport.data.blocks import block_rows, input_blocks

    datasets = options.open_inputs(paths, model, reading)
    size = block_rows(model, datasets, None)
    if row >= datasets[0].rows:
        raise InputError(f"there is no row {row}: the input has {datasets[0].rows}, counted from 0")
    return next(itertools.islice(input_blocks(datasets, size), row // size, None)), row % size
