"""Models to export: the stored cases, and graphs built with seeded numbers."""

import itertools
from pathlib import Path

import ml_dtypes
import numpy as np

import kimport
from kimport.backends.exported import Exported
from kimport.graph import Builder, Frame, TensorType, ops

CASES = Path(__file__).parents[3] / "fixtures" / "cases"


def load_case(name, **options):
    weights = next((CASES / name).glob("*weights*"), None)
    model = next(path for path in (CASES / name).glob("model*") if path != weights)
    return kimport.load(model, weights=weights, **options)


def case_arrays(name, stem):
    (path,) = (CASES / name).glob(f"{stem}.np[yz]")
    if path.suffix == ".npy":
        return [np.load(path)]
    with np.load(path) as arrays:
        return list(arrays.values())


def write(backend, graph, params, path):
    """ONNX and PyTorch read nothing of a model but its operations and weights."""
    backend.export(Exported(None, graph, params, None, None), path)


class Sample(Builder):
    """Builds a graph together with its weights and inputs. The numbers are the same in every dtype."""

    def __init__(self, dtype="float32", *, is_dynamic=True):
        super().__init__(dtype)
        self.is_dynamic, self.rng = is_dynamic, np.random.default_rng(0)
        self.params, self.inputs, self.arrays = {}, [], []
        self.calls = itertools.count()

    def draw(self, shape, low=-1, high=1):
        return self.rng.uniform(low, high, shape).astype(ml_dtypes.bfloat16).astype(self.float_dtype)

    def feed(self, array, known=(-1,)):
        """An input. In a dynamic sample only the `known` axes have a size."""
        kept = {axis % array.ndim for axis in known}
        shape = tuple(
            n if axis in kept or (axis and not self.is_dynamic) else None
            for axis, n in enumerate(array.shape)
        )
        self.inputs.append(self.input(f"input_{len(self.inputs)}", shape, array.dtype.name))
        self.arrays.append(array)
        return self.inputs[-1]

    def floats(self, *shape, low=-1, high=1, known=(-1,)):
        return self.feed(self.draw(shape, low, high), known)

    def weight(self, *shape, low=-0.5, high=0.5):
        path = f"layer_{len(self.params)}"
        self.params[path] = {"kernel": self.draw(shape, low, high)}
        return self.apply(ops.Weight(path, "kernel", TensorType(shape, self.float_dtype)))

    def layer(self, name, kind="Layer"):
        return self.within((*self.scope, Frame(name, kind, next(self.calls))))

    def graph(self, outputs):
        return self.finish(self.inputs, list(outputs))
