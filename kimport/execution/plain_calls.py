"""Recognize a call like an earlier one. For a small model, checking the inputs takes longer than running."""

import operator
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from kimport.graph import Array

_KEPT = 256


class PlainCalls:
    """The shapes and dtypes in which an array, or a list of arrays, has gone to the graph as it was.

    That follows from those alone: whatever depends on the values, such as a token's range, is checked later.
    """

    def __init__(self) -> None:
        self._forms: set[Hashable] = set()

    def note(self, given: Any, prepared: Sequence[Array]) -> None:
        form, arrays = _form(given), _listed(given)
        if form and len(arrays) == len(prepared) and all(map(operator.is_, arrays, prepared)):
            if len(self._forms) >= _KEPT:
                self._forms.clear()
            self._forms.add(form)

    def arrays(self, given: Any) -> list[Array] | None:
        """The graph's inputs, if what is given has such a form."""
        return _listed(given) if _form(given) in self._forms else None


def _listed(given: Any) -> list[Any]:
    return given if type(given) is list else [given]


def _form(given: Any) -> Hashable:
    if type(given) is np.ndarray:  # not a subclass, which may carry a mask
        return given.shape, given.dtype
    if type(given) is list and all(type(x) is np.ndarray for x in given):
        return tuple((x.shape, x.dtype) for x in given)
    return None
