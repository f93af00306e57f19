"""Keras 3's quantized weights. `params` holds them as stored; each becomes floats in the graph."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from kimport.errors import UnsupportedError
from kimport.graph import Builder, Dim, ShapeError, Tensor
from kimport.graph.ops import Clip
from kimport.layers.base import Layer, Positive
from kimport.layers.lowering import Lowering

# `int4_rows` is the first form of int4, which packs neighbours along the input axis, not the output axis.
Quantization = Literal["int8", "int4", "int4_rows", "float8", "ternary"]

_FLOAT8_MAX = 448.0


class Product(NamedTuple):
    """An einsum of an input and a kernel, one letter an axis."""

    x: str
    kernel: str
    result: str

    def of(self, graph: Builder, x: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
        y = graph.einsum(f"{self.x},{self.kernel}->{self.result}", x, kernel)
        return y if bias is None else y + bias

    def summed(self, term: str) -> list[int]:
        return [axis for axis, letter in enumerate(term) if letter not in self.result]


class Quantizable(Layer, frozen=True, kw_only=True):
    """A layer whose kernels may be quantized."""

    quantization: Quantization | None = None
    quantizes_inputs: bool = False  # rounds each input row to 8 bits, as Keras does at inference
    block_size: Positive | None = None  # int4: how many inputs share a scale and a zero point
    amax_history_length: Positive = 1024  # float8: of statistics that only training reads

    def operands(
        self,
        graph: Lowering,
        x: Tensor,
        product: Product,
        kernel_shape: Sequence[Dim],
        bias_shape: Sequence[Dim] | None,
        prefix: str = "",
        scale_rank: int | None = None,
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """The input, kernel and bias of a product, as floats that have been rounded as Keras rounds them.

        Keras stores an int8 scale as the result's last `scale_rank` axes, by default all.
        """
        if self.quantization in (None, "float8"):
            kernel = graph.weight(f"{prefix}kernel", kernel_shape, "glorot")
            bias = graph.bias(bias_shape or (), bias_shape is not None, f"{prefix}bias")
            return self._float8(graph, x, kernel, bias, prefix) if self.quantization else (x, kernel, bias)
        shape = [size for size in kernel_shape if size is not None]
        if len(shape) != len(kernel_shape):
            raise ShapeError(f"needs known sizes for its kernel, but the input leaves it {kernel_shape}")
        summed = product.summed(product.kernel)
        kernel = self._integers(graph, f"{prefix}kernel", shape, summed)
        bias = graph.bias(bias_shape or (), bias_shape is not None, f"{prefix}bias")
        if self.quantization == "ternary":
            kernel = kernel * statistic(graph, f"{prefix}kernel_scale", ())
        elif self.quantization == "int4":
            kernel = graph.reshape(self.scaled(graph, kernel, f"{prefix}kernel", 0, f"{prefix}g_idx"), shape)
        else:
            kernel = kernel / _kernel_scale(graph, f"{prefix}kernel_scale", product, shape, scale_rank)
        return self.rounded(graph, x, product.summed(product.x)), kernel, bias

    def rounded(self, graph: Builder, x: Tensor, axes: Sequence[int]) -> Tensor:
        if not self.quantizes_inputs:
            return x
        wide = graph.widen(x)
        scale = 127 / (graph.reduce("max", graph.math("abs", wide), axes, keepdims=True) + 1e-7)
        return graph.cast(graph.math("round", wide * scale) / scale, x.dtype)

    def scaled(self, graph: Lowering, codes: Tensor, name: str, axis: int, groups_name: str) -> Tensor:
        """A matrix of integers as real values. `axis` is the one along which values share a scale."""
        if self.block_size is None:
            scale = statistic(graph, f"{name}_scale", [codes.shape[1 - axis]])
            return codes / graph.expand_dims(scale, axis)
        shape = [-(-(n or 0) // self.block_size) if a == axis else n for a, n in enumerate(codes.shape)]
        scale, zero = statistic(graph, f"{name}_scale", shape), stored_codes(graph, f"{name}_zero", shape)
        groups = statistic(graph, groups_name, [codes.shape[axis]], "float32")
        return (codes - graph.gather(graph.to_float(zero), groups, axis)) * graph.gather(scale, groups, axis)

    def _integers(self, graph: Lowering, name: str, shape: list[int], summed: list[int]) -> Tensor:
        if self.quantization == "int8":
            return graph.to_float(stored_codes(graph, name, shape))
        if self.quantization == "int4_rows":
            return nibbles(graph, name, shape, summed[0])
        if self.quantization == "int4":
            rows = math.prod(shape[axis] for axis in summed)
            return nibbles(graph, name, [rows, math.prod(shape) // rows], 1)
        if len(shape) != 2:
            raise UnsupportedError("only a matrix can be ternary")
        return graph.to_float(_digits(graph, name, shape, 1, base=3, count=5, dtype="uint8") - 1)

    def _float8(
        self, graph: Lowering, x: Tensor, kernel: Tensor, bias: Tensor | None, prefix: str
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        scales = {}
        for name in ("inputs", "kernel", "outputs_grad"):
            scales[name] = graph.weight(f"{prefix}{name}_scale", (), "ones")
            graph.weight(f"{prefix}{name}_amax_history", [self.amax_history_length])

        def to_float8(values: Tensor, scale: Tensor) -> Tensor:
            clipped = graph.apply(Clip(-_FLOAT8_MAX, _FLOAT8_MAX), values / scale)
            return _round_mantissa(graph, clipped, 3, range(-6, 9)) * scale

        if bias is not None:  # Keras passes it through bfloat16
            bias = _round_mantissa(graph, bias, 7, range(-100, 100))
        return to_float8(x, scales["inputs"]), to_float8(kernel, scales["kernel"]), bias


def statistic(graph: Lowering, name: str, shape: Sequence[Dim], dtype: str | None = None) -> Tensor:
    return graph.weight(name, shape, "ones", trainable=False, dtype=dtype)


def stored_codes(graph: Lowering, name: str, shape: Sequence[Dim], dtype: str = "int8") -> Tensor:
    return graph.weight(name, shape, trainable=False, dtype=dtype)


def nibbles(graph: Lowering, name: str, shape: Sequence[int], axis: int) -> Tensor:
    """A weight of signed 4-bit integers, stored two a byte along `axis`, as floats."""
    return graph.to_float((_digits(graph, name, shape, axis, base=16, count=2, dtype="int8") + 8) % 16 - 8)


def _digits(
    graph: Lowering, name: str, shape: Sequence[int], axis: int, *, base: int, count: int, dtype: str
) -> Tensor:
    """Unpack a weight whose bytes hold `count` digits each, the lowest first."""
    packed = [-(-size // count) if a == axis else size for a, size in enumerate(shape)]
    stored = graph.cast(stored_codes(graph, name, packed, dtype), "int32")
    digits = graph.stack([stored // base**place % base for place in range(count)], axis + 1)
    packed[axis] *= count
    return graph.slice(graph.reshape(digits, packed), axis, 0, shape[axis])


def _kernel_scale(graph: Lowering, name: str, product: Product, shape: list[int], rank: int | None) -> Tensor:
    """A scale that is stored with the axes of the product's result, given the kernel's axes."""
    sizes = dict(zip(product.kernel, shape, strict=True))
    letters = product.result[-(rank or len(product.result)) :]
    scale = statistic(graph, name, [sizes.get(letter, 1) for letter in letters])
    scale = graph.squeeze(scale, [axis for axis, letter in enumerate(letters) if letter not in sizes])
    kept = [letter for letter in letters if letter in sizes]
    scale = graph.transpose(scale, [kept.index(letter) for letter in product.kernel if letter in kept])
    return graph.expand_dims(scale, product.summed(product.kernel))


def _round_mantissa(graph: Builder, x: Tensor, bits: int, exponents: range) -> Tensor:
    """The nearest value of a narrow float type. Composed, since few runtimes have such types."""
    wide = graph.widen(x)
    magnitude = graph.apply(Clip(2.0 ** exponents[0], 2.0 ** exponents[-1]), graph.math("abs", wide))
    exponent = graph.math("floor", graph.math("log", magnitude) / math.log(2))
    steps = graph.constant(np.ldexp(1.0, np.array(exponents) - bits), wide.dtype)
    step = graph.gather(steps, graph.math("maximum", exponent - exponents[0], 0), 0)
    return graph.cast(graph.math("round", wide / step) * step, x.dtype)
