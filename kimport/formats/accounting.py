"""What the readers of one model share: its limits, its running totals and its open files."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from kimport.errors import InvalidFileError, KimportError, plain_cause
from kimport.limits import Limits

# Small arrays of zeros compress without bound, so this much may pass the limit on expansion.
FREE_EXPANSION_BYTES = 64 << 20
MAX_RANK = 32


class NotAModelError(InvalidFileError):
    """The file is something else. The search of a folder passes over such files."""


class MissingFileError(InvalidFileError):
    """A file that the model needs is not in its folder."""


@dataclass
class Reading:
    limits: Limits
    open_files: ExitStack
    source_bytes: int = 0  # of the files that were given, before anything is unpacked
    paths: list[Path] = field(default_factory=list)  # of the files on disk that the model is read from
    totals: Counter[str] = field(default_factory=Counter)

    def count_members(self, amount: int, where: str) -> None:
        self.totals["members"] += amount
        self.limits.check("members", self.totals["members"], f"the number of entries in {where}")

    def count_bytes(self, amount: int, what: str) -> None:
        """For what is parsed in pieces, or again each time that something points to it."""
        self.totals[what] += amount
        self.limits.check("config_bytes", self.totals[what], f"the size of {what} in bytes")

    def check_expansion(self, what: str, declared: int, stored: int) -> None:
        if declared > FREE_EXPANSION_BYTES:
            self.limits.check(
                "expansion",
                declared // max(stored, 1),
                f"{what} declares a size of {declared:,} bytes but stores {stored:,}; the expansion",
            )

    def check_compression(self, what: str, unpacked: int, packed: int) -> None:
        if unpacked > FREE_EXPANSION_BYTES:
            ratio = f"{what} expands from {packed:,} to {unpacked:,} bytes; the compression ratio"
            self.limits.check("compression", unpacked // max(packed, 1), ratio)

    def declare_array(self, what: str, shape: Sequence[int], item_bytes: int, stored: int) -> None:
        """Account for an array before any memory is set aside for it."""
        if len(shape) > MAX_RANK or min(shape, default=0) < 0:
            raise InvalidFileError(f"{what} has the impossible shape {tuple(shape[:MAX_RANK])}")
        declared = math.prod(shape) * item_bytes
        self.check_expansion(what, declared, stored)
        if declared > stored * self.limits.expansion:
            self.totals.update(hollow_declared=declared, hollow_stored=stored)
            self.check_expansion(
                f"{what}, with others like it,", self.totals["hollow_declared"], self.totals["hollow_stored"]
            )
        self.totals["arrays"] += declared
        # Layers of compression multiply, so the total is held against the outermost files.
        self.check_expansion(f"the model, up to {what},", self.totals["arrays"], self.source_bytes)
        self.limits.check("weight_bytes", self.totals["arrays"], f"the bytes of all arrays up to {what}")


@contextmanager
def damage_reported(what: str) -> Iterator[None]:
    """Wrap calls into a library that parses a file: none of them documents all that it can raise."""
    try:
        yield
    except KimportError:
        raise
    except Exception as error:
        raise damaged(what, plain_cause(error)[:300]) from error


def damaged(what: str, detail: str) -> InvalidFileError:
    return InvalidFileError(f"{what} is damaged: {detail}. Download or save it again.")


def truncated(what: str, detail: str) -> InvalidFileError:
    return InvalidFileError(f"{what} is truncated: {detail}. Download or copy it again.")
