"""tf.signal: windows and Fourier transforms, as products with constant matrices."""

import math
from collections.abc import Callable

import numpy as np

from kimport.graph import Array, Tensor
from kimport.layers.audio import WINDOW_MEANS
from kimport.layers.functions import conversion as to
from kimport.layers.functions.complex_numbers import as_complex
from kimport.layers.functions.context import Complex, Context, DType, Untranslatable
from kimport.layers.functions.linear import dot
from kimport.layers.functions.names import call
from kimport.layers.functions.shaping import roll
from kimport.layers.functions.spatial import frame
from kimport.layers.functions.table import Table, choose

TABLE = Table()
offer = TABLE.offer

MAX_LENGTH = 4096  # of a transform, whose matrix has the square of that many values


def _count(context: Context, length: int, rows: int = 1) -> int:
    if not 0 < min(length, rows) <= max(length, rows) <= MAX_LENGTH:
        raise Untranslatable(f"only lengths from 1 to {MAX_LENGTH} are supported")
    context.spend(length * rows // 256)
    return length


@offer("tf.signal.hann_window", "window_length, periodic, dtype", low=WINDOW_MEANS["hann"])
@offer("tf.signal.hamming_window", "window_length, periodic, dtype", low=WINDOW_MEANS["hamming"])
def window(
    context: Context, length: int, periodic: bool = True, dtype: DType | None = None, *, low: float
) -> Tensor:
    steps, period = np.arange(_count(context, length)), length - 1 + (periodic and length % 2 == 0)
    values = low - (1 - low) * np.cos(2 * math.pi * steps / period) if period else np.ones(length)
    return context.graph.constant(values, dtype or context.graph.float_dtype)


def _waves(context: Context, x: Tensor, length: int, bins: int) -> Complex:
    """The transform of a real last axis, which is cut or padded with zeros to `length`."""
    graph = context.graph
    x = graph.slice(graph.as_floats(x), -1, None, length)
    steps = _count(context, to.integer(context, graph.size(x, -1)), bins)
    turns = np.outer(np.arange(steps), np.arange(bins)) % length * (-2 * math.pi / length)
    rows = graph.expand_dims(x, range(2 - x.rank))
    real, imaginary = (
        graph.squeeze(graph.matmul(rows, w), range(2 - x.rank)) for w in (np.cos(turns), np.sin(turns))
    )
    return Complex(real, imaginary)


@offer("tf.signal.rfft tf1.spectral.rfft raw.RFFT", "input_tensor, fft_length")
def real_transform(context: Context, x: Tensor, length: list[int] | None = None) -> Complex:
    (size,) = length or [to.integer(context, context.graph.size(x, -1))]
    return _waves(context, x, size, size // 2 + 1)


@offer("tf.signal.fft tf1.{,spectral.}fft raw.FFT", "input", axes=(-1,))
@offer("tf.signal.fft2d tf1.{,spectral.}fft2d raw.FFT2D", "input", axes=(-1, -2))
def transform(context: Context, x: object, *, axes: tuple[int, ...]) -> Complex:
    graph, z = context.graph, as_complex(context, x)
    for axis in axes:
        size = to.integer(context, graph.size(z.real, axis))
        a, b = (
            _waves(context, graph.move_axis(part, axis, -1), size, size) for part in (z.real, z.imaginary)
        )
        z = Complex(
            *(graph.move_axis(part, -1, axis) for part in (a.real - b.imaginary, a.imaginary + b.real))
        )
    return z


@offer("tf.signal.ifft tf1.{,spectral.}ifft", "input", axes=(-1,))
@offer("tf.signal.ifft2d tf1.{,spectral.}ifft2d", "input", axes=(-1, -2))
def inverse_transform(context: Context, x: object, *, axes: tuple[int, ...]) -> Complex:
    """The forward transform, with the parts swapped before and after."""
    z = as_complex(context, x)
    swapped = transform(context, Complex(z.imaginary, z.real), axes=axes)
    count = math.prod(to.integers(context, [context.graph.size(z.real, axis) for axis in axes]))
    return Complex(swapped.imaginary / count, swapped.real / count)


@offer("tf.signal.irfft tf1.spectral.irfft", "input_tensor, fft_length")
def inverse_real_transform(context: Context, x: object, length: list[int] | None = None) -> Tensor:
    """Each bin stands for its mirror image too, unless it is its own."""
    graph, z = context.graph, as_complex(context, x)
    bins = to.integer(context, graph.size(z.real, -1))
    (size,) = length or [2 * (bins - 1)]
    counts = np.arange(_count(context, min(bins, size // 2 + 1), size))
    z = z.each(lambda part: graph.slice(part, -1, None, len(counts)) * ((1 + (2 * counts % size > 0)) / size))
    return _waves(context, z.real, size, size).real + _waves(context, z.imaginary, size, size).imaginary


@offer("tf.signal.fftshift", "x, axes", sign=1)
@offer("tf.signal.ifftshift", "x, axes", sign=-1)
def centre(context: Context, x: Tensor, axes: list[int] | None = None, *, sign: int) -> Tensor:
    axes = list(range(x.rank)) if axes is None else axes
    return roll(context, x, [sign * (context.graph.size(x, axis) // 2) for axis in axes], axes)


@offer("ops.fft", "x", how=transform, axes=(-1,))
@offer("ops.fft2", "x", how=transform, axes=(-1, -2))
@offer("ops.ifft2", "x", how=inverse_transform, axes=(-1, -2))
def transform_parts(
    context: Context, parts: list[Tensor], *, how: Callable[..., Complex], axes: tuple[int, ...]
) -> tuple[Tensor, Tensor]:
    """Keras 3 takes and returns a spectrum as its two parts."""
    z = how(context, Complex(*parts), axes=axes)
    return z.real, z.imaginary


@offer("ops.rfft", "x, fft_length")
def real_transform_parts(
    context: Context, x: Tensor, length: list[int] | None = None
) -> tuple[Tensor, Tensor]:
    z = real_transform(context, x, length)
    return z.real, z.imaginary


@offer("ops.stft", "x, sequence_length, sequence_stride, fft_length, window, center")
def short_time_transform_parts(
    context: Context, x: Tensor, length: int, step: int, size: int, taper: str | None = "hann",
    centred: bool = True,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    graph, weights = context.graph, np.ones(_count(context, size))
    if taper is not None:
        low = choose(taper, WINDOW_MEANS, "the window")
        weights = low - (1 - low) * np.cos(2 * math.pi * np.arange(_count(context, length)) / length)
        weights = np.pad(weights, ((size - length) // 2, (size - length + 1) // 2))
    x = graph.pad_axis(x, -1, (size // 2 * centred,) * 2, "reflect")
    return real_transform_parts(context, frame(context, x, size, step) * weights)


@offer("tf.signal.dct tf1.spectral.dct", "input, !type=2, !n=None, !axis=-1, norm")
@offer("tf.signal.mfccs_from_log_mel_spectrograms", "log_mel_spectrograms", norm="cepstrum")
def cosine_transform(context: Context, x: Tensor, norm: str | None = None) -> Tensor:
    graph = context.graph
    size = to.integer(context, graph.size(x, -1))
    steps = np.arange(_count(context, size, size))
    waves = 2 * np.cos(math.pi / size * np.outer(steps + 0.5, steps))
    if norm is not None:
        waves /= math.sqrt(2 * size)
        waves[:, 0] *= choose(norm, {"ortho": math.sqrt(0.5), "cepstrum": 1}, "the norm")
    return dot(graph, x, graph.constant(waves, x.dtype))


@offer(
    "tf.signal.stft tf1.contrib.signal.stft",
    "signals, frame_length, frame_step, fft_length, window_fn, pad_end",
)
def short_time_transform(
    context: Context, x: Tensor, length: int, step: int, fft_length: int | None = None,
    window_function: object = "tf.signal.hann_window", pad_end: bool = False,
) -> Complex:  # fmt: skip
    frames = frame(context, x, _count(context, length), step, pad_end)
    if window_function is not None:
        frames = frames * to.tensor(
            context, call(context, window_function, length, dtype=DType(frames.dtype))
        )
    return real_transform(context, frames, [fft_length or 1 << (length - 1).bit_length()])


@offer(
    "tf.signal.linear_to_mel_weight_matrix",
    "num_mel_bins, num_spectrogram_bins, sample_rate, lower_edge_hertz, upper_edge_hertz, dtype",
)
def mel_matrix(
    context: Context, bands: int = 20, bins: int = 129, rate: float = 8000, lowest: float = 125.0,
    highest: float = 3800.0, dtype: DType | None = None,
) -> Tensor:  # fmt: skip
    def mel(hertz: Array | float) -> Array:
        return np.asarray(1127 * np.log1p(hertz / 700))

    if not 0 <= lowest < highest <= rate / 2 < math.inf:
        raise Untranslatable("the bands must lie between 0 and half the sample rate")
    centres = mel(np.linspace(0, rate / 2, _count(context, bins, bands)))[:, None]
    edges = np.linspace(mel(lowest), mel(highest), bands + 2)
    weights = np.maximum(0, 1 - np.abs(centres - edges[1:-1]) / (edges[1] - edges[0]))
    weights[0] = 0
    return context.graph.constant(weights, dtype or context.graph.float_dtype)


@offer("tf.signal.overlap_and_add", "signal, frame_step")
def overlap_and_add(context: Context, frames: Tensor, step: int) -> Tensor:
    """Each frame is cut into pieces of one step. Piece k of a frame lands k steps later."""
    graph, length = context.graph, frames.shape[-1]
    if length is None or step < 1:
        raise Untranslatable("it needs frames of a known length, and a positive step")
    *outer, count, _ = graph.sizes(frames)
    pieces, untouched = -(-length // step), [(0, 0)] * len(outer)
    frames = graph.pad(frames, [*untouched, (0, 0), (0, pieces * step - length)])
    total = graph.tensor(0.0)
    for k in context.repeat(pieces):
        piece = graph.slice(frames, frames.rank - 1, k * step, (k + 1) * step)
        total = total + graph.pad(piece, [*untouched, (k, pieces - 1 - k), (0, 0)])
    signal = graph.reshape(total, [*outer, (count + pieces - 1) * step])
    return graph.slice(signal, signal.rank - 1, None, (length - pieces * step) or None)
