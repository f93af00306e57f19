"""What an export is given, and what it reports."""

from typing import Any, NamedTuple

from kimport.graph import Graph, Params
from kimport.layers.network import Network
from kimport.provenance import Settings

Rewritten = dict[str, str]  # {layer path: why it could not stay as it is}


class Exported(NamedTuple):
    """The model as a back end gets it: both of its graphs, and their weights."""

    network: Network
    graph: Graph
    params: Params
    settings: Settings
    training_config: dict[str, Any] | None
