"""Turn names from a model file into Python names that can mean nothing else."""

import builtins
import keyword
import re

_LONGEST = 48
_KEYWORDS = frozenset(keyword.kwlist)
# The attributes of nn.Module, apart from the families that `_MODULE_PREFIXES` covers.
_MODULE_ATTRIBUTES = _KEYWORDS | {
    *("T_destination", "add_module", "apply", "bfloat16", "buffers", "call_super_init", "children"),
    *("compile", "cpu", "cuda", "double", "dump_patches", "eval", "extra_repr", "float", "forward", "half"),
    *("ipu", "load_state_dict", "modules", "mtia", "parameters", "requires_grad", "self", "share_memory"),
    *("smart_apply", "state_dict", "super", "to", "to_empty", "train", "training", "type", "xpu"),
    "zero_grad",
}
_MODULE_PREFIXES = ("get_", "named_", "register_", "set_")
# What the body of a `forward` may refer to, and the letters that ruff finds ambiguous.
_GLOBALS = _KEYWORDS | {"F", "I", "O", "l", "nn", "self", "torch", *dir(builtins)}


def identifier(text: str) -> str:
    """ASCII letters, digits and inner underscores, beginning with a letter."""
    name = re.sub(r"[^A-Za-z0-9]+", "_", text)[-_LONGEST:].strip("_")
    return name if name[:1].isalpha() else f"layer_{name}".rstrip("_")


def attribute_name(text: str) -> str:
    name = identifier(text)
    return f"{name}_layer" if name in _MODULE_ATTRIBUTES or name.startswith(_MODULE_PREFIXES) else name


def variable_name(text: str) -> str:
    name = identifier(text)
    return f"{name}_" if name in _GLOBALS else name


def class_name(text: str) -> str:
    name = "".join(word[:1].upper() + word[1:] for word in identifier(text).split("_"))
    return f"{name}Module" if name in _GLOBALS else name
