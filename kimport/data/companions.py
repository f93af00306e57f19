"""Notice the scaler or Tokenizer that lies beside a model, before raw values are run without it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from kimport.data.inputs import is_table_or_text
from kimport.errors import InputError, KimportError
from kimport.formats.companions import Companion, companions_in, read_companion
from kimport.graph import Graph, Tensor
from kimport.layers.tokenizing import Tokenize
from kimport.model import Model
from kimport.surgery.preprocessing import column_axes, takes_tokens

_LARGEST_BYTES = 64 << 20  # far above any scaler or Tokenizer; larger files hold data


def check_none_forgotten(path: Path, model: Model, inputs: Sequence[Path]) -> None:
    graph = model.lowered.graph
    slots = zip(model.input_names, model.network.input_layers, graph.inputs, strict=True)
    bare = {name: x for name, layer, x in slots if not layer.preprocess and x.dtype != "string"}
    if not bare or not any(map(is_table_or_text, inputs)):
        return
    flags = []
    for file, companion in _beside(path):
        for name, x in bare.items():
            if _fits(companion, graph, x):
                target = f"{name}=" if len(graph.inputs) > 1 else ""
                padding = " --padding pre|post" if takes_tokens(graph, x) else ""
                flags.append(f"\n  --preprocess {target}{file}{padding}   ({companion.kind})")
    if flags:
        raise InputError(
            "a scaler or Tokenizer that fits the model's input lies beside it. Without the one that it was "
            f"trained with, its answers are wrong. Give it:{''.join(flags)}\n"
            "A scaler of the targets goes in --postprocess. For prepared values: --preprocess none"
        )


def _beside(path: Path) -> Iterator[tuple[str, Companion]]:
    """A folder is a model's own, or its project's. A pickled model may hold its scaler itself."""
    files = []
    for folder in (path, path.parent) if path.is_dir() else (path.parent,):
        with suppress(OSError):
            files += [
                it for it in sorted(folder.iterdir()) if it.is_file() and it.stat().st_size <= _LARGEST_BYTES
            ]
    for file in files:
        names = []
        with suppress(KimportError):
            names = companions_in(file)
        for name in names:
            with suppress(KimportError):
                yield name, read_companion(name)


def _fits(companion: Companion, graph: Graph, x: Tensor) -> bool:
    if isinstance(companion, Tokenize):
        return takes_tokens(graph, x) or x.shape[1:] == (companion.vocabulary_size,)
    return not takes_tokens(graph, x) and column_axes(x.shape, companion.width) > 0
