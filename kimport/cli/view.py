"""kimport view"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kimport.cli import destination, options
from kimport.cli.command import Command, print_result
from kimport.errors import InputError, printable

if TYPE_CHECKING:
    from kimport.data.dataset import Array
    from kimport.model import Model
    from kimport.verification import Report
    from kimport.verification.cases import Evidence

    _Example = tuple[Model, Sequence[Array], int]  # a model, its inputs, and the row to draw

_EXAMPLES = """
  kimport view model.h5 -o model.html
  kimport view model.h5 cat.jpg --preprocess caffe --labels classes.txt -o cat.html
  kimport view model.h5 input.npy -o maps.png
  kimport view my_case -o errors.html    a case folder: also the error by layer
"""


@click.command(cls=Command, examples=_EXAMPLES)
@options.model_argument
@click.argument("inputs", metavar="[INPUT]...", nargs=-1, type=options.PATH)
@click.option(
    "-o", "--output", type=options.PATH, required=True, help="A .html page, or a .png of the feature maps."
)
@destination.force
@click.option(
    "--row", type=click.IntRange(min=0), default=0, metavar="N", help="The example to draw.  [default: 0]"
)
@click.option("--labels", "labels_file", type=options.PATH, help="Class names, for the prediction.")
@click.option("--expected", type=options.PATH, multiple=True, help="What Keras predicted for INPUT.")
@options.activations
@options.reading
@options.loading
def view(
    path: Path, output: Path, row: int, labels_file: Path | None, loading: dict[str, Any], **given: Any
) -> None:
    """Draw a model, and what it computes for an input.

    The page stands alone. It shows the layer graph, Lambdas' source and assumptions; with an INPUT,
    the prediction, feature maps and heat maps; with a reference, the error by layer.
    """
    from kimport import pictures
    from kimport.data.labels import read_labels
    from kimport.inspection.pieces import inspect
    from kimport.verification.cases import Case, Evidence, is_case

    title, suffix = path.resolve().name, output.suffix.lower()
    evidence = Evidence(**{name: value for name, value in given.items() if value})
    if path.is_dir() and is_case(path):
        case = Case(path)
        path, loading = case.model, case.load_options | loading
        if not evidence.inputs and case.settings.expect != "refusal":
            evidence = case.completed(evidence)
    if suffix not in (".html", ".htm", ".png"):
        raise InputError(f"cannot tell what to write to {output}. End its name with .html or .png.")
    if labels_file and suffix == ".png":
        raise InputError("a .png holds the feature maps alone. For the prediction, write a .html page.")
    labels = read_labels(labels_file, evidence.reading) if labels_file else None
    info = inspect(path, **loading)
    with destination.writing(output, None) as draft:
        example, report = _example(path, loading, evidence, row, is_required=suffix == ".png" or bool(labels))
        drawn = pictures.draw_layers(*example) if example else []
        if suffix == ".png":
            pictures.sheet(drawn).save(draft, "PNG")
        else:
            predictions = pictures.predictions_for(*example, labels) if example else []
            draft.write_text(pictures.page(title, info, drawn, report, predictions), encoding="utf-8")
    contents = {"layers": len(info.layers), "pictures": [picture.layer for picture in drawn]}
    verdict = None if report is None else report.to_dict()
    print_result({"ok": True, "output": output, **contents, "report": verdict}, printable(f"wrote {output}"))


def _example(
    path: Path, loading: dict[str, Any], evidence: Evidence, row: int, is_required: bool
) -> tuple[_Example | None, Report | None]:
    from kimport.data.companions import check_none_forgotten
    from kimport.formats.open_model import contents_of

    has_stored = not evidence.inputs and contents_of(path) == "stored"
    model = options.open_model(path, loading) if evidence.inputs or has_stored else None
    if model is None or (has_stored and model.reference is None):
        if is_required or evidence.expected or evidence.activations:
            raise InputError(
                "predictions, feature maps and errors need an INPUT. Without one, write a .html page of the "
                "layers."
            )
        return None, None
    options.use_compile_cache()
    if evidence.expected or has_stored:
        inputs, report = _verified(model, evidence)
        return (model, inputs, row), report
    if evidence.activations:
        raise InputError("--activations needs the --expected outputs of the same run")
    check_none_forgotten(path, model, evidence.inputs, loading)
    return (model, *_around_row(model, evidence, row)), None


def _verified(model: Model, evidence: Evidence) -> tuple[Sequence[Array], Report]:
    from kimport.verification import verify
    from kimport.verification.layerwise import compare_layers, read_recorded
    from kimport.verification.verifying import read_trial

    trial, activations = read_trial(model, evidence), evidence.activations
    report = verify(
        model, trial.inputs, trial.expected, atol=evidence.atol, rtol=evidence.rtol, activations=activations
    )
    if report.ok and activations:
        layers = compare_layers(model, trial.inputs, read_recorded(activations), report.tolerance)
        report = replace(report, layers=tuple(layers))
    return trial.inputs, report


def _around_row(model: Model, evidence: Evidence, row: int) -> tuple[Sequence[Array], int]:
    """The block of the inputs that holds a row, and the row's place in it."""
    import itertools

    from kimport.data.blocks import block_rows, input_blocks

    datasets = options.open_inputs(evidence.inputs, model, evidence.reading)
    size = block_rows(model, datasets, None)
    if row >= datasets[0].rows:
        raise InputError(f"there is no row {row}: the input has {datasets[0].rows}, counted from 0")
    return next(itertools.islice(input_blocks(datasets, size), row // size, None)), row % size
