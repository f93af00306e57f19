"""Every failure that a file or an argument can cause, and the helpers that word them."""

import difflib
import importlib
from collections.abc import Iterable, Sequence
from types import ModuleType


class KimportError(Exception):
    """A failure caused by a file or an argument. Its message is safe to print."""

    def __init__(self, message: str) -> None:
        super().__init__("\n".join(printable(line) for line in message.split("\n")))


class InvalidFileError(KimportError):
    """The file is broken, unsafe or past a limit."""


class UnsupportedError(KimportError):
    """The file is valid Keras that kimport cannot run, or that a target cannot express."""


class InputError(KimportError):
    """The arrays or arguments do not fit the model."""


class KimportWarning(UserWarning):
    """kimport had to assume something that can change the numbers."""


def printable(text: str) -> str:
    """Escape control characters, so that text from a file cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def plain_cause(error: BaseException) -> str:
    """Why code for valid data failed on other data, without Python's words, which speak of that code."""
    text = str(error)
    if isinstance(error, KeyError):
        return f"{text[:80]} is missing or unknown"
    if isinstance(error, IndexError) or "values to unpack" in text or text.startswith("zip()"):
        return "a list or a shape has the wrong length"
    if isinstance(error, TypeError | AttributeError):
        return "a value has the wrong type"
    if isinstance(error, ZeroDivisionError):
        return "a size or a divisor is zero"
    if isinstance(error, MemoryError):
        return "it declares more than fits in memory"
    return text or type(error).__name__


def format_shape(shape: Sequence[int | None]) -> str:
    """Write a shape as `(batch, ?, 32)`: an unknown first size is the batch."""
    sizes = [str(n) if n is not None else "?" if axis else "batch" for axis, n in enumerate(shape)]
    return f"({', '.join(sizes)}{',' * (len(sizes) == 1)})"


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known names most like `name`."""
    matches = difflib.get_close_matches(name, list(known), n=3, cutoff=0)
    return f"The nearest names are {', '.join(map(repr, matches))}." if matches else ""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UnsupportedError(
            f'this needs {module}, which is not installed. In a clone of kimport: pip install ".[{extra}]"'
        ) from error
