"""A pickled Keras Tokenizer, or the JSON of one, as a layer."""

from collections.abc import Mapping
from typing import Any

from kimport.formats.pickles.fields import Fields
from kimport.formats.pickles.machine import Instance
from kimport.formats.pickles.values import Pickle, class_of
from kimport.layers import records
from kimport.layers.tokenizing import SKIPPED, Tokenize
from kimport.text import Tokenizer

_PACKAGES = ("keras", "tf_keras", "tensorflow", "keras_preprocessing")
_ONLY_FOR_FITTING = ("word_counts", "word_docs", "index_word")


def is_tokenizer(value: Any) -> bool:
    package, _, name = class_of(value).partition(".")
    return isinstance(value, Instance) and package in _PACKAGES and name == "Tokenizer"


def from_pickle(pickle: Pickle, instance: Instance) -> Tokenize:
    fields = Fields(pickle, instance)
    if fields.get("analyzer", None) is not None:
        raise fields.refusal("with an analyzer, which is code that the file does not hold")
    index: dict[Any, int] = fields.get("word_index")
    if not index:
        raise fields.refusal("that knows no words, so it was saved before it was fitted")
    token = fields.get("oov_token", None)
    # Keras 2.2.1 added index_word. It also began to count rare words as unknown, and to lower characters.
    is_early = "index_word" not in fields
    char_level = bool(fields.get("char_level", False))
    layer = _layer(
        {_text(word): number for word, number in index.items() if isinstance(word, str | bytes)},
        num_words=fields.get("num_words", fields.get("nb_words", None)),
        unknown=None if token is None else index.get(token),
        skips_rare_words=is_early,
        index_docs=fields.get("index_docs", {}),
        filters="".join(_text(each) for each in _characters(fields.get("filters"))),
        lowers=bool(fields.get("lower")) and not (is_early and char_level),
        split=_text(fields.get("split")),
        char_level=char_level,
        document_count=fields.get("document_count", 0),
        splits_bytes=any(isinstance(word, bytes) for word in index),
    )
    fields.finish(_ONLY_FOR_FITTING)
    return layer


def from_json(text: bytes) -> Tokenize:
    tokenizer = Tokenizer.from_json(text)
    return _layer(
        tokenizer.word_index,
        num_words=tokenizer.num_words,
        unknown=tokenizer.unknown_index(),
        skips_rare_words=False,
        index_docs=tokenizer.index_docs,
        filters="".join(tokenizer.filters),
        lowers=tokenizer.lower,
        split=tokenizer.split,
        char_level=tokenizer.char_level,
        document_count=tokenizer.document_count,
    )


def _text(value: Any) -> Any:
    """Python 2's bytes, a character each."""
    return value.decode("latin-1") if isinstance(value, bytes) else value


def _characters(filters: Any) -> Any:
    return [filters] if isinstance(filters, str | bytes) else filters or ()


def _layer(
    index: Mapping[str, int],
    *,
    num_words: int | None,
    unknown: int | None,
    skips_rare_words: bool,
    index_docs: Mapping[int, int],
    **fields: Any,
) -> Tokenize:
    limit = num_words or max(index.values(), default=0) + 1
    if skips_rare_words and unknown is not None:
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
            "documents": {number: count for number, count in index_docs.items() if number < limit},
            **fields,
        },
    )
