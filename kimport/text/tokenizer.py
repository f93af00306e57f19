"""A fitted Keras Tokenizer, read from its JSON."""

from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Self

import numpy as np
from msgspec import Meta, Struct

from kimport.errors import InputError
from kimport.graph import Array
from kimport.limits import DEFAULT_LIMITS
from kimport.text.saved import SavedJson, read_config

PUNCTUATION = '!"#$%&()*+,-./:;<=>?@[\\]^_`{|}~\t\n'
_TABLES = ("word_index", "index_word", "word_counts", "word_docs", "index_docs")
_Count = Annotated[int, Meta(ge=0)]

# A word's entry, from its count, the length of its text, and its inverse document frequency.
_MODES: dict[str, Callable[[Array, int, Array], Array]] = {
    "binary": lambda counts, length, rarity: np.ones_like(counts),
    "count": lambda counts, length, rarity: counts,
    "freq": lambda counts, length, rarity: counts / length,
    "tfidf": lambda counts, length, rarity: (1 + np.log(counts)) * rarity,
}


def text_to_word_sequence(
    text: str, filters: str = PUNCTUATION, lower: bool = True, split: str = " "
) -> list[str]:
    """The words of a text. Each character in `filters` separates words as `split` does.

    >>> text_to_word_sequence("The cat!")
    ['the', 'cat']
    """
    separated = (text.lower() if lower else text).translate(dict.fromkeys(map(ord, filters), split))
    return list(filter(None, separated.split(split)))


class Tokenizer(Struct, kw_only=True):
    """Turns texts into the indices and matrices that a model was trained on. Index 0 is padding."""

    word_index: dict[str, _Count]
    index_word: dict[int, str | bool | int] = {}
    word_counts: dict[str, _Count] = {}
    word_docs: dict[str, _Count] = {}
    index_docs: dict[int, _Count] = {}
    document_count: _Count = 0
    num_words: _Count | None = None  # only indices below it are used
    filters: str | list[str] = PUNCTUATION
    lower: bool = True
    split: str = " "
    char_level: bool = False
    oov_token: str | bool | int | None = (
        None  # stands for unknown and rare words; without it they are dropped
    )

    def __post_init__(self) -> None:
        if not self.split and not self.char_level:
            raise ValueError("`split` is empty")
        self.index_word = self.index_word or {index: word for word, index in self.word_index.items()}

    @classmethod
    def from_json(cls, source: SavedJson) -> Self:
        """Read what `Tokenizer.to_json()` wrote: the text, or the path of a file that holds it.

        >>> tokenizer = Tokenizer.from_json("tokenizer.json")
        """
        return read_config(source, "Tokenizer", cls, _TABLES)

    def texts_to_sequences(self, texts: Iterable[str | Sequence[str]]) -> list[list[int]]:
        """Word indices for each text. A text may also be a list of words.

        >>> tokenizer.texts_to_sequences(["The cat!"])
        [[2, 3]]
        """
        if isinstance(texts, str):
            raise InputError("expected a list of texts, but got one string. Pass [text].")
        unknown = self.unknown_index()
        found = ([self.word_index.get(word) for word in self._words(text)] for text in texts)
        replaced = ([index if self._is_used(index) else unknown for index in row] for row in found)
        return [[index for index in row if index is not None] for row in replaced]

    def sequences_to_texts(self, sequences: Iterable[Iterable[int]]) -> list[str]:
        """The words of each sequence, joined by spaces.

        >>> tokenizer.sequences_to_texts([[2, 3]])
        ['the cat']
        """
        unknown, words = self.unknown_index(), self.index_word
        replaced = ([i if i in words and self._is_used(i) else unknown for i in row] for row in sequences)
        return [" ".join(str(words[index]) for index in row if index is not None) for row in replaced]

    def texts_to_matrix(self, texts: Iterable[str | Sequence[str]], mode: str = "binary") -> Array:
        """`sequences_to_matrix` for texts.

        >>> counts = tokenizer.texts_to_matrix(["the the cat"], mode="count")
        """
        return self.sequences_to_matrix(self.texts_to_sequences(texts), mode)

    def sequences_to_matrix(self, sequences: Sequence[Sequence[int]], mode: str = "binary") -> Array:
        """A row for each sequence and a column for each index. Modes: binary, count, freq, tfidf.

        >>> tokenizer.sequences_to_matrix([[2, 2, 3]], mode="count")
        array([[0., 0., 2., 1., 0.]])
        """
        if mode not in _MODES:
            raise InputError(f"mode must be one of {', '.join(_MODES)}, not {mode!r}")
        if not (self.num_words or self.word_index) or (mode == "tfidf" and not self.document_count):
            raise InputError(f"this Tokenizer was saved before it was fitted, so it has no {mode} matrix")
        width = self.num_words or len(self.word_index) + 1
        DEFAULT_LIMITS.check("activation_values", width, "columns in the Tokenizer's matrix")
        matrix = np.zeros((len(sequences), width))
        for row, sequence in zip(matrix, sequences, strict=True):
            indices, counts = np.unique(np.array([i for i in sequence if i < width], int), return_counts=True)
            documents = np.array([self.index_docs.get(index, 0) for index in indices.tolist()])
            row[indices] = _MODES[mode](
                counts, len(sequence), np.log(1 + self.document_count / (1 + documents))
            )
        return matrix

    def _words(self, text: str | Sequence[str]) -> Iterable[str]:
        if not isinstance(text, str):
            if not isinstance(text, Iterable) or not all(isinstance(word, str) for word in text):
                raise InputError(f"a text is a string or a list of words, not {text!r:.80}")
            return [word.lower() for word in text] if self.lower else text
        if self.char_level:
            return text.lower() if self.lower else text
        return text_to_word_sequence(text, "".join(self.filters), self.lower, self.split)

    def _is_used(self, index: int | None) -> bool:
        return index is not None and (not self.num_words or index < self.num_words)

    def unknown_index(self) -> int | None:
        """The index of `oov_token`, if there is one."""
        token = self.oov_token
        if token is None:
            return None
        # JSON has turned a key such as True or 1 into text.
        return self.word_index.get(token if isinstance(token, str) else str(token).lower())


tokenizer_from_json = Tokenizer.from_json
