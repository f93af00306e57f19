"""What is left of a model after a cut."""

from kimport.layers.network import Input, Network


class MaskedInput(Input, frozen=True):
    """Stands for a tensor that had a Keras mask over its first `mask_rank` axes."""

    mask_rank: int = 2


class Part(Network, frozen=True):
    """A network whose predictions carry their masks, so that the part after it can go on with them."""
