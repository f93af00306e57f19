"""A pickled Keras Tokenizer, or the JSON of one, as a layer."""

from typing import Any

from kimport.formats.pickles.fields import Fields
from kimport.formats.pickles.machine import Instance
from kimport.formats.pickles.values import Pickle, keras_name
from kimport.layers import records
from kimport.layers.tokenizing import SKIPPED, Tokenize
from kimport.text import Tokenizer

_ONLY_FOR_FITTING = ("word_counts", "word_docs", "index_word")


def is_tokenizer(value: Any) -> bool:
    return keras_name(value) == "Tokenizer"


def from_pickle(pickle: Pickle, instance: Instance) -> Tokenize:
    fields = Fields(pickle, instance)
    if fields.get("analyzer", None) is not None:
        raise fields.refusal("with an analyzer, which is code that the file does not hold")
    index: dict[Any, int] = fields.get("word_index")
    if not index:
        raise fields.refusal("that knows no words, so it was saved before it was fitted")
    filters = fields.get("filters") or ()
    tokenizer = Tokenizer(
        word_index={_text(word): number for word, number in index.items() if isinstance(word, str | bytes)},
        num_words=fields.get("num_words", fields.get("nb_words", None)),
        index_docs=fields.get("index_docs", {}),
        filters=list(map(_text, [filters] if isinstance(filters, str | bytes) else filters)),
        lower=bool(fields.get("lower")),
        split=_text(fields.get("split")),
        char_level=bool(fields.get("char_level", False)),
        document_count=fields.get("document_count", 0),
    )
    token = fields.get("oov_token", None)
    fields.finish(_ONLY_FOR_FITTING)
    return _layer(
        tokenizer,
        None if token is None else index.get(token),
        is_early="index_word" not in fields,
        splits_bytes=any(isinstance(word, bytes) for word in index),
    )


def from_json(text: bytes) -> Tokenize:
    tokenizer = Tokenizer.from_json(text)
    return _layer(tokenizer, tokenizer.unknown_index())


def _text(value: Any) -> Any:
    """Python 2's bytes, a character each."""
    return value.decode("latin-1") if isinstance(value, bytes) else value


def _layer(
    tokenizer: Tokenizer, unknown: int | None, *, is_early: bool = False, splits_bytes: bool = False
) -> Tokenize:
    """Keras 2.2.1 added index_word. It also began to count rare words as unknown, and to lower characters."""
    index, num_words = tokenizer.word_index, tokenizer.num_words
    limit = num_words or max(index.values(), default=0) + 1
    if is_early and unknown is not None:
        numbers = {word: number if number < limit else SKIPPED for word, number in index.items()}
    else:  # a rare word counts as an unknown one, so it need not be kept
        numbers = {word: number for word, number in index.items() if number < limit}
    return records.build(
        Tokenize,
        {
            "keras_class": "Tokenizer",
            "words": tuple(numbers),
            "numbers": tuple(numbers.values()),
            "unknown": unknown,
            "vocabulary_size": num_words or max(limit, (unknown or 0) + 1),
            "documents": {number: count for number, count in tokenizer.index_docs.items() if number < limit},
            "document_count": tokenizer.document_count,
            "filters": "".join(tokenizer.filters),
            "lowers": tokenizer.lower and not (is_early and tokenizer.char_level),
            "split": tokenizer.split,
            "char_level": tokenizer.char_level,
            "splits_bytes": splits_bytes,
        },
    )
