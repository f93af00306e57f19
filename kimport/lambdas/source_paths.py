"""Take the path of the author's source file out of a function's bytecode."""

import base64
from contextlib import suppress

from kimport.errors import KimportError
from kimport.lambdas.python_versions import code_bytes, read_function

# A path also shows whether Keras on Windows has changed the bytes: a backslash that it has not, a drive that
# it may have.
_STAND_INS = (b"", b"\\", b"C:/")
_LENGTH_BYTES = {**dict.fromkeys(b"stuaA", 4), **dict.fromkeys(b"zZ", 1)}  # by marshal's type of string
_TYPE_BITS = 0x7F


def without_source_path(text: str) -> str:
    """Code that reads as the same program. Text that is no code, or computes with its path, is unchanged."""
    try:
        reading = read_function(text)
    except KimportError:
        return text
    for stand_in in _STAND_INS:
        renamed = base64.b64encode(_renamed(code_bytes(text), reading.filename_spans, stand_in)).decode()
        with suppress(KimportError):
            if repr(read_function(renamed).program) == repr(reading.program):
                return renamed
    return text


def _renamed(data: bytes, spans: list[tuple[int, int]], name: bytes) -> bytes:
    result = bytearray(data)
    for start, end in reversed(spans):
        # Anything else refers to an earlier string.
        if size := _LENGTH_BYTES.get(data[start] & _TYPE_BITS):
            result[start + 1 : end] = len(name).to_bytes(size, "little") + name
    return bytes(result)
