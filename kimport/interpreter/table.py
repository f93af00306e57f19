"""A table of Python's own functions. Entries are written as those of the tensor functions are."""

from collections.abc import Callable

from kimport.layers.functions.context import Callee
from kimport.layers.functions.table import F, Function, expand


class Table(dict[str, Callee]):
    def offer(self, names: str, signature: str | None = None, **preset: object) -> Callable[[F], F]:
        def enter(implementation: F) -> F:
            self.update(dict.fromkeys(expand(names), Function(implementation, signature, preset)))
            return implementation

        return enter
