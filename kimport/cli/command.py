"""What every command has: --json, --debug, warnings on standard error, an exit status for each failure."""

import os
import sys
import traceback
import warnings
from typing import Any, NoReturn

import click

from kimport.cli import terminal
from kimport.errors import InputError, InvalidFileError, KimportError, UnsupportedError, printable

MISMATCH = 1
_STATUSES: dict[type[BaseException], int] = {
    InvalidFileError: 4,
    UnsupportedError: 3,
    KimportError: 2,
    KeyboardInterrupt: 130,
}
_BUG = 70  # EX_SOFTWARE, so that a crash is never taken for a mismatch
_BROKEN_PIPE = 141


def remember_flag(context: click.Context, option: click.Parameter, value: bool) -> None:
    """Keep a flag that may stand before or after the command's name."""
    if value:
        context.meta[f"kimport.{option.name}"] = True


def wants_json() -> bool:
    return "kimport.json" in click.get_current_context().meta


def print_result(data: dict[str, Any], text: str) -> None:
    """The data with --json, and otherwise the text."""
    click.echo(terminal.to_json(data, indent=2) if wants_json() else text)


def describe_error(error: BaseException) -> dict[str, Any]:
    """For --json, and for the table of a job that goes on past failures."""
    if "kimport.debug" in click.get_current_context().meta:
        traceback.print_exception(error)
    if isinstance(error, MemoryError):
        error = InputError("there is not enough memory. Try fewer rows, or a smaller --batch-size.")
    elif isinstance(error, OSError):
        error = InputError(f"{error.filename or 'cannot write the results'}: {error.strerror or error}")
    status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), _BUG)
    message = str(error)
    if isinstance(error, KeyboardInterrupt):
        message = "interrupted"
    elif status == _BUG:
        message = printable(
            f"this is a bug in kimport ({error!r}). Please report it, with the output of --debug."
        )
    # The subclasses of InvalidFileError are not public.
    kind = InvalidFileError if isinstance(error, InvalidFileError) else type(error)
    return {"type": kind.__name__, "message": message, "status": status}


class Command(click.Command):
    def __init__(self, *args: Any, examples: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.epilog = f"\b\nExamples:{examples}"  # after \b, click keeps the lines as they are
        flags = {"--json": "Print the result as JSON.", "--debug": "Show the traceback of an error."}
        self.params += [
            click.Option([name], is_flag=True, expose_value=False, callback=remember_flag, help=text)
            for name, text in flags.items()
        ]

    def invoke(self, ctx: click.Context) -> NoReturn:
        """A command's function returns its exit status, or None for 0."""
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: terminal.warn(str(message))
                status = super().invoke(ctx) or 0
            sys.stdout.flush()
        except click.ClickException:
            raise
        except BrokenPipeError:  # the reader, such as `head`, has seen enough
            _drop_output()
            status = _BROKEN_PIPE
        except (Exception, KeyboardInterrupt) as error:
            status = _report(describe_error(error))
        ctx.exit(status)


def _report(failure: dict[str, Any]) -> int:
    terminal.error(failure["message"])
    try:
        if wants_json():
            terminal.print_json({"ok": False, "error": failure})
        sys.stdout.flush()
    except OSError:
        _drop_output()
    return int(failure["status"])


def _drop_output() -> None:
    """Keep Python from failing again when it flushes standard output at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
