"""kimport verify"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kimport.cli import options, terminal
from kimport.cli.command import MISMATCH, Command, wants_json
from kimport.cli.jobs import Attempt, attempt, overall_status
from kimport.data.options import ReadOptions
from kimport.errors import InputError, printable
from kimport.writing.targets import EXPORTS, ROUTES

if TYPE_CHECKING:
    from kimport.verification import Report

_EXAMPLES = """
  kimport verify model.h5 --input input.npy --expected predictions.npy
  kimport verify cases/               every case folder below it
  kimport verify cases/ --via onnx    the same, through the ONNX export
  kimport verify model.safetensors    against the reference that convert stored
"""


@click.command(cls=Command, examples=_EXAMPLES)
@click.argument("paths", metavar="MODEL | FOLDER...", nargs=-1, required=True, type=options.PATH)
@options.reference
@options.activations
@click.option(
    "--via",
    type=click.Choice(list(ROUTES)),
    default="predict",
    metavar="ROUTE",
    help=f"stored, {' or '.join(EXPORTS)}: write the model so, and run that.",
)
@click.option("--explain/--no-explain", default=True, help="Look for the cause of a mismatch.  [default: on]")
@options.batch_size
@options.reading
@options.loading
def verify(
    paths: Sequence[Path],
    reference: dict[str, Any],
    reading: ReadOptions,
    loading: dict[str, Any],
    **choices: Any,
) -> int:
    """Check that a model gives the numbers that Keras gave.

    A case folder holds a model, input.npy and predictions.npy; `kimport recorder` helps to make one.
    """
    from kimport import verification

    keywords = {"reading": reading, **reference, **choices, **loading}
    has_arrays = "inputs" in reference or "expected" in reference
    if has_arrays and len(paths) > 1:
        raise InputError("--input and --expected are for one model. For several inputs, repeat --input.")
    options.use_compile_cache()
    if not has_arrays and (len(paths) > 1 or paths[0].is_dir()):
        return _verify_all(_cases_in(paths), keywords)
    report = verification.verify(paths[0], **keywords)
    if wants_json():
        terminal.print_json(report.to_dict())
    else:
        show(report)
    remark(report)
    return 0 if report.ok else MISMATCH


def show(report: Report) -> None:
    terminal.say("\n".join(report.lines()))


def remark(report: Report, prefix: str = "") -> None:
    terminal.note(*(prefix + text for text in report.notes))
    for text in report.warnings:
        terminal.warn(prefix + text)


def _cases_in(paths: Sequence[Path]) -> list[Path]:
    from kimport.verification.cases import find_cases

    found = []
    for path in paths:
        below = [case.folder for case in find_cases(path)] if path.is_dir() else [path]
        if not below:
            raise InputError(
                f"there is no case at or below {path}. A case is a folder with a model, input.npy and "
                "predictions.npy. To verify a model by itself, give --input and --expected."
            )
        found += below
    return list(dict.fromkeys(found))


def _verify_all(cases: Sequence[Path], keywords: dict[str, Any]) -> int:
    from kimport import verification

    attempts = attempt(cases, "cases", lambda case: verification.verify(case, **keywords))
    for each in attempts:
        if each.result is not None:
            remark(each.result, f"{each.item}: " * (len(cases) > 1))
    if wants_json():
        rows = [
            {"case": each.item, **(each.error_dict() if each.result is None else each.result.to_dict())}
            for each in attempts
        ]
        errors = [each.result.max_abs_error for each in attempts if each.result is not None]
        ok = all(row["ok"] for row in rows)
        terminal.print_json({"ok": ok, "max_abs_error": max(errors, default=None), "cases": rows})
    elif len(attempts) == 1 and attempts[0].result is not None:
        show(attempts[0].result)
    elif len(attempts) > 1:
        _print_table(attempts)
    return overall_status(attempts)


def _print_table(attempts: Sequence[Attempt[Path, Report]]) -> None:
    rows = []
    for each in attempts:
        report = each.result
        if report is None:
            rows.append(("FAILED", each.item, "", each.summary))
            continue
        if not report.ok:
            click.secho(printable(str(each.item)), bold=True)
            show(report)
            click.echo()
        comment = "refused, as expected" if report.refusal else "proves little" * bool(report.warnings)
        rows.append(("match" if report.ok else "MISMATCH", each.item, f"{report.max_abs_error:.2g}", comment))
    terminal.print_table(("result", "case", "largest error", ""), rows)
    counts = Counter(row[0] for row in rows)
    matching, differing, failed = (counts[verdict] for verdict in ("match", "MISMATCH", "FAILED"))
    click.echo(f"\n{matching} of {len(rows)} match, {differing} differ, {failed} could not run")
