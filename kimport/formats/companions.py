"""The files that hold the rest of a model: a scaler, a Tokenizer, or its class names."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from kimport.errors import InputError
from kimport.formats.accounting import Reading, damage_reported
from kimport.formats.containers import archives
from kimport.formats.containers.blobs import Blob, disk_blob
from kimport.formats.pickles import estimators, labels, tokenizers
from kimport.formats.pickles.estimators import Transformer
from kimport.formats.pickles.values import Pickle, describe
from kimport.formats.signatures import check_arrived, check_unpackable, kind_of
from kimport.layers.tokenizing import Tokenize
from kimport.limits import DEFAULT_LIMITS, Limits

Companion = Transformer | Tokenize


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
        check_unpackable(blob)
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
        if key is not None and estimators.is_estimator(pickle.root):
            return estimators.read_scaler_columns(pickle, key.split(","), inverse=inverse)
        found = _the_one(pickle, pickle.part(key), path)
        if tokenizers.is_tokenizer(found):
            return tokenizers.from_pickle(pickle, found)
        return estimators.read_transformer(pickle, found, inverse=inverse)


def _is_companion(value: Any) -> bool:
    return tokenizers.is_tokenizer(value) or (
        estimators.is_estimator(value) and not labels.is_label_encoder(value)
    )


def _the_one(pickle: Pickle, value: Any, path: Path) -> Any:
    found = pickle.search(value, _is_companion)
    if len(found) > 1:
        listed = ", ".join(f"{key!r} ({describe(each)})" for key, each in found[:8])
        raise InputError(f"{path} holds several: {listed}. Choose one, as in {path}:{found[0][0]}")
    if not found:
        advice = " For class names, give it to --labels." if labels.is_label_encoder(value) else ""
        raise InputError(f"{path} holds {describe(value)}, not a scaler or a Tokenizer.{advice}")
    return found[0][1]


def companions_in(path: Path, limits: Limits = DEFAULT_LIMITS) -> list[str]:
    """The names under which `read_companion` finds something in a file, if it can make layers of that."""
    with _unpacked(path, limits) as (blob, reading):
        kind = kind_of(blob.head)
        if kind == "json":
            return [str(path)] if b"Tokenizer" in blob.head else []
        # Looking for the names is quick, and following a pickle of data is not.
        if kind != "pickle" or not re.search(b"sklearn|Tokenizer", blob.read(limits)):
            return []
        pickle = Pickle(blob, reading)
        keys = [key for key, _ in pickle.search(pickle.root, _is_companion)]
        return [str(path)] if len(keys) == 1 else [f"{path}:{key}" for key in keys]


def read_pickled_labels(name: str) -> list[Any] | dict[Any, Any] | None:
    """None if the file is no pickle."""
    path, key = split_key(name)
    if not path.is_file():
        return None
    with _unpacked(path, DEFAULT_LIMITS) as (blob, reading):
        return labels.read_labels(Pickle(blob, reading), key) if kind_of(blob.head) == "pickle" else None
