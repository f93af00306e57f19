"""The result of a verification, for programs and for people."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from kimport.errors import printable
from kimport.verification.comparison import Comparison, Tolerance


@dataclass(frozen=True, repr=False)
class Report:
    """True when the outputs match. `str(report)` is the full text."""

    outputs: tuple[Comparison, ...]
    tolerance: Tolerance
    warnings: tuple[str, ...] = ()  # why a pass proves little
    explanation: tuple[str, ...] = ()  # why it failed, as far as can be told
    layers: tuple[Comparison, ...] = ()  # each layer run on Keras's own input to it, in running order
    fix: dict[str, Any] | None = None  # keywords of `load` with which the outputs match
    notes: tuple[str, ...] = ()  # how the files were read
    refusal: str | None = None  # for a case that expects a refusal: the error, if it is the right one

    @property
    def ok(self) -> bool:
        return all(output.ok for output in self.outputs) if self.outputs else self.refusal is not None

    @property
    def max_abs_error(self) -> float:
        return max((output.max_abs_error for output in self.outputs), default=0.0)

    @property
    def max_rel_error(self) -> float:
        return max((output.max_rel_error for output in self.outputs), default=0.0)

    @property
    def first_differing_layer(self) -> str | None:
        return next((layer.name for layer in self.layers if not layer.ok), None)

    @property
    def headline(self) -> str:
        if not self.outputs:
            return "match: refused, as the case expects" if self.ok else "MISMATCH: not the refusal expected"
        if any(output.shape != output.expected_shape for output in self.outputs):
            return "MISMATCH: the shapes differ"
        verdict = "match" if self.ok else "MISMATCH"
        return f"{verdict}: largest error {self.max_abs_error:.2g} ({self.tolerance})"

    def to_dict(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "max_abs_error": self.max_abs_error,
            "max_rel_error": self.max_rel_error,
            "atol": self.tolerance.atol,
            "rtol": self.tolerance.rtol,
            "outputs": [{**asdict(output), "ok": output.ok} for output in self.outputs],
            "warnings": list(self.warnings),
            "notes": list(self.notes),
            "explanation": list(self.explanation),
            "first_differing_layer": self.first_differing_layer,
            "layers": [{**asdict(layer), "ok": layer.ok} for layer in self.layers],
            "fix": self.fix,
            "refusal": self.refusal,
        }

    def lines(self) -> Iterator[str]:
        """The text, without the warnings."""
        yield self.headline
        for output in self.outputs:
            is_brief = output.ok and not self.ok
            yield from map(printable, [f"output {output.name!r} matches"] if is_brief else _describe(output))
        if self.explanation:
            yield ""
            yield from map(printable, self.explanation)

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return "\n".join([*self.lines(), *(f"warning: {printable(text)}" for text in self.warnings)])

    def __repr__(self) -> str:
        return f"<Report {self.headline}>"


def _describe(output: Comparison) -> Iterator[str]:
    yield f"output {output.name!r} {output.shape}"
    if output.shape != output.expected_shape:
        yield f"  expected shape          {output.expected_shape}"
        return
    if not output.max_abs_error:
        yield "  largest absolute error  0"
        yield "  largest relative error  0"
    elif output.max_abs_at is not None and output.max_rel_at is not None:
        values = f": {_value(output.got)}, expected {_value(output.expected)}"
        yield f"  largest absolute error  {output.max_abs_error:.2g} at {list(output.max_abs_at)}{values}"
        yield f"  largest relative error  {output.max_rel_error:.2g} at {list(output.max_rel_at)}"
    nans = f" ({output.nans:,} NaN, which never pass)" * bool(output.nans)
    yield f"  outside the tolerance   {output.outside:,} of {output.size:,} values{nans}"
    if output.top1_agreement is not None:
        yield f"  top-1 agreement         {100 * output.top1_agreement:.4g}%"


def _value(value: float | str | None) -> str:
    return f"{value:.8g}" if isinstance(value, float) else repr(value)
