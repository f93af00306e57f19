"""Keras's old preprocessing for text and time series, without Keras."""

from kimport.text.sequences import TimeseriesGenerator, pad_sequences, timeseries_generator_from_json
from kimport.text.tokenizer import Tokenizer, text_to_word_sequence, tokenizer_from_json

__all__ = [
    "TimeseriesGenerator",
    "Tokenizer",
    "pad_sequences",
    "text_to_word_sequence",
    "timeseries_generator_from_json",
    "tokenizer_from_json",
]
