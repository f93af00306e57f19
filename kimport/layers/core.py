"""Dense layers, embeddings, and the layers that make masks."""

from kimport.graph import Tensor, ops, require_rank
from kimport.layers.activations import ActivationField, activate
from kimport.layers.base import Layer, Positive
from kimport.layers.lowering import Lowering


class Dense(Layer, frozen=True):
    units: Positive
    activation: ActivationField = "linear"
    use_bias: bool = True

    keras_classes = {"Dense": {}, "TimeDistributedDense": {}}
    masks = "keep"

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        kernel = graph.weight("kernel", (x.shape[-1], self.units), "glorot")
        return activate(
            graph, self.activation, graph.linear(x, kernel, graph.bias([self.units], self.use_bias))
        )


class MaxoutDense(Layer, frozen=True):
    units: Positive
    pieces: Positive = 4
    use_bias: bool = True

    keras_classes = {"MaxoutDense": {}}
    keras_keys = {"nb_feature": "pieces"}

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        require_rank(x, 2)
        y = graph.einsum(
            "bi,piu->bpu", x, graph.weight("kernel", (self.pieces, x.shape[1], self.units), "glorot")
        )
        bias = graph.bias((self.pieces, self.units), self.use_bias)
        return graph.reduce("max", y if bias is None else y + bias, 1)


class Highway(Layer, frozen=True):
    activation: ActivationField = "linear"
    use_bias: bool = True

    keras_classes = {"Highway": {}}
    keras_keys = {"transform_bias": None}

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        width = x.shape[-1]
        kernel, gate_kernel = (
            graph.weight(name, (width, width), "glorot") for name in ("kernel", "gate/kernel")
        )
        bias, gate_bias = (graph.bias([width], self.use_bias, name) for name in ("bias", "gate/bias"))
        gate = graph.activate("sigmoid", graph.linear(x, gate_kernel, gate_bias))
        return gate * activate(graph, self.activation, graph.linear(x, kernel, bias)) + (1 - gate) * x


class Embedding(Layer, frozen=True):
    input_dim: Positive
    output_dim: Positive
    mask_zero: bool = False
    counts_from_end: bool = True  # whether a negative token does; if not, it is out of range

    keras_classes = {"Embedding": {}}
    keras_keys = {"input_length": None, "dropout": None, "sparse": None}
    masks = "own"
    casts_inputs = False

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        table = graph.weight("embeddings", (self.input_dim, self.output_dim), "glorot")
        tokens = graph.in_range(x, self.input_dim, from_end=self.counts_from_end)
        y = graph.apply(ops.Embedding(), tokens, table)
        return y.with_mask(graph.math("not_equal", x, 0) if self.mask_zero else None)


class Masking(Layer, frozen=True):
    """Masks and zeroes each step whose features all equal `mask_value`."""

    mask_value: float | tuple[float, ...] = 0.0  # for all features, or for each

    keras_classes = {"Masking": {}}
    masks = "own"
    casts_inputs = False  # a narrow float type would round values onto the mask value

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        value = self.mask_value
        padding = (
            graph.along(graph.constant(value), [x.rank - 1], x.rank) if isinstance(value, tuple) else value
        )
        mask = graph.reduce("any", graph.math("not_equal", x, padding), -1)
        y = x if self.mask_value == 0 else graph.where(graph.expand_dims(mask, -1), x, 0)
        return graph.to_float(y).with_mask(mask)
