"""Relatives of Dense and Embedding: general products, quantized forms and fixed random features."""

import string

from kimport.errors import InvalidFileError, UnsupportedError, format_shape
from kimport.graph import Dim, ShapeError, Tensor, ops, require_rank
from kimport.layers.activations import ActivationField, activate
from kimport.layers.base import Layer, Positive
from kimport.layers.lowering import Lowering
from kimport.layers.quantization import Product, Quantizable, nibbles, stored_codes


class EinsumDense(Quantizable, frozen=True):
    equation: str
    output_shape: Positive | tuple[Positive | None, ...]  # without the batch, or what `...` stands for
    activation: ActivationField = "linear"
    bias_axes: str | None = None

    keras_classes = {"EinsumDense": {}}

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        product, elided = self._spelled_out(x)
        stated = self.output_shape if isinstance(self.output_shape, tuple) else (self.output_shape,)
        named = [letter for letter in product.result[1:] if letter not in elided]
        if len(stated) < len(named):
            raise ShapeError(f"has an output shape of {stated}, which does not fit {self.equation!r}")
        sizes: dict[str, Dim] = dict(zip(named, stated, strict=False))
        sizes |= {letter: size for letter, size in zip(product.x, x.shape, strict=True) if size is not None}
        kernel_shape = [sizes.get(letter) for letter in product.kernel]
        bias_shape = None
        if self.bias_axes is not None:
            first = min(product.result.index(letter) for letter in self.bias_axes)
            bias_shape = [
                sizes[letter] if letter in self.bias_axes else 1 for letter in product.result[first:]
            ]
        y = product.of(graph, *self.operands(graph, x, product, kernel_shape, bias_shape))
        return activate(graph, self.activation, y)

    def _spelled_out(self, x: Tensor) -> tuple[Product, str]:
        """The equation with letters in place of `...`, and those letters."""
        terms = self.equation.replace(" ", "").replace("->", ",").split(",")
        if len(terms) != 3:
            raise InvalidFileError(f"{self.equation!r} is no equation of an input and a kernel")
        spare = "".join(letter for letter in string.ascii_letters if letter not in self.equation)
        elided = spare[: max(x.rank - len(terms[0].replace("...", "")), 0)]
        product = Product(*(term.replace("...", elided) for term in terms))
        if len(product.x) != x.rank:
            raise ShapeError(f"cannot apply {self.equation!r} to {format_shape(x.shape)}")
        return product, elided


class QuantizedDense(Quantizable, frozen=True):
    """The dialects choose this over Dense by the layer's dtype policy."""

    units: Positive
    activation: ActivationField = "linear"
    use_bias: bool = True

    masks = "keep"

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        rows = string.ascii_lowercase[: x.rank - 1]
        bias_shape = [self.units] if self.use_bias else None
        product = Product(f"{rows}I", "IO", f"{rows}O")
        operands = self.operands(graph, x, product, (x.shape[-1], self.units), bias_shape, scale_rank=1)
        return activate(graph, self.activation, graph.linear(*operands))


class TernaryDense(QuantizedDense, frozen=True):
    """Uses the sign of each weight beyond a threshold, which by default also sets their scale."""

    threshold: float | None = None

    keras_classes = {"TernaryDense": {}}

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        if self.quantization:
            return super().lower(graph, x)
        # In float32, so that a narrow type moves no weight across the threshold.
        kernel = graph.weight("kernel", (x.shape[-1], self.units), "glorot", dtype="float32")
        magnitude = graph.math("abs", kernel)
        mean = graph.reduce("mean", magnitude, (0, 1))
        level, threshold = (mean, 0.5 * mean) if self.threshold is None else (1.0, self.threshold)
        ternary = graph.where(magnitude > threshold, graph.math("sign", kernel) * level, 0)
        y = graph.linear(x, graph.to_float(ternary), graph.bias([self.units], self.use_bias))
        return activate(graph, self.activation, y)


class ReversibleEmbedding(Quantizable, frozen=True):
    """An embedding that also maps vectors back to logits. It stands in for a quantized Embedding too."""

    input_dim: Positive
    output_dim: Positive
    mask_zero: bool = False
    tie_weights: bool = True
    logit_soft_cap: float | None = None

    keras_classes = {"ReversibleEmbedding": {}}
    keras_keys = {"input_length": None, "reverse_dtype": None}
    masks = "own"
    casts_inputs = False

    def lower(self, graph: Lowering, x: Tensor, reverse: bool = False) -> Tensor:
        table = self._table(graph, "embeddings", (self.input_dim, self.output_dim), 1)
        if self.tie_weights:
            kernel = graph.transpose(table, (1, 0))
        else:
            kernel = self._table(graph, "reverse_embeddings", (self.output_dim, self.input_dim), 0)
        if not reverse:
            y = graph.apply(ops.Embedding(), graph.in_range(x, self.input_dim, from_end=True), table)
            return y.with_mask(graph.math("not_equal", x, 0) if self.mask_zero else None)
        logits = graph.linear(self.rounded(graph, graph.to_float(x), [-1]), kernel)
        cap = self.logit_soft_cap
        return logits if cap is None else graph.math("tanh", logits / cap) * cap

    def _table(self, graph: Lowering, name: str, shape: tuple[int, int], width_axis: int) -> Tensor:
        if self.quantization is None:
            return graph.weight(name, shape, "glorot")
        if self.quantization == "int8":
            codes = graph.to_float(stored_codes(graph, name, shape))
        elif self.quantization in ("int4", "int4_rows"):
            codes = nibbles(graph, name, shape, width_axis)
        else:
            raise UnsupportedError(f"an embedding cannot be quantized to {self.quantization}")
        return self.scaled(graph, codes, name, width_axis, "g_idx")


class RandomFourierFeatures(Layer, frozen=True):
    output_dim: Positive

    keras_classes = {"RandomFourierFeatures": {}}
    keras_keys = {"scale": None}  # only the first value of kernel_scale

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        require_rank(x, 2)
        kernel = graph.weight("unscaled_kernel", (x.shape[1], self.output_dim), "glorot", trainable=False)
        bias = graph.weight("bias", [self.output_dim], trainable=False)
        angles = graph.linear(x, 1 / graph.weight("kernel_scale", [1], "ones") * kernel, bias)
        return graph.to_float(graph.math("cos", graph.widen(angles)))
