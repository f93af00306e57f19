"""Hash strings in NumPy, all those of one length at once."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from kimport.graph import Array
from kimport.layers.hashes.algorithms import Salt, cross, hash_texts


class _EqualTexts:
    def __init__(self, texts: Sequence[bytes]) -> None:
        self.length = len(texts[0])
        self._bytes = np.frombuffer(b"".join(texts), np.uint8).reshape(len(texts), self.length)

    def read(self, start: int, count: int = 8) -> Array:
        chosen = self._bytes[:, start : start + count]
        word = np.zeros((len(chosen), 8), np.uint8)
        word[:, : chosen.shape[1]] = chosen
        return word.view("<u8")[:, 0]

    def word(self, value: int) -> Array:
        return np.full(len(self._bytes), value, np.uint64)


def _fingerprints(strings: Array, salt: Salt | None = None) -> Array:
    texts = [text.encode(errors="surrogateescape") for text in strings.ravel().tolist()]
    by_length = defaultdict(list)
    for index, text in enumerate(texts):
        by_length[len(text)].append(index)
    hashes = np.zeros(len(texts), np.uint64)
    for length, indices in by_length.items():
        hashes[indices] = hash_texts(_EqualTexts([texts[index] for index in indices]), length, salt)
    return hashes.reshape(strings.shape)


def fingerprint_strings(strings: Array) -> Array:
    """The integers that stand for these strings in a cross."""
    return _fingerprints(strings).view(np.int64)


def hash_strings(strings: Array, bins: int, salt: Salt | None = None) -> Array:
    """Each string's bin."""
    return (_fingerprints(strings, salt) % np.uint64(bins)).astype(np.int64)


def cross_values(columns: Sequence[Array], bins: int) -> Array:
    """The bin of each combination of strings and integers."""
    words = (
        _fingerprints(x) if x.dtype.kind in "OU" else x.astype(np.int64).view(np.uint64) for x in columns
    )
    return np.asarray(cross(words) % np.uint64(bins), np.int64)
