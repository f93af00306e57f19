"""The files that hold the rest of a model: a scaler, a Tokenizer, or its class names."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kimport.errors import InputError, KimportError
from kimport.formats.accounting import Reading, damage_reported
from kimport.formats.containers import archives
from kimport.formats.containers.blobs import Blob, disk_blob
from kimport.formats.pickles import estimators, labels, tokenizers
from kimport.formats.pickles.estimators import Transformer
from kimport.formats.pickles.steps import is_estimator
from kimport.formats.pickles.values import Pickle, describe, name_of
from kimport.formats.signatures import check_arrived, kind_of
from kimport.layers.tokenizing import Tokenize
from kimport.limits import DEFAULT_LIMITS, LimitError, Limits

Companion = Transformer | Tokenize


@dataclass(frozen=True)
class Unread:
    """A scaler or Tokenizer that kimport cannot make layers of."""

    kind: str
    reason: str
    columns: int | None = None  # that it takes, if it says


def split_key(name: str) -> tuple[Path, str | None]:
    """`data.h5:/x` is a file and a key, unless a file has that whole name."""
    if not os.path.exists(name):
        for colon in re.finditer(":", name):
            if os.path.isfile(name[: colon.start()]):
                return Path(name[: colon.start()]), name[colon.end() :].lstrip("/")
    return Path(name), None


def split_name(text: str) -> tuple[str, str]:
    """`image=cat.jpg` is a name and a file, unless a file has that whole name. Else the name is empty."""
    name, equals, rest = text.partition("=")
    return (name, rest) if equals and not os.path.exists(split_key(text)[0]) else ("", text)


@contextmanager
def _unpacked(path: Path, limits: Limits) -> Iterator[tuple[Blob, Reading]]:
    if not path.is_file():
        raise InputError(f"no such file: {str(path)!r}. Check the path.")
    with ExitStack() as open_files, damage_reported(str(path)):
        blob = disk_blob(path)
        reading = Reading(limits, open_files, source_bytes=blob.size)
        check_arrived(blob)
        yield (
            archives.decompress(blob, reading) if kind_of(blob.head) in archives.DECOMPRESSORS else blob,
            reading,
        )


def read_companion(name: str, limits: Limits = DEFAULT_LIMITS, *, inverse: bool = False) -> Companion:
    """`FILE:KEY` names one item of a pickled dict or list, or some of a scaler's columns."""
    path, key = split_key(name)
    with _unpacked(path, limits) as (blob, reading):
        kind = kind_of(blob.head)
        if kind == "json":
            return tokenizers.from_json(blob.read(limits))
        if kind != "pickle":
            raise InputError(
                f"{path} is neither a pickle nor a Tokenizer's JSON: it starts with {blob.head[:24]!r}"
            )
        pickle = Pickle(blob, reading)
        if key is not None and is_estimator(pickle.root):
            return estimators.read_scaler_columns(pickle, key.split(","), inverse=inverse)
        value = _the_one(pickle, path, key, _is_companion)
        if not _is_companion(value):
            advice = " For class names, give it to --labels." if labels.is_label_encoder(value) else ""
            raise InputError(f"{path} holds {describe(value)}, not a scaler or a Tokenizer.{advice}")
        return _as_layers(pickle, value, inverse)


def _as_layers(pickle: Pickle, value: Any, inverse: bool = False) -> Companion:
    if tokenizers.is_tokenizer(value):
        return tokenizers.from_pickle(pickle, value)
    return estimators.read_transformer(pickle, value, inverse=inverse)


def _is_companion(value: Any) -> bool:
    return tokenizers.is_tokenizer(value) or (is_estimator(value) and not labels.is_label_encoder(value))


def _the_one(pickle: Pickle, path: Path, key: str | None, is_wanted: Callable[[Any], bool]) -> Any:
    """The wanted value in or at what `key` names. Without any, all that it names."""
    value = pickle.part(key)
    found = pickle.search(value, is_wanted)
    if len(found) > 1:
        listed = ", ".join(f"{inner!r} ({describe(each)})" for inner, each in found[:8])
        first = f"{key}/{found[0][0]}" if key else found[0][0]
        raise InputError(f"{path} holds several: {listed}. Choose one, as in {path}:{first}")
    return found[0][1] if found else value


def companions_in(path: Path) -> dict[str, Companion | Unread]:
    """The scalers and Tokenizers in any file, by the names that `read_companion` takes."""
    with damage_reported(str(path)):
        head = archives.unpacked_head(disk_blob(path))
    if kind_of(head) == "json" and b"Tokenizer" in head:
        return {str(path): read_companion(str(path))}
    if kind_of(head) != "pickle":
        return {}
    with _unpacked(path, DEFAULT_LIMITS) as (blob, reading):
        # Looking for the names is quick, and following a pickle of data is not.
        if not re.search(b"sklearn|Tokenizer", blob.read(reading.limits)):
            return {}
        pickle = Pickle(blob, reading)
        found = pickle.search(pickle.root, _is_companion)
        return {
            str(path) if len(found) == 1 else f"{path}:{key}": _read_or_unread(pickle, value)
            for key, value in found
            if tokenizers.is_tokenizer(value) or estimators.prepares_tables(pickle, value)
        }


def _read_or_unread(pickle: Pickle, value: Any) -> Companion | Unread:
    try:
        with damage_reported(pickle.name):
            return _as_layers(pickle, value)
    except LimitError:
        raise
    except KimportError as error:
        return Unread(name_of(value), str(error), estimators.fitted_width(pickle, value))


def read_pickled_labels(name: str) -> list[Any] | dict[Any, Any] | None:
    """None if the file is no pickle."""
    path, key = split_key(name)
    if not path.is_file():
        return None
    with _unpacked(path, DEFAULT_LIMITS) as (blob, reading):
        if kind_of(blob.head) != "pickle":
            return None
        pickle = Pickle(blob, reading)
        return labels.read_labels(pickle, _the_one(pickle, path, key, labels.is_encoder))
