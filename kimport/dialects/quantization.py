"""How a Keras 3 layer is quantized, from its dtype policy and its quantization config."""

from typing import Any

from kimport.dialects.context import Context, Source, is_keras_own
from kimport.dialects.dtypes import dtype_name
from kimport.dialects.maths import Fields
from kimport.errors import UnsupportedError

_MODES = ("int8", "int4", "float8", "ternary")
_PLAIN_QUANTIZER = {"value_range": [-127, 127], "epsilon": 1e-7, "output_dtype": "int8"}


def quantization_fields(context: Context, source: Source) -> Fields:
    """The fields of `Quantizable`; none for a layer of floats."""
    policy = source.config.get("dtype")
    described, is_quantized, _ = dtype_name(policy).partition("_from_")
    if isinstance(policy, dict) and policy.get("class_name") == "DTypePolicyMap":
        return _from_policy_map(context, policy["config"])
    if not is_quantized:
        return {}
    return _fields(context, described, policy, (source.config.get("quantization_config") or {}).get("config"))


def _from_policy_map(context: Context, config: dict[str, Any]) -> Fields:
    """Such a map lists the policies of one layer's sublayers."""
    policies = {dtype_name(policy): policy for policy in (config.get("policy_map") or {}).values()}
    quantized = [name for name in policies if "_from_" in name]
    if len(quantized) > 1:
        raise UnsupportedError("its parts are quantized in different ways")
    if not quantized:
        return {}
    return _fields(context, quantized[0].partition("_from_")[0], policies[quantized[0]], None)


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
