"""Lay a layer graph out as a version history is drawn: a row for each layer, and a lane for each live tensor.

The width then follows the number of parallel branches alone, so a deep model stays readable.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from kimport.layers.summary import LayerInfo


@dataclass(frozen=True)
class Track:
    """What is drawn beside one row."""

    lane: int
    incoming: list[int]  # lanes from above that end in, or branch off to, this layer
    passing: list[int]  # lanes that go on past it
    continues: bool  # whether a later row reads it


def tracks(layers: Sequence[LayerInfo]) -> list[Track]:
    """Edges from a later row, which only shared layers have, are left out."""
    last_reader = {name: row for row, layer in enumerate(layers) for name in layer.inputs}
    live: dict[str, int] = {}
    result = []
    for row, layer in enumerate(layers):
        feeders = {name: live[name] for name in layer.inputs if name in live}
        ending = [live.pop(name) for name in feeders if last_reader[name] == row]
        passing = set(live.values())
        lane = min(ending or set(range(len(passing) + 1)) - passing)
        continues = last_reader.get(layer.name, row) > row
        if continues:
            live[layer.name] = lane
        result.append(Track(lane, list(feeders.values()), sorted(passing), continues))
    return result
