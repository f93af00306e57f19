"""Lower a model once more, to a graph in which each layer that Keras has is a call of that layer.

A layer becomes the first of these that is exact: a stock layer; a nested model under its name, made of
nodes and stock layers; or those nodes in its parent.
"""

from typing import Any

from kimport.backends.keras.loops import written_out
from kimport.backends.keras.nesting import as_distributed, as_nested
from kimport.backends.keras.nodes import Inexpressible
from kimport.backends.keras.stage import Job, Stage
from kimport.backends.keras.stock_calls import as_stock
from kimport.graph import Scope, Tensor, ops
from kimport.layers.base import Layer, walk
from kimport.layers.nests import leaves, refill
from kimport.layers.recurrent import RNN
from kimport.layers.wrappers import TimeDistributed


class Staging(Stage):
    def __init__(self, job: Job, scope: Scope = (), is_chain: bool = False, training: bool = False) -> None:
        super().__init__(job, scope, is_chain, training)
        self._is_plain = False
        self._twins: dict[Tensor, list[Tensor]] = {}  # the tensors that were one and the same in the original

    def lower(self, layer: Layer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._is_plain:
            return super().lower(layer, args, kwargs)
        states, erased = list(self.states), len(self.erased_masks)
        outputs = self._plainly(layer, args, kwargs)
        self.states = states
        self.erased_masks += [twin for x in self.erased_masks[erased:] for twin in self._twins.get(x, ())]
        wanted = leaves(outputs, Tensor)
        loops = [] if layer.is_model else [inner for _, inner in walk(layer) if isinstance(inner, RNN)]
        if any(any(state) for loop in loops for state in loop.stored_states):  # the proof does not see it
            raise Inexpressible(
                self.scope, "goes on from a stored state, and a .keras file has no room for one"
            )
        if (
            isinstance(layer, RNN)
            and layer.stateful
            and layer.masked_output == "state"
            and wanted[0].mask is not None
        ):
            self.note("masked steps that begin a batch give its state on JAX, but zeros elsewhere")
        if self.path in self.job.dissolved:
            self.note("its calls need different nested models, so its layers are in its parent")
        if isinstance(layer, TimeDistributed):
            made = as_distributed(self, layer, args, kwargs, wanted)
        else:
            made = None if layer.is_model else as_stock(self, layer, args, kwargs, wanted)
        made = made or as_nested(self, layer, args, kwargs, wanted)
        if made is None:
            return written_out(layer, self, *args, **kwargs)
        for new, old in zip(made, wanted, strict=True):
            source = old.behind(ops.Dropout)
            self._twins[new] = self._twins.setdefault(source, [source])
            self._twins[new].append(new)
        return refill(
            outputs, Tensor, (new.with_mask(old.mask) for new, old in zip(made, wanted, strict=True))
        )

    def _plainly(self, layer: Layer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The original's own operations. They give the types, and the masks that later layers need."""
        self._is_plain = True
        try:
            return super().lower(layer, args, kwargs)
        finally:
            self._is_plain = False
