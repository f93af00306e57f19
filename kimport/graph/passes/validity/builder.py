"""What the rules for validity share."""

from collections.abc import Iterable
from typing import NamedTuple

from kimport.errors import UnsupportedError
from kimport.graph import Builder, Tensor, describe_scope

_NOWHERE = 1 << 30


class Span(NamedTuple):
    """For each row, the first valid position along an axis and the one after the last."""

    first: Tensor
    end: Tensor


class ValidityBuilder(Builder):
    def __init__(self, float_dtype: str) -> None:
        super().__init__(float_dtype)
        self.is_exact = True  # whether an example padded at its end still gives what it gives alone
        self.batch_is_first = True
        self.lengths: set[Tensor] = set()  # scalars computed from a size that padding changes
        self.lines: dict[Tensor, Tensor] = {}  # for such a size itself, its validity as (batch, size)

    def filled(self, x: Tensor, value: float = 0) -> Tensor:
        """x without validity, and with `value` where it was invalid."""
        if x.valid is None or x.dtype == "string":
            return x
        return self.where(x.valid, x, self.constant(value, x.dtype))

    def positions(self, x: Tensor, axis: int) -> Tensor:
        return self.along(self.range(self.size(x, axis)), axis, x.rank)

    def span(self, validity: Tensor, axis: int) -> Span:
        if not self.batch_is_first:
            raise UnsupportedError(
                f"{describe_scope(self.scope)} cannot follow a mask where the batch is not the first axis"
            )
        line = self.any_over(validity, [other for other in range(1, validity.rank) if other != axis])
        positions = self.positions(line, axis)
        return Span(
            self.reduce("min", self.where(line, positions, _NOWHERE), axis, keepdims=True),
            self.reduce("max", self.where(line, positions + 1, 0), axis, keepdims=True),
        )

    def any_over(self, validity: Tensor, axes: Iterable[int]) -> Tensor:
        return self.reduce("any", validity, varying(validity, axes), keepdims=True)

    def stretched(self, validity: Tensor, like: Tensor, axes: Iterable[int]) -> Tensor:
        """The validity with the sizes of `like` on these axes."""
        wanted = {axis for axis in axes if validity.shape[axis] == 1 != like.shape[axis]}
        if not wanted:
            return validity
        return self.broadcast_to(
            validity, [self.size(like if a in wanted else validity, a) for a in range(validity.rank)]
        )


def varying(validity: Tensor | None, axes: Iterable[int] | None = None) -> list[int]:
    """Those of the axes along which validity can change."""
    if validity is None:
        return []
    return [axis for axis in (range(validity.rank) if axes is None else axes) if validity.shape[axis] != 1]
