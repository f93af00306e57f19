"""Hand out names that differ from each other."""

from collections.abc import Iterable


class Names:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._counts = dict.fromkeys(taken, 1)

    def claim(self, wish: str) -> str:
        """`wish` if it is free, or else `wish_2`, `wish_3` and so on."""
        name = wish
        while name in self._counts:
            self._counts[wish] += 1
            name = f"{wish}_{self._counts[wish]}"
        self._counts[name] = 1
        return name
