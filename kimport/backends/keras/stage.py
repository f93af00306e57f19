"""What is known while the graph of one Keras model is built: names, settings, masks and shared layers."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from kimport.backends.keras.masks import Masks
from kimport.backends.keras.nodes import call_layer
from kimport.backends.keras.wiring import Config, KerasLayer, valid_name
from kimport.graph import Params, Scope, Tensor, scope_path
from kimport.layers.base import Layer, Path, walk
from kimport.layers.cells import Cell
from kimport.layers.composite import Composite
from kimport.layers.lowering import Lowering
from kimport.layers.network import Network
from kimport.limits import Limits


@dataclass
class Job:
    """What all parts of one export share."""

    network: Network
    params: Params
    limits: Limits
    has_tensorflow: bool  # the model runs on that back end only, so every layer for it may stay
    dissolved: set[Path] = field(default_factory=set)  # shared layers that no one nested model can stand for
    notes: dict[str, list[str]] = field(default_factory=dict)

    @cached_property
    def layers(self) -> dict[Path, Layer]:
        return dict(walk(self.network))

    def is_whole_model(self, path: Path) -> bool:
        """Whether it is a subclassed model, whose layers become the exported model's own."""
        layer = self.layers.get(path)
        return isinstance(layer, Composite) and layer.is_whole_model

    def note(self, scope: Scope, text: str) -> None:
        texts = self.notes.setdefault(scope_path(scope) or self.network.name, [])
        if text not in texts:
            texts.append(text)


class Stage(Lowering):
    def __init__(self, job: Job, scope: Scope = (), is_chain: bool = False, training: bool = False) -> None:
        super().__init__("float32", job.limits)
        self.job, self.scope, self.masks = job, scope, Masks(self, is_chain)
        self.depth = len(scope)
        self.training = self._starts_training = training
        self.boxes: dict[Path, dict[Hashable, Any]] = {}  # the nested models made so far for each layer
        self._shared: dict[Hashable, KerasLayer] = {}

    def nested(self, is_chain: bool = False) -> Self:
        """The graph of a model that stands for the layer at hand."""
        return type(self)(self.job, self.scope, is_chain, self.training)

    def note(self, text: str) -> None:
        self.job.note(self.scope, text)

    def note_rewriting(self, layer: Layer, obstacle: str) -> None:
        if not self.is_listed:
            return
        if layer.kind == "Lambda" or isinstance(layer, Composite):
            obstacle = "Keras's safe mode opens no code"
        elif layer.source_text() is not None:
            obstacle = "it is an operation"
        self.note(f"{obstacle}, so it is made of keras.ops nodes and stock layers")

    def shared(self, layer: KerasLayer) -> KerasLayer:
        """The object that earlier calls of the layer at hand have used, if they needed the same."""
        return self._shared.setdefault((self.path, repr(layer.entry())), layer)

    def call_keras(
        self,
        layer: KerasLayer,
        args: Sequence[Any],
        kwargs: Config,
        wanted: Sequence[Tensor],
        keeps_rows: bool = True,
    ) -> Sequence[Tensor]:
        if self.training != self._starts_training or self.never_trains:
            kwargs = {**kwargs, "training": self.training}
        if kwargs.get("training"):
            self.note("it is called with training=True, which `predict` heeds from Keras 3.16 on")
        if valid_name(layer) != layer.name:
            self.note(f"it is named {valid_name(layer)!r}, since Keras 3 allows fewer signs")
        return call_layer(self, layer, args, kwargs, [y.type for y in wanted], keeps_rows)

    @property
    def is_listed(self) -> bool:
        """Whether the layer at hand is one that the author named, and not a part of a stock layer."""
        if len(self.scope) == 1 or self.scope[-2].is_model:
            return True
        owner = self.job.layers.get(self.path[:-1])
        return isinstance(owner, Composite) and not isinstance(owner, Cell)

    def names_inside(self, scope: Scope) -> list[str]:
        """Those that lead from this model to a place in it."""
        start = self.depth or int(self.job.is_whole_model((scope[0].name,)))
        return [frame.name for frame in scope[start:] if frame.name]

    def keras_name(self) -> str:
        innermost = next(frame.name for frame in reversed(self.scope) if frame.name)
        return "_".join(self.names_inside(self.scope)) or innermost

    def model_settings(self, scope: Scope | None = None) -> Config:
        is_frozen = any(frame.is_frozen for frame in (self.scope if scope is None else scope))
        return {"trainable": self.job.network.trainable and not is_frozen}

    def layer_settings(self, scope: Scope | None = None) -> Config:
        return {**self.model_settings(scope), "dtype": self.float_dtype}
