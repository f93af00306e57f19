"""kimport convert"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kimport.cli import destination, options, terminal
from kimport.cli.command import MISMATCH, Command, wants_json
from kimport.cli.jobs import Attempt, attempt, overall_status
from kimport.cli.verify import remark, show
from kimport.data.options import ReadOptions
from kimport.errors import InputError, printable
from kimport.writing.targets import BY_SUFFIX, STORED, TARGETS, Target

if TYPE_CHECKING:
    from kimport.cli.discovery import Found
    from kimport.model import Model
    from kimport.verification.conversion import Outcome

_EXAMPLES = """
  kimport convert model.h5 -o model.keras
  kimport convert model.h5 -o model.onnx
  kimport convert model.h5 -o my_model --to torch
  kimport convert model.h5 -o model.safetensors --input x.npy --expected y.npy
  kimport convert old_models/ -o converted/ --to onnx
"""


@click.command(cls=Command, examples=_EXAMPLES)
@click.argument("paths", metavar="MODEL...", nargs=-1, required=True, type=options.PATH)
@click.option("-o", "--output", type=options.PATH, required=True, help="A file, or a folder for many models.")
@click.option("--to", type=click.Choice(list(TARGETS)), help="Default: by the suffix.")
@destination.force
@options.reference
@click.option("--check/--no-check", default=True, help="Run what was written, and compare.  [default: on]")
@click.option("--streaming", is_flag=True, help="Export the step function, with its state in and out.")
@options.reading
@options.loading
def convert(
    paths: Sequence[Path],
    output: Path,
    to: str | None,
    reference: dict[str, Any],
    check: bool,
    streaming: bool,
    reading: ReadOptions,
    loading: dict[str, Any],
) -> int:
    """Write Keras 3, ONNX, PyTorch or safetensors, and check it.

    The result is run against --expected, or else against kimport's own result on a seeded input. If it
    differs, nothing is written. A .safetensors file keeps --input and --expected, to verify itself.
    """
    from kimport.cli.discovery import Found, find_models
    from kimport.formats.model_collection import is_one_model
    from kimport.verification import cases, conversion

    evidence = cases.Evidence(**reference, reading=reading)
    by_suffix = BY_SUFFIX.get(output.suffix.lower())
    is_single = len(paths) == 1 and (bool(by_suffix) or is_one_model(paths[0]))
    target = TARGETS[to] if to else by_suffix or (None if is_single else STORED)
    if by_suffix and by_suffix != target:
        raise InputError(f"cannot tell what to write to {output}: its suffix contradicts --to {to}")
    if target is None or (by_suffix and not is_single):
        *others, last = (f"OUT{t.suffix}" if t.suffix else f"FOLDER --to {t.name}" for t in TARGETS.values())
        raise InputError(
            f"cannot tell what to write to {output}. For one model, give {', '.join(others)} or {last}. "
            "For several, give a folder and --to."
        )

    def work(found: Found) -> Outcome:
        def open_model() -> Model:
            model = options.open_model(found.path, {"weights": found.weights, **loading})
            if check:
                options.use_compile_cache()
            return model

        def place(model: Model) -> AbstractContextManager[Path]:
            if not is_single:
                found.destination.parent.mkdir(parents=True, exist_ok=True)
            return destination.writing(found.destination, model, target.name)

        return conversion.convert(open_model, place, target, evidence, check, streaming)

    if is_single:
        return _convert_one(Found(paths[0], None, output), target, work)
    if "weights" in loading:
        raise InputError(
            "--weights is for one model. In a folder, weights are found beside their architecture."
        )
    return _convert_all(find_models(paths, output, target.name), target, work)


def _as_dict(found: Found, target: Target, outcome: Outcome) -> dict[str, Any]:
    report = outcome.report
    return {
        "ok": outcome.ok,
        "model": found.path,
        "output": found.destination if outcome.ok else None,
        "target": target.name,
        **({} if outcome.rewritten is None else {"rewritten": outcome.rewritten}),
        **({"takes": outcome.takes} if outcome.takes else {}),
        "checked": report is not None,
        "not_checked_because" if report is None else "checked_against": outcome.basis,
        "report": None if report is None else report.to_dict(),
    }


def _check_text(outcome: Outcome) -> str:
    if outcome.report is None:
        return f"not checked: {outcome.basis}"
    return f"checked against {outcome.basis}: largest error {outcome.report.max_abs_error:.2g}"


def _convert_one(found: Found, target: Target, work: Callable[[Found], Outcome]) -> int:
    outcome = work(found)
    if wants_json():
        terminal.print_json(_as_dict(found, target, outcome))
    elif outcome.report is None or outcome.ok:
        click.echo(printable(f"wrote {found.destination}"))
        for text in outcome.takes:
            click.echo(printable(f"it takes {text}"))
        for layer, reason in (outcome.rewritten or {}).items():
            click.echo(printable(f"rewrote {layer}: {reason}"))
        click.echo(printable(_check_text(outcome)))
    else:
        show(outcome.report)
    if outcome.report is not None:
        remark(outcome.report)
    if not outcome.ok:
        terminal.error(f"the result differs from {outcome.basis}, so {found.destination} was not written")
    return 0 if outcome.ok else MISMATCH


def _convert_all(models: Sequence[Found], target: Target, work: Callable[[Found], Outcome]) -> int:
    attempts = attempt(models, "models", work)
    if wants_json():
        rows = [
            {"model": each.item.path, **each.error_dict()}
            if each.result is None
            else _as_dict(each.item, target, each.result)
            for each in attempts
        ]
        terminal.print_json({"ok": all(row["ok"] for row in rows), "models": rows})
    else:
        terminal.print_table(("result", "model", "output", ""), map(_row, attempts))
        click.echo(f"\n{sum(not each.status for each in attempts)} of {len(attempts)} converted")
    return overall_status(attempts)


def _row(each: Attempt[Found, Outcome]) -> tuple[object, ...]:
    if each.result is None:
        return "FAILED", each.item, "", each.summary
    if not each.result.ok:
        return "MISMATCH", each.item, "", _check_text(each.result)
    remarks = [_check_text(each.result), *(f"takes {text}" for text in each.result.takes)]
    return "ok", each.item, each.item.destination, "; ".join(remarks)
