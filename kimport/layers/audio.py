"""Spectrograms. The short-time Fourier transform is a strided convolution, which every back end has."""

import math
from typing import Literal

from kimport.errors import format_shape
from kimport.graph import Builder, ShapeError, Tensor, ops, require_rank
from kimport.layers.base import DataFormat, Layer, Positive
from kimport.layers.lowering import Lowering

_EPSILON = 1e-7
WINDOW_MEANS = {"hann": 0.5, "hamming": 0.54}


def _frames(graph: Builder, signals: Tensor, kernel: Tensor, step: int, padding: ops.Padding) -> Tensor:
    """(..., samples) to (..., bins, frames), for a kernel of (bins, 1, samples)."""
    *leading, samples = graph.sizes(signals)
    flat = graph.reshape(signals, [math.prod(leading), 1, samples])
    y = graph.apply(ops.Conv((step,), (1,), padding, channels_last=False), flat, kernel, None)
    return graph.reshape(y, [*leading, *graph.sizes(y)[1:]])


def _mel(hertz: float) -> float:
    return math.log1p(hertz / 700)  # its usual factor cancels out


class MelSpectrogram(Layer, frozen=True):
    """(batch, samples) to (batch, mel bins, frames). `top_db` counts from the loudest of the whole batch."""

    fft_length: Positive = 2048
    sequence_stride: Positive = 512
    sequence_length: Positive | None = None
    window: Literal["hann", "hamming"] | tuple[float, ...] | None = "hann"
    sampling_rate: float = 16000
    num_mel_bins: Positive = 128
    min_freq: float = 20.0
    max_freq: float | None = None
    power_to_db: bool = True
    top_db: float = 80.0
    mag_exp: float = 2.0
    min_power: float = 1e-10
    ref_power: float = 1.0

    keras_classes = {"MelSpectrogram": {}}
    casts_inputs = False  # powers span more than a narrow float type holds

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        x = graph.cast(x, "float64" if graph.float_dtype == "float64" else "float32")
        x = graph.pad_axis(x, -1, (self.fft_length // 2,) * 2, "reflect")
        parts = _frames(graph, x, self._fourier_kernel(graph, x.dtype), self.sequence_stride, ((0, 0),))
        real, imaginary = graph.split(parts, 2, -2)
        power = real * real + imaginary * imaginary
        power = power if self.mag_exp == 2 else power ** (self.mag_exp / 2)
        y = graph.einsum("...ft,fm->...mt", power, self._mel_filters(graph, x.dtype))
        if self.power_to_db:
            reference = 10 * math.log10(max(abs(self.ref_power), self.min_power))
            y = 10 / math.log(10) * graph.math("log", graph.math("maximum", y, self.min_power)) - reference
            y = graph.math("maximum", y, graph.reduce("max", y, range(y.rank)) - self.top_db)
        return graph.to_float(y)

    def _fourier_kernel(self, graph: Builder, dtype: str) -> Tensor:
        size = self.fft_length
        turns = graph.expand_dims(graph.range(size // 2 + 1), (1, 2)) * graph.range(size) % size
        angles = graph.cast(turns, dtype) * (2 * math.pi / size)
        waves = graph.concat([graph.math("cos", angles), graph.math("sin", angles)], 0)
        if self.window is None:
            return waves
        length = self.sequence_length or size
        if isinstance(self.window, tuple):
            window = graph.constant(self.window, dtype)
        else:
            phases = graph.cast(graph.range(length), dtype) * (2 * math.pi / length)
            mean = WINDOW_MEANS[self.window]
            window = mean - (1 - mean) * graph.math("cos", phases)
        before = (size - length) // 2
        return waves * graph.pad(window, [(before, size - length - before)])

    def _mel_filters(self, graph: Builder, dtype: str) -> Tensor:
        """(frequencies, mel bins): triangles whose peaks lie evenly on the mel scale."""
        bins = graph.cast(graph.expand_dims(graph.range(self.fft_length // 2 + 1), 1), dtype)
        mels = graph.math("log1p", bins * (self.sampling_rate / 2 / (self.fft_length // 2) / 700))
        lowest, highest = _mel(self.min_freq), _mel(self.max_freq or self.sampling_rate // 2)
        position = (mels - lowest) * ((self.num_mel_bins + 1) / (highest - lowest))
        distance = graph.math("abs", position - graph.cast(graph.range(self.num_mel_bins) + 1, dtype))
        return graph.where(bins > 0, graph.math("maximum", 1 - distance, 0), 0)


class STFTSpectrogram(Layer, frozen=True):
    """Its kernels are weights, so the window and its scaling are in them already."""

    mode: Literal["log", "magnitude", "psd", "real", "imag", "angle", "stft"] = "log"
    frame_length: Positive = 256
    frame_step: Positive | None = None
    fft_length: Positive | None = None
    padding: Literal["valid", "same"] = "valid"
    expand_dims: bool = False  # keeps channels and frequencies on axes of their own
    data_format: DataFormat = "channels_last"

    keras_classes = {"STFTSpectrogram": {}}
    keras_keys = dict.fromkeys(["window", "periodic", "scaling"])

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        require_rank(x, 3)
        last = self.data_format == "channels_last"
        signals = graph.move_axis(x, 2, 1) if last else x
        parts = [self._part(graph, signals, part) for part in ("real", "imag") if self._needs(part)]
        y = graph.to_float(parts[0] if len(parts) == 1 else self._combine(graph, *parts))
        if self.expand_dims:
            return graph.transpose(y, (0, 3, 2, 1) if last else (0, 1, 3, 2))
        batch, channels, bins, frames = graph.sizes(y)
        y = graph.reshape(y, [batch, channels * bins, frames])
        return graph.move_axis(y, 1, 2) if last else y

    def _needs(self, part: str) -> bool:
        return self.mode == part or self.mode not in ("real", "imag")

    def _part(self, graph: Lowering, signals: Tensor, part: str) -> Tensor:
        size = self.fft_length or 1 << (self.frame_length - 1).bit_length()
        kernel = graph.weight(f"{part}_kernel", (self.frame_length, 1, size // 2 + 1), layout="kernel")
        step = self.frame_step or self.frame_length // 2
        if step < 1:
            raise ShapeError(f"has no step between its frames of {format_shape(signals.shape)}")
        return graph.widen(
            _frames(graph, signals, kernel, step, "same" if self.padding == "same" else ((0, 0),))
        )

    def _combine(self, graph: Builder, real: Tensor, imaginary: Tensor) -> Tensor:
        if self.mode == "stft":
            return graph.concat([real, imaginary], 2)
        if self.mode == "angle":  # Keras's convolutions give no -0.0, so the sign of a zero does not count
            slope = graph.where(graph.math("equal", imaginary, 0), 0, imaginary / graph.math("abs", real))
            angle = graph.math("arctan", slope)
            return graph.where(real < 0, graph.where(imaginary < 0, -math.pi - angle, math.pi - angle), angle)
        power = real * real + imaginary * imaginary
        if self.mode == "psd":  # the bins between the first and the last stand for two frequencies each
            return power + graph.pad_axis(graph.slice(power, 2, 1, -1), 2, (1, 1))
        magnitude = graph.math("sqrt", graph.math("maximum", power, _EPSILON))
        return magnitude if self.mode == "magnitude" else graph.math("log", magnitude)
