"""Draw what layers compute for one example: feature maps of images, heat maps of sequences."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from kimport.data.dataset import Array
from kimport.data.images import geometry
from kimport.data.models import as_argument, in_keras_layout, input_slots, with_settings
from kimport.errors import InputError, import_extra, printable
from kimport.graph import Tensor, scope_path
from kimport.layers.base import walk
from kimport.layers.convolution import Convolution
from kimport.layers.lowering import LoweredCall
from kimport.layers.nests import leaves
from kimport.layers.recurrent import RNN, Bidirectional
from kimport.model import Model

if TYPE_CHECKING:
    from PIL.Image import Image

_WIDTH = 1024  # of a picture, in pixels
_TILE, _GAP = 62, 2
_COLUMNS = _WIDTH // (_TILE + _GAP)
_FEW_LAYERS = 16  # up to this many get two rows of channels
_MOST_LAYERS = 500  # keeps the sheet within what image viewers open
_HEAT_HEIGHT, _HEAT_CELL = 128, 24
_MARGIN, _CAPTION = 16, 22
# From low to high; lightness rises throughout, so the scale also reads in grey.
_SCALE = [(30, 16, 72), (56, 82, 140), (32, 144, 140), (110, 204, 90), (250, 232, 60)]
_NOT_FINITE = (230, 30, 90)


@dataclass(frozen=True)
class Picture:
    layer: str
    caption: str
    image: Image


def draw_layers(model: Model, inputs: Sequence[Array], row: int = 0) -> list[Picture]:
    """Each input image, each convolution and each layer that gives a sequence, for one row of the inputs."""
    import_extra("PIL", "images")
    arrays, model = in_keras_layout(model, inputs), with_settings(model, layout="keras")
    if not 0 <= row < len(arrays[0]):
        raise InputError(f"there is no row {row}: the input has {len(arrays[0])}, counted from 0")
    if model.rows_are_independent(as_argument(arrays)):
        arrays, row = [x[row : row + 1] for x in arrays], 0
    pictures = [
        _photograph(slot.name, np.moveaxis(x[row], 0, -1) if shape.channels_first else x[row])
        for slot, x in zip(input_slots(model), arrays, strict=True)
        if x.ndim == 4 and (shape := geometry(slot))
    ]
    calls: dict[str, LoweredCall] = {}
    for call in filter(_is_drawn, model.lowered.calls):
        calls.setdefault(scope_path(call.scope), call)
    firsts = {f"{path}@0:0": path for path in list(calls)[:_MOST_LAYERS]}
    values = model.activations(as_argument(arrays), list(firsts), batch_size=len(arrays[0])) if firsts else {}
    channels = _COLUMNS * (2 if len(calls) <= _FEW_LAYERS else 1)
    for name, path in firsts.items():
        if len(values[name]) == len(arrays[0]) and values[name].size:
            pictures.append(_draw(path, calls[path], values[name][row].astype(float), channels))
    return pictures


def _is_drawn(call: LoweredCall) -> bool:
    outputs = leaves(call.outputs, Tensor)
    if not call.scope[-1].name or not outputs or call.layer.is_model or "float" not in outputs[0].dtype:
        return False
    is_inner = len(call.scope) > 1 and not call.scope[-2].is_model  # its wrapper is drawn
    wraps_one = any(isinstance(inner, Convolution) for _, inner in call.layer.sublayers())
    is_chosen = wraps_one or isinstance(call.layer, Convolution | RNN | Bidirectional) or outputs[0].rank == 3
    return is_chosen and not is_inner


def _draw(path: str, call: LoweredCall, values: Array, channels: int) -> Picture:
    described = f"{call.layer.kind} {values.shape}, {_range(values)}"
    formats = (getattr(layer, "data_format", None) for _, layer in walk(call.layer))
    if "channels_first" in formats and values.ndim > 1:
        own_rank = leaves(call.outputs, Tensor)[0].rank - 1
        keeps_steps = not isinstance(call.layer, Convolution) and own_rank == call.inputs[0].rank - 1
        values = np.moveaxis(values, values.ndim - own_rank + keeps_steps, -1)
    if values.ndim <= 2:
        axes = "steps across, features down" if values.ndim == 2 else "features across"
        return Picture(
            path, f"{described}; {axes}", _heat_map(values.T if values.ndim == 2 else values[None])
        )
    sliced = "; the middle slice" * (values.ndim > 3)
    while values.ndim > 3:
        values = values[len(values) // 2]
    spread = np.nan_to_num(values, posinf=0, neginf=0).std(axis=(0, 1))
    shown = np.sort(np.argsort(-spread, kind="stable")[:channels])
    chosen = f"; the {len(shown)} channels that vary most" * (len(shown) < values.shape[-1])
    return Picture(path, described + sliced + chosen, _tiles([values[..., channel] for channel in shown]))


def _range(values: Array) -> str:
    finite = values[np.isfinite(values)]
    broken = f"{values.size - finite.size:,} values are not finite (red)"
    if not finite.size:
        return broken
    return f"{finite.min():.3g} to {finite.max():.3g}" + f", {broken}" * (finite.size < values.size)


def _unit_range(values: Array) -> Array:
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
    return np.asarray((values - low) / ((high - low) or 1))


def _coloured(values: Array, size: tuple[int, int]) -> Image:
    """A palette image: the scale, then the colours of NaN and of the background."""
    import PIL.Image

    levels = np.where(np.isfinite(values), _unit_range(values) * 253, 254).astype("uint8")
    image = PIL.Image.fromarray(levels).resize(size, PIL.Image.Resampling.NEAREST)
    image.putpalette(_palette())
    return image


def _palette() -> bytes:
    places = np.linspace(0, len(_SCALE) - 1, 254)
    scale = np.stack([np.interp(places, range(len(_SCALE)), part) for part in zip(*_SCALE, strict=True)], -1)
    return np.vstack([scale, _NOT_FINITE, (255, 255, 255)]).astype("uint8").tobytes()


def _fitted(height: int, width: int, side: int) -> tuple[int, int]:
    """(width, height) within a square, in proportion but never a thin line."""
    scale = side / max(height, width)
    return max(side // 6, round(scale * width)), max(side // 6, round(scale * height))


def _tiles(maps: Sequence[Array]) -> Image:
    """Each channel on a scale of its own, so that a faint one shows its pattern too."""
    import PIL.Image

    width, height = _fitted(maps[0].shape[0], maps[0].shape[1], _TILE)
    columns, rows = min(len(maps), _COLUMNS), math.ceil(len(maps) / _COLUMNS)
    image = PIL.Image.new("P", (columns * (width + _GAP) - _GAP, rows * (height + _GAP) - _GAP), 255)
    image.putpalette(_palette())
    for index, values in enumerate(maps):
        row, column = divmod(index, _COLUMNS)
        image.paste(_coloured(values, (width, height)), (column * (width + _GAP), row * (height + _GAP)))
    return image


def _heat_map(values: Array) -> Image:
    def side(count: int, most: int) -> int:
        return count * min(most // count, _HEAT_CELL) if count <= most else most

    return _coloured(values, (side(values.shape[1], _WIDTH), side(values.shape[0], _HEAT_HEIGHT)))


def _photograph(name: str, pixels: Array) -> Picture:
    import PIL.Image

    values = pixels.astype(float)
    levels = np.nan_to_num(255 * _unit_range(values), posinf=255, neginf=0).astype("uint8")
    image = PIL.Image.fromarray(levels[..., 0] if levels.shape[-1] == 1 else levels[..., :3])
    size = _fitted(image.height, image.width, 2 * _TILE + _GAP)
    return Picture(
        name, f"input {pixels.shape}, {_range(values)}", image.resize(size, PIL.Image.Resampling.NEAREST)
    )


def sheet(pictures: Sequence[Picture]) -> Image:
    """The pictures one below the other, each under its caption."""
    import PIL.Image
    import PIL.ImageDraw

    if not pictures:
        raise InputError(
            "the model has no convolution or sequence layer to draw. Write a .html page instead."
        )
    height = sum(_CAPTION + picture.image.height + _MARGIN for picture in pictures)
    canvas = PIL.Image.new("RGB", (_WIDTH + 2 * _MARGIN, height + _MARGIN), "white")
    pen, top = PIL.ImageDraw.Draw(canvas), _MARGIN
    for picture in pictures:
        name = printable(picture.layer)[-80:]
        pen.text((_MARGIN, top), name, "black", font_size=14)
        offset = pen.textlength(name, font_size=14) + _MARGIN
        pen.text((_MARGIN + offset, top), printable(picture.caption)[:200], "dimgray", font_size=14)
        canvas.paste(picture.image, (_MARGIN, top + _CAPTION))
        top += _CAPTION + picture.image.height + _MARGIN
    return canvas
