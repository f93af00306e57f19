"""What a file is, by its first bytes; and what to tell someone whose file is no Keras model."""

import json
import re
from typing import Literal

from kimport.errors import InvalidFileError
from kimport.formats.accounting import NotAModelError, truncated
from kimport.formats.containers.blobs import Blob
from kimport.formats.containers.folders import Folder

Kind = Literal["hdf5", "zip", "gzip", "bzip2", "xz", "zlib", "tar", "pickle", "json", "yaml"]

_HDF5 = b"\x89HDF\r\n\x1a\n"
_STORED_KEY = re.compile(rb'"kimport": ?"{ ?\\"format_version')
_SAFETENSORS_HEADER_BYTES = 100_000_000  # the most that the format allows
_SIGNATURES: list[tuple[Kind, int, bytes]] = [
    ("hdf5", 0, _HDF5),
    ("zip", 0, b"PK\x03\x04"),
    ("zip", 0, b"PK\x05\x06"),
    ("gzip", 0, b"\x1f\x8b\x08"),
    ("bzip2", 4, b"1AY&SY"),
    ("xz", 0, b"\xfd7zXZ\x00"),
    ("xz", 0, b"\x5d\x00\x00"),  # its forerunner LZMA
    *(("zlib", 0, b"\x78" + level) for level in (b"\x01", b"\x5e", b"\x9c", b"\xda")),
    ("tar", 257, b"ustar"),
    # HDF5 may start after a block that belongs to the user.
    ("hdf5", 512, _HDF5),
    ("hdf5", 1024, _HDF5),
    ("hdf5", 2048, _HDF5),
]
# From protocol 2 on a pickle says so. Before, it memoizes its first container, class or text.
_PICKLE = re.compile(
    rb"\x80[\x02-\x05](?!\x8a\x0al\xfc)"  # but not PyTorch's
    rb"|\(*([}\]]q[\0\1]|\([dl]p\d+\n|[ci][\w.]+\n\w+\n(p\d+\n|q[\0\1]))"
    rb"|\(+([VS].*\np[01]\n|[XU](?s:.){1,260}q[\0\1])"
)
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f]")
_YAML = re.compile(r"""(#.*\n\s*)*(---|%YAML|!!|- |'|[\w-]+:\s)""")

_FORMATS = "kimport reads Keras models: HDF5, .keras, JSON or YAML, SavedModel, TensorFlow.js and pickles."
_PYTORCH = f"is a PyTorch file, not a Keras model. Open it with PyTorch. {_FORMATS}"
_NUMPY = f"holds NumPy arrays, not a model. {_FORMATS}"

# What stands in for a file that did not arrive, or arrived packed in a way that kimport cannot undo.
_STAND_INS = [
    (rb"\s{0,99}\Z", "is empty. Download, copy or save it again."),
    (
        rb"(\xef\xbb\xbf)?version https://(git-lfs|hawser)",
        "is a Git LFS pointer, not the file itself. Run `git lfs pull`, or download the raw file.",
    ),
    (rb"(\.\./)*(\.git)?/annex/objects/", "is a git-annex pointer. Fetch the file with `git annex get`."),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*(<.*)?<(!doctype html|html|head|body)",
        "is an HTML page, not a model: the download saved a web page. Use the link to the raw file.",
    ),
    (rb"\s*<\?xml", "is an XML document, such as a server's error page, not a model. Download it again."),
    (rb"\x04\x22\x4d\x18", "is compressed with LZ4. Unpack it first, with `lz4 -d`."),
    (rb"ZF0x", "is from joblib 0.9 or older. Load it with joblib, and dump it again."),
]
_OTHER_FORMATS = [
    (rb"\0+\Z", "starts with nothing but zero bytes, as an unfinished download does. Download it again."),
    (rb"\x89HDF", "is an HDF5 file damaged by a transfer as text. Copy it again in binary mode."),
    (rb"....TFL3", f"is a TFLite model. Run it with LiteRT, or find the model it was made from. {_FORMATS}"),
    (rb"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19", _PYTORCH),
    (rb"\x08\x01\x12.{2,5}\x0a", "is a SavedModel's saved_model.pb. Give the whole folder, with variables/."),
    (
        rb"\x08[\x01-\x14][\x12\x1a\x22\x28\x32\x3a\x42]",
        f"is an ONNX model. Run it with ONNX Runtime. {_FORMATS}",
    ),
    (
        rb"\x0a.{1,3}\x0a.{1,200}\x12.(Placeholder|Const|NoOp)",
        "is a frozen TensorFlow graph, which has no Keras config. Convert it with tf2onnx.",
    ),
    (
        rb"....\0\0\0\0\{",
        f"is a safetensors file that kimport did not write: it has no Keras config. {_FORMATS}",
    ),
    (rb"\x93NUMPY", _NUMPY),
    (rb"GGUF", f"is a GGUF model, not a Keras model. {_FORMATS}"),
    (rb"7z\xbc\xaf|Rar!|\x28\xb5\x2f\xfd", "is a 7z, RAR or Zstandard archive. Unpack it first."),
    (rb"\x89PNG|\xff\xd8\xff|GIF8", f"is an image, not a model. {_FORMATS}"),
    (rb"%PDF", f"is a PDF document, not a model. {_FORMATS}"),
]


def kind_of(head: bytes) -> Kind | None:
    for kind, offset, signature in _SIGNATURES:
        if head.startswith(signature, offset):
            return kind
    if _PICKLE.match(head):
        return "pickle"
    text = head.decode(json.detect_encoding(head), "replace").lstrip()
    if _CONTROL.search(text):
        return None
    if text.startswith(("{", "[", '"')):
        return "json"
    return "yaml" if _YAML.match(text) else None


def is_stored(blob: Blob) -> bool:
    """Whether it is a safetensors file with kimport's key anywhere in its header."""
    if not blob.head.startswith(b"{", 8):  # after the header's length
        return False
    length = min(int.from_bytes(blob.head[:8], "little"), _SAFETENSORS_HEADER_BYTES, blob.size)
    return _STORED_KEY.search(blob.start(8 + length)) is not None


def names_keras(pickled: Blob) -> bool:
    """Whether a pickle starts as that of a model does."""
    return b"keras" in pickled.head


def _first_match(table: list[tuple[bytes, str]], head: bytes) -> str | None:
    return next((text for pattern, text in table if re.match(pattern, head, re.DOTALL)), None)


def check_arrived(blob: Blob) -> None:
    """Refuse an empty file, a pointer, a web page or the like in the place of a part of a model."""
    if reason := _first_match(_STAND_INS, blob.head):
        raise InvalidFileError(f"{blob.name} {reason}")


def unrecognised(blob: Blob) -> InvalidFileError:
    if any(signature.startswith(blob.head) for _, offset, signature in _SIGNATURES if not offset):
        return truncated(blob.name, f"it has only {blob.size} bytes")
    reason = _first_match(_OTHER_FORMATS, blob.head)
    unknown = f"is not a Keras model: it starts with {blob.head[:24]!r}. {_FORMATS}"
    return NotAModelError(f"{blob.name} {reason or unknown}")


def check_not_foreign(archive: Folder) -> None:
    """PyTorch and NumPy write zip files too."""
    if len(archive.folders) == 1 and "data.pkl" in archive.folder(min(archive.folders)).files:
        raise NotAModelError(f"{archive.name} {_PYTORCH}")
    if archive.files and not archive.folders and all(name.endswith(".npy") for name in archive.files):
        raise NotAModelError(f"{archive.name} {_NUMPY}")
