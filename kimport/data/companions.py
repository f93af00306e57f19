"""Notice the scaler or Tokenizer that lies beside a model, before raw values are run without it."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from kimport.data.inputs import is_table_or_text
from kimport.errors import InputError, KimportError
from kimport.formats.companions import Companion, Unread, companions_in
from kimport.model import Model
from kimport.surgery.adapters import suits, takes_tokens
from kimport.surgery.preprocessing import named_steps

_MOST_WAYS = 12
_LARGEST_BYTES = 64 << 20  # far above any scaler or Tokenizer; larger files hold data


def check_none_forgotten(
    path: Path, model: Model, inputs: Sequence[Path], loading: Mapping[str, Any]
) -> None:
    """`loading` has the keywords that the model was loaded with."""
    graph = model.lowered.graph
    slots = zip(model.input_names, model.network.input_layers, graph.inputs, strict=True)
    bare = {name: x for name, layer, x in slots if not layer.preprocess and x.dtype != "string"}
    if not bare or not any(map(is_table_or_text, inputs)):
        return
    given = {os.path.realpath(step) for _, step in named_steps("preprocess", loading.get("preprocess"))}
    ways = [
        _way(file, companion, f"{name}=" if len(graph.inputs) > 1 else "", takes_tokens(graph, x))
        for file, companion in _beside(path)
        for name, x in bare.items()
        if os.path.realpath(file) not in given and suits(companion, x.shape, takes_tokens(graph, x))
    ]
    if ways:
        if len(ways) > _MOST_WAYS:
            ways[_MOST_WAYS:] = ["and more"]
        listed = "".join(f"\n  {way}" for way in ways)
        raise InputError(
            "a scaler or Tokenizer that fits the model's input lies beside it. Without the one that it was "
            f"trained with, its answers are wrong. Give it:{listed}\n"
            "A scaler of the targets goes in --postprocess. For prepared values: --preprocess none"
        )


def _way(file: str, companion: Companion | Unread, target: str, is_embedded: bool) -> str:
    if isinstance(companion, Unread):
        return f"apply {file} yourself: {companion.reason}"
    padding = " --padding pre|post" if is_embedded else ""
    return f"--preprocess {target}{file}{padding}   ({companion.kind})"


def _beside(path: Path) -> Iterator[tuple[str, Companion | Unread]]:
    """A folder is a model's own, or its project's. A pickled model may hold its scaler itself."""
    files = []
    for folder in (path, path.parent) if path.is_dir() else (path.parent,):
        with suppress(OSError):
            files += [
                it for it in sorted(folder.iterdir()) if it.is_file() and it.stat().st_size <= _LARGEST_BYTES
            ]
    for file in files:
        with suppress(KimportError):
            yield from companions_in(file).items()
