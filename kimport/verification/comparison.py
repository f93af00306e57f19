"""Compare one array with what was expected of it."""

import math
from dataclasses import dataclass

import numpy as np

from kimport.data.dataset import Array
from kimport.data.outputs import portable
from kimport.errors import InputError

DEFAULT_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Tolerance:
    """As in `numpy.allclose`: an error may be up to `atol + rtol * abs(expected)`."""

    atol: float = DEFAULT_TOLERANCE
    rtol: float = DEFAULT_TOLERANCE
    scaled: bool = False  # `atol` grows with an array whose values pass 1, as its rounding does

    def __post_init__(self) -> None:
        for name, value in (("atol", self.atol), ("rtol", self.rtol)):
            if not isinstance(value, int | float | np.floating) or not 0 <= value < math.inf:
                raise InputError(f"{name} must be a finite number, 0 or more, not {value!r}")

    @classmethod
    def of(cls, atol: float | None, rtol: float | None, default: float = DEFAULT_TOLERANCE) -> "Tolerance":
        return cls(default if atol is None else atol, default if rtol is None else rtol)

    def allowed(self, expected: Array) -> Array:
        """The error that each value may have."""
        sizes = np.abs(expected)
        scale = sizes[np.isfinite(sizes)].max(initial=1) if self.scaled else 1
        return np.asarray(self.atol * scale + self.rtol * sizes)

    def __str__(self) -> str:
        return f"atol {self.atol:g}{' of the largest value' * self.scaled}, rtol {self.rtol:g}"


@dataclass(frozen=True)
class Comparison:
    """Errors are infinite where a value is NaN, where text differs, or where the shapes do."""

    name: str
    shape: tuple[int, ...]
    expected_shape: tuple[int, ...]
    outside: int  # values past the tolerance
    max_abs_error: float = math.inf
    max_rel_error: float = math.inf
    max_abs_at: tuple[int, ...] | None = None
    max_rel_at: tuple[int, ...] | None = None
    got: float | str | None = None  # at the largest absolute error
    expected: float | str | None = None
    nans: int = 0
    top1_agreement: float | None = None  # for classifiers

    @property
    def size(self) -> int:
        return math.prod(self.expected_shape)

    @property
    def ok(self) -> bool:
        return self.shape == self.expected_shape and not self.outside


def compare(name: str, got: Array, expected: Array, tolerance: Tolerance) -> Comparison:
    got, expected = portable(np.asarray(got)), portable(np.asarray(expected))
    if got.shape != expected.shape:
        return Comparison(name, got.shape, expected.shape, expected.size)
    if not got.size:
        return Comparison(name, got.shape, expected.shape, 0, 0.0, 0.0)
    if "U" in (got.dtype.kind, expected.dtype.kind):
        outside = got.astype(str) != expected.astype(str)
        absolute = relative = np.where(outside, math.inf, 0.0)
        nans, agreement = 0, None
    else:
        absolute, relative, outside = _errors(got.astype(float), expected.astype(float), tolerance)
        nans, agreement = int((np.isnan(got) | np.isnan(expected)).sum()), _top1_agreement(got, expected)
    worst, worst_relative = _place_of_largest(absolute), _place_of_largest(relative)
    return Comparison(
        name,
        got.shape,
        expected.shape,
        int(outside.sum()),
        float(absolute[worst]),
        float(relative[worst_relative]),
        worst,
        worst_relative,
        got[worst].item(),
        expected[worst].item(),
        nans,
        agreement,
    )


def _errors(got: Array, expected: Array, tolerance: Tolerance) -> tuple[Array, Array, Array]:
    with np.errstate(all="ignore"):
        absolute = np.where(got == expected, 0.0, np.abs(got - expected))  # equal infinities agree
        absolute = np.where(np.isnan(absolute), math.inf, absolute)
        # An error against an expected zero has no relative size.
        relative = np.where(np.isfinite(expected) & (expected != 0), absolute / np.abs(expected), 0.0)
        outside = np.isinf(absolute) | (absolute > tolerance.allowed(expected))
    return absolute, np.where(np.isinf(absolute), math.inf, relative), outside


def _place_of_largest(errors: Array) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(np.argmax(errors), errors.shape)))


def _top1_agreement(got: Array, expected: Array) -> float | None:
    """For rows of class scores, and for probabilities at each step or pixel."""
    if expected.ndim < 2 or expected.shape[-1] < 2 or expected.dtype.kind != "f":
        return None
    if expected.ndim > 2 and not (expected.min() >= 0 and np.allclose(expected.sum(-1), 1, atol=1e-2)):
        return None
    return float(np.mean((got.argmax(-1) == expected.argmax(-1)) & ~np.isnan(got).any(-1)))


def weakness(name: str, expected: Array, tolerance: Tolerance) -> str | None:
    """Why matching these values would prove little, if it would."""
    values = portable(np.asarray(expected))
    if not values.size:
        return f"output {name!r} is empty"
    if values.size > 1 and (values == values.flat[0]).all():
        return f"output {name!r} is constant: every expected value is {values.flat[0].item()!r}"
    has_rows = values.ndim > 0 and len(values) > 1
    if has_rows and (values == values[0]).all():
        return f"output {name!r} is constant: every row is the same, whatever the input"
    if values.dtype.kind == "U" or not np.isfinite(values).all():
        return None
    values = values.astype(float)
    # A single value has no spread; zero is then the answer that it must be told from.
    spread = np.ptp(values, axis=0 if has_rows else None) if values.size > 1 else np.abs(values)
    allowed = tolerance.allowed(values).max(axis=0 if has_rows else None)
    if (allowed >= spread).all():
        return f"the tolerance ({tolerance}) is wider than the spread of output {name!r} ({spread.max():.2g})"
    return None
