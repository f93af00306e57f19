"""Work through many files, and go on past those that fail."""

import gc
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from kimport.cli import terminal
from kimport.cli.command import MISMATCH, describe_error

_SUMMARY_LENGTH = 100


class Verdict(Protocol):
    @property
    def ok(self) -> bool: ...


Item = TypeVar("Item")
Result = TypeVar("Result", bound=Verdict)


@dataclass(frozen=True)
class Attempt(Generic[Item, Result]):
    item: Item
    result: Result | None
    error: dict[str, Any]  # empty if there is a result

    @property
    def status(self) -> int:
        return int(self.error["status"]) if self.result is None else MISMATCH * (not self.result.ok)

    @property
    def summary(self) -> str:
        """The start of the error, for a table. All of it has gone to standard error."""
        text = " ".join(self.error["message"].split())
        return text if len(text) <= _SUMMARY_LENGTH else f"{text[: _SUMMARY_LENGTH - 4]} ..."

    def error_dict(self) -> dict[str, Any]:
        return {"ok": False, "error": self.error}


def attempt(items: Sequence[Item], unit: str, work: Callable[[Item], Result]) -> list[Attempt[Item, Result]]:
    attempts: list[Attempt[Item, Result]] = []
    with terminal.progress(len(items), unit) as advance:
        for item in items:
            with warnings.catch_warnings(record=True) as caught:
                try:
                    attempts.append(Attempt(item, work(item), {}))
                except Exception as error:
                    attempts.append(Attempt(item, None, describe_error(error)))
                    terminal.error(f"{item}: {attempts[-1].error['message']}")
            for warning in caught:
                terminal.warn(f"{item}: {warning.message}")
            advance(1)
            gc.collect(1)  # cycles hold on to a model's weights
    return attempts


def overall_status(attempts: Sequence[Attempt[Item, Result]]) -> int:
    """A mismatch outranks any refusal: wrong numbers are the worse news."""
    statuses = {each.status for each in attempts}
    return MISMATCH if MISMATCH in statuses else max(statuses)
