"""Give each Keras layer the mask that it had in the original, whatever Keras 3 would carry to it.

Releases and back ends carry masks in different ways. So Keras's own is used only where all agree on it.
Elsewhere the mask is computed by nodes and passed as an argument, or a copy of the input sheds it.
"""

from collections.abc import Sequence
from enum import Enum

from kimport.backends.keras.nodes import LayerCall, Unmasked
from kimport.graph import Builder, Tensor, ops


class Unknown(Enum):
    MASK = "a mask or none, by release and back end"


Carried = Tensor | Unknown | None

_MAKE_MASKS = ("Embedding", "ReversibleEmbedding", "Masking")
_KEEP_MASKS = (
    *("Activation", "ELU", "LeakyReLU", "PReLU", "ReLU"),
    *("AlphaDropout", "Dropout", "GaussianDropout", "GaussianNoise", "SpatialDropout1D"),
    *("ActivityRegularization", "BatchNormalization", "Dense", "Identity", "LayerNormalization"),
)
_END_MASKS = ("Conv", "SeparableConv", "DepthwiseConv", "MaxPooling", "AveragePooling")


class Masks:
    """The masks that Keras attaches to the tensors of one model."""

    def __init__(self, graph: Builder, is_chain: bool) -> None:
        self.graph = graph
        # Before 3.16, a mask that a layer takes unasked adds nodes to the model as it loads. Among branches
        # these can change the order of the layers, and so which weights each gets.
        self.is_chain = is_chain
        self.known: dict[Tensor, Carried] = {}

    def on(self, x: Tensor) -> Carried:
        """A node that moves nothing may hand back the very tensor, with its mask."""
        source = x
        while source not in self.known:
            operands = source.node.operands
            is_new = isinstance(source.node.op, ops.Elementwise | Unmasked | LayerCall)
            if is_new or not operands or operands[0].shape != x.shape:
                return None
            source = operands[0]
        carried = self.known[source]
        return carried if carried is None or source == x else Unknown.MASK

    def arrives(self, x: Tensor) -> bool:
        """Whether Keras can be left to bring the mask that x has."""
        if x.mask is None or self.on(x) != x.mask:
            return False
        return self.is_chain or isinstance(x.mask.node.op, ops.Input)

    def shed(self, x: Tensor) -> Tensor:
        return x if self.on(x) is None else self.graph.apply(Unmasked(), x)

    def follow(self, class_name: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        """Note what a stock layer's outputs carry. They have the masks that the original gave them."""
        first = inputs[0]
        is_masked = any(self.on(x) is not None or x.dtype == "bool" for x in inputs)
        for y in outputs:
            if class_name in _MAKE_MASKS and y.mask is not None:
                self.known[y] = y.mask
            elif class_name in _KEEP_MASKS and len(inputs) == 1:
                self.known[y] = self.on(first)
            elif is_masked and (y.rank > 2 or first.rank <= 2):
                is_ended = class_name.startswith(_END_MASKS) and "LSTM" not in class_name
                self.known[y] = None if is_ended else Unknown.MASK
