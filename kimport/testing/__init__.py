"""Regression tests against Keras's outputs. Importing this costs nothing: NumPy and JAX load at first use."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import kimport

if TYPE_CHECKING:
    from kimport.provenance import File

__all__ = ["Cases", "assert_matches"]


def assert_matches(
    model: kimport.Model | File, inputs: object = None, expected: object = None, **options: Any
) -> kimport.Report:
    """Takes what `kimport.verify` takes, and fails with its full report. A weak pass gives a warning.

    >>> report = assert_matches(model, x, expected, atol=1e-5)
    """
    __tracebackhide__ = True
    report = kimport.verify(model, inputs, expected, **options)
    if not report.ok:
        raise AssertionError(str(report))
    for text in report.warnings:
        warnings.warn(text, kimport.KimportWarning, stacklevel=2)
    return report


@dataclass(frozen=True)
class Cases:
    """In a test module, `test_models = Cases(folder)` makes a test of each case below the folder.

    via: the routes to test, of "predict", "stored" and the targets of `Model.export`.
    options: any keywords of `kimport.load` and `kimport.verify`. They outrank those in a case.json.
    """

    folder: str | os.PathLike[str]
    via: Sequence[str] = ("predict",)
    options: Mapping[str, Any] = field(default_factory=dict)
