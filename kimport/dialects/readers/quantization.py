"""How a Keras 3 layer is quantized, from its dtype policy and its quantization config."""

import itertools
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from kimport.dialects.context import Context, Reader, SavedLayer, is_keras_own
from kimport.dialects.dtypes import dtype_name
from kimport.dialects.era_differences import Fields
from kimport.errors import UnsupportedError
from kimport.layers.base import Layer
from kimport.layers.core import Dense, Embedding
from kimport.layers.projections import EinsumDense, QuantizedDense, ReversibleEmbedding, TernaryDense

_MODES = ("int8", "int4", "float8", "ternary")
_PROJECTIONS = ("/query", "/key", "/value", "/attention_output")
_PLAIN_QUANTIZER = {"value_range": [-127, 127], "epsilon": 1e-7, "output_dtype": "int8"}


def quantization_fields(context: Context, source: SavedLayer) -> Fields:
    """The fields of `Quantizable`; none for a layer of floats."""
    policy = own_policy(context, source)
    described, is_quantized, _ = dtype_name(policy).partition("_from_")
    if not is_quantized:
        return {}
    return _fields(context, described, policy, (source.config.get("quantization_config") or {}).get("config"))


def own_policy(context: Context, source: SavedLayer) -> Any:
    """A layer's dtype policy: in a DTypePolicyMap, the entry for its path, or those of its projections."""
    policy = source.config.get("dtype")
    if not isinstance(policy, dict) or policy.get("class_name") != "DTypePolicyMap":
        return policy
    entries, default = policy["config"].get("policy_map") or {}, policy["config"].get("default_policy")
    parts = _PROJECTIONS if source.class_name.endswith("Attention") else ("",)
    found = (_entry(entries, _possible_paths(context, source, part)) for part in parts)
    by_name = {dtype_name(entry): entry for entry in found if entry is not None}
    if len(by_name) > 1:
        raise UnsupportedError("its parts have different dtype policies")
    own = next(iter(by_name.values()), default)
    # Without a default, Keras saves no name for a plain policy.
    return default if dtype_name(own).startswith("None_") else own


def _possible_paths(context: Context, source: SavedLayer, part: str) -> list[str]:
    """A path starts at the model in which the layer was built, which is not saved. Longest first."""
    around = (context.sources.get(source.path[:length]) for length in range(len(source.path) + 1))
    names = [str(outer.config.get("name")) for outer in around if outer]
    return ["/".join(names[start:]) + part for start in range(len(names))]


def _entry(entries: dict[str, Any], paths: list[str]) -> Any:
    """Keys are paths or regular expressions, of which `.*` alone is read: a file's own could run for ever.

    A layer that is misjudged so does not fit its stored arrays, and is refused.
    """
    exact = (entries[path] for path in paths if path in entries)
    matching = (
        entry for path in paths for key, entry in entries.items() if fnmatchcase(path, key.replace(".*", "*"))
    )
    return next(itertools.chain(exact, matching), None)


def _fields(context: Context, described: str, policy: Any, settings: dict[str, Any] | None) -> Fields:
    mode, _, block = described.partition("/")
    if mode not in _MODES:
        raise UnsupportedError(
            f"it is quantized with {mode}; kimport runs {', '.join(_MODES)}. Save the model before "
            "quantizing it, or quantize it in one of those ways."
        )
    if mode == "float8":
        given = policy["config"] if isinstance(policy, dict) else {}
        return {"quantization": mode, "amax_history_length": given.get("amax_history_length", 1024)}
    if mode == "int4" and context.era.before("keras3", 3, 14):
        mode = "int4_rows"
    if settings is None:
        settings = {"block_size": int(block or -1)}
        quantizes_inputs = mode in ("int8", "int4_rows")
    else:
        quantizes_inputs = _is_plain_quantizer(settings.get("activation_quantizer"))
    block_size = settings.get("block_size") or -1
    return {
        "quantization": mode,
        "quantizes_inputs": quantizes_inputs,
        "block_size": block_size if block_size > 0 and mode == "int4" else None,
    }


def _is_plain_quantizer(given: dict[str, Any] | None) -> bool:
    """False for none; any other than Keras's default is refused."""
    if given is None:
        return False
    settings = {key: given["config"].get(key, default) for key, default in _PLAIN_QUANTIZER.items()}
    if given["class_name"] != "AbsMaxQuantizer" or not is_keras_own(given) or settings != _PLAIN_QUANTIZER:
        raise UnsupportedError(
            f"it quantizes its inputs with its own {given['class_name']}; kimport runs only Keras's default"
        )
    return True


def _read_quantizable(
    plain: type[Layer], quantized: type[Layer], context: Context, source: SavedLayer
) -> Layer:
    fields = quantization_fields(context, source)
    return context.record(quantized if fields else plain, source, **fields)


READERS: dict[str, Reader] = {
    "Dense": partial(_read_quantizable, Dense, QuantizedDense),
    "EinsumDense": partial(_read_quantizable, EinsumDense, EinsumDense),
    "Embedding": partial(_read_quantizable, Embedding, ReversibleEmbedding),
    "ReversibleEmbedding": partial(_read_quantizable, ReversibleEmbedding, ReversibleEmbedding),
    "TernaryDense": partial(_read_quantizable, TernaryDense, TernaryDense),
}
