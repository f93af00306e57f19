"""Open a Keras model of any era without Keras or TensorFlow: run it in JAX, verify it, convert it."""

import importlib
from typing import TYPE_CHECKING, Any

from kimport.collector import import_uncollected
from kimport.errors import InputError, InvalidFileError, KimportError, KimportWarning, UnsupportedError
from kimport.version import __version__

if TYPE_CHECKING:
    from kimport.inspection.info import Info
    from kimport.inspection.pieces import inspect
    from kimport.layers import Layer, Lowering
    from kimport.limits import Limits
    from kimport.loading import load
    from kimport.model import Model
    from kimport.training import Evaluation, evaluate, fit
    from kimport.verification import Report, verify

# Imported at first use, so that `kimport --help` and an idle pytest plugin cost nothing.
_LAZY = {
    "Evaluation": "training",
    "Info": "inspection.info",
    "Layer": "layers",
    "Limits": "limits",
    "Lowering": "layers",
    "Model": "model",
    "Report": "verification",
    "evaluate": "training",
    "fit": "training",
    "inspect": "inspection.pieces",
    "load": "loading",
    "verify": "verification",
}
_OPEN_FILES = ("inspect", "load")
_SUBMODULES = ("batching", "dask", "detection", "layers", "testing", "text")

__all__ = [
    "Evaluation",
    "Info",
    "InputError",
    "InvalidFileError",
    "KimportError",
    "KimportWarning",
    "Layer",
    "Limits",
    "Lowering",
    "Model",
    "Report",
    "UnsupportedError",
    "__version__",
    "evaluate",
    "fit",
    "inspect",
    "load",
    "verify",
]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"kimport.{name}")
    if name not in _LAZY:
        raise AttributeError(f"module 'kimport' has no attribute {name!r}")
    if name in _OPEN_FILES:
        importlib.import_module("kimport.formats.hdf5.worker_pool").start_ahead()
    return getattr(import_uncollected(f"kimport.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, *_SUBMODULES})
