"""What a user can say about input files, and what a model says about its inputs."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

from kimport.errors import InputError, format_shape

if TYPE_CHECKING:
    from kimport.layers.network import Column

Resize = Literal["nearest", "bilinear", "bicubic", "lanczos", "box", "hamming", "dataset"]
Decimal = Literal["point", "comma"]
Quotes = Literal["csv", "text"]
FILE_COLUMN = "file"  # to keep: the file that a row came from, unless a table has such a column


@dataclass(frozen=True)
class ReadOptions:
    """How to read images, tables and text. Each field is also a flag of the command line."""

    resize: Resize = "nearest"  # as Keras's load_img; "dataset" is as image_dataset_from_directory
    upright: bool = True  # whether to turn photos as their EXIF tag says
    columns: tuple[str, ...] = ()  # names in the header, or numbers from 1 and ranges such as "2-5"
    keep: tuple[str, ...] = ()  # columns that go into the results, and not into the model
    skip_corrupt: bool = False  # whether to go on without the images that cannot be read
    skip_rows: int | None = None  # lines above a table's data; found out when None
    decimal: Decimal | None = None
    quotes: Quotes | None = None  # "text": they mean nothing; "csv": they may span lines in a TSV too
    encoding: str = "utf-8-sig"

    def __post_init__(self) -> None:
        choices = {
            "resize": get_args(Resize),
            "decimal": (None, *get_args(Decimal)),
            "quotes": (None, *get_args(Quotes)),
        }
        for name, known in choices.items():
            if getattr(self, name) not in known:
                raise InputError(f"{name} must be one of {known}, not {getattr(self, name)!r}")
        try:
            "".encode(self.encoding)
        except LookupError:
            raise InputError(f"{self.encoding!r} is no text encoding. Try utf-16 or cp1252.") from None

    def for_outputs(self) -> "ReadOptions":
        """What also holds for the file of expected outputs."""
        return replace(self, resize="nearest", columns=(), keep=(), skip_rows=None)


DEFAULT_READING = ReadOptions()


class Slot(NamedTuple):
    """One input or output of a model."""

    name: str
    shape: tuple[int | None, ...]
    dtype: str = "float32"
    channels_first: bool = False  # only asked where the shape leaves it open
    exact: bool = False  # no axis is added to make an array fit
    scales_pixels: bool = False  # the model shows that it takes values from 0 to 255
    preprocess: str = ""  # as in `layers.Input`, like the next
    columns: tuple["Column", ...] = ()
    chosen: tuple[str, ...] = ()  # its own part of ReadOptions.columns

    def fits(self, shape: tuple[int | None, ...]) -> bool:
        """Whether a batch of this shape fits, whatever its number of rows."""
        return len(shape) == len(self.shape) and all(
            wanted in (None, size) for wanted, size in zip(self.shape[1:], shape[1:], strict=True)
        )


def shown(slots: Iterable[Slot]) -> str:
    return ", ".join(f"{slot.name!r} {format_shape(slot.shape)}" for slot in slots)
