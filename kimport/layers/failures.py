"""Errors in layers: each gets its layer's name once, and all of a model's are reported together."""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from kimport.errors import InputError, InvalidFileError, KimportError, UnsupportedError, plain_cause
from kimport.graph import ShapeError
from kimport.limits import LimitError

# What a config with wrong types or sizes provokes in code written for a valid one.
MALFORMED = (TypeError, ValueError, LookupError, AttributeError, ArithmeticError)
_LISTED = 200


class LayerFailures(Exception):
    """Errors that name their layers already, on their way out of nested models."""

    def __init__(self, errors: Sequence[KimportError]) -> None:
        self.errors = list(errors)

    def combined(self) -> KimportError:
        """One error that names every layer. A broken file outranks an unsupported one."""
        worst = next(
            (error for error in self.errors if not isinstance(error, UnsupportedError)), self.errors[0]
        )
        messages = list(dict.fromkeys(map(str, self.errors)))
        if len(messages) > 1:
            more = [f"and {len(messages) - _LISTED} more"] * (len(messages) > _LISTED)
            lines = [f"- {message}".replace("\n", "\n  ") for message in [*messages[:_LISTED], *more]]
            messages = [f"{len(messages)} layers cannot run:", *lines]
        error = type(worst)("\n".join(messages))
        error.__cause__ = worst.__cause__
        return error


def in_layer(layer: str, error: Exception) -> KimportError:
    """The error as a KimportError that starts with `layer`."""
    named: KimportError
    if isinstance(error, ShapeError):
        named = InvalidFileError(f"{layer} {error}")
    elif isinstance(error, KimportError):
        named = type(error)(f"{layer}: {error}")
    else:
        named = InvalidFileError(f"{layer} has a config or inputs that are not valid: {plain_cause(error)}")
    named.__cause__ = error
    return named


@contextmanager
def blamed_on_author(kind: type) -> Iterator[None]:
    """What goes wrong in a layer class of the user's is no fault of the file, and no bug in kimport."""
    try:
        yield
    except (InputError, UnsupportedError, LimitError, LayerFailures, MemoryError):
        raise
    except Exception as error:
        if kind.__module__.startswith("kimport."):
            raise
        frames = list(traceback.walk_tb(error.__traceback__))
        modules = [frame.f_globals.get("__name__", "") for frame, _ in frames]
        places = [
            f" in {frame.f_code.co_filename}, line {line}"
            for (frame, line), module in zip(frames, modules, strict=True)
            if module == kind.__module__
        ]
        is_ours = modules[-1].startswith("kimport.")
        cause = plain_cause(error) if is_ours else f"{type(error).__name__}: {error}"
        raise InputError(f"your class {kind.__name__} failed{''.join(places[-1:])}: {cause}") from error


@contextmanager
def reported() -> Iterator[None]:
    """Turn the failures of the layers lowered inside into one error."""
    try:
        yield
    except LayerFailures as failures:
        error = failures.combined()
        raise error from error.__cause__
