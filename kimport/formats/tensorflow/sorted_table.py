"""A checkpoint's index: a table in LevelDB's layout.

The footer points to a block of pointers, and these to the blocks of entries. Each block is followed by its
compression and its checksum.
"""

import struct
from collections.abc import Iterator

import cramjam
import google_crc32c

from kimport.formats.accounting import Reading, damage_reported, damaged, truncated

MAGIC = bytes.fromhex("57fb808b247547db")
_FOOTER_BYTES = 48
_BLOCK_TRAILER = struct.Struct("<BI")
_UNCOMPRESSED, _SNAPPY = 0, 1


def masked(checksum: int) -> int:
    """The form in which a CRC-32C is stored."""
    return ((checksum >> 15 | checksum << 17) + 0xA282EAD8) & 0xFFFFFFFF


class Cursor:
    def __init__(self, data: bytes, name: str) -> None:
        self._data = data
        self._name = name
        self.position = 0

    def take(self, size: int) -> bytes:
        if size > len(self._data) - self.position:
            raise damaged(self._name, "an entry runs past the end of its data")
        self.position += size
        return self._data[self.position - size : self.position]

    def varint(self) -> int:
        value = 0
        for shift in range(0, 64, 7):
            (byte,) = self.take(1)
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise damaged(self._name, "a number in it never ends")


def read_table(data: bytes, name: str, reading: Reading) -> dict[bytes, bytes]:
    if len(data) < _FOOTER_BYTES or not data.endswith(MAGIC):
        raise truncated(name, "it does not end as a checkpoint's index does")
    footer = Cursor(data[-_FOOTER_BYTES:], name)
    footer.varint(), footer.varint()  # the block of filters, which TensorFlow leaves empty
    table: dict[bytes, bytes] = {}
    for _, pointer in _entries(_block(data, footer, name, reading), name, reading):
        for key, value in _entries(_block(data, Cursor(pointer, name), name, reading), name, reading):
            if key in table:
                raise damaged(name, f"it holds the key {key[:200]!r} twice")
            table[key] = value
    return table


def _count_bytes(size: int, name: str, reading: Reading) -> None:
    """Blocks can be pointed to again and keys share prefixes, so a table can outgrow its file."""
    reading.count_bytes(size, f"the table in {name}")


def _block(data: bytes, pointer: Cursor, name: str, reading: Reading) -> bytes:
    start = pointer.varint()
    end = start + pointer.varint()
    if end + _BLOCK_TRAILER.size > len(data):
        raise damaged(name, "a block lies past its end")
    _count_bytes(end - start, name, reading)
    compression, checksum = _BLOCK_TRAILER.unpack_from(data, end)
    if masked(google_crc32c.value(data[start : end + 1])) != checksum:
        raise damaged(name, f"the block at byte {start:,} fails its checksum")
    block = data[start:end]
    if compression == _UNCOMPRESSED:
        return block
    if compression != _SNAPPY:
        raise damaged(name, f"a block has the unknown compression {compression}")
    _count_bytes(Cursor(block, name).varint(), name, reading)
    with damage_reported(name):
        return bytes(cramjam.snappy.decompress_raw(block))


def _entries(block: bytes, name: str, reading: Reading) -> Iterator[tuple[bytes, bytes]]:
    # A block ends with the offsets that a binary search would use, and their number.
    end = len(block) - 4 * (int.from_bytes(block[-4:], "little") + 1)
    if end < 0:
        raise damaged(name, "a block is too short")
    cursor = Cursor(block[:end], name)
    key = b""
    while cursor.position < end:
        shared, own, value_size = cursor.varint(), cursor.varint(), cursor.varint()
        if shared > len(key):
            raise damaged(name, "a key shares more bytes than the one before it has")
        key = key[:shared] + cursor.take(own)
        reading.count_members(1, name)
        _count_bytes(shared, name, reading)
        yield key, cursor.take(value_size)
