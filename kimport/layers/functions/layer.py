"""A layer that is one call into the table: TFOpLambda, TensorFlowOpLayer, a keras.ops node and their kin."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from kimport.errors import InputError, InvalidFileError, KimportError, UnsupportedError, plain_cause
from kimport.graph import ShapeError, Tensor
from kimport.layers.base import Layer
from kimport.layers.failures import MALFORMED
from kimport.layers.functions import conversion as to
from kimport.layers.functions.attributes import attribute
from kimport.layers.functions.context import Complex, Context, Fields, Semantics, Stored, Untranslatable
from kimport.layers.functions.names import canonical, invoke, not_in_table
from kimport.layers.lowering import Lowering
from kimport.layers.nests import map_leaves

# tf.keras saves arguments by name, and those of these functions have none that it finds.
_LOSE_OPERANDS = ("tf.einsum", "tf.meshgrid", "tf.__operators__.eq", "tf.__operators__.ne")


class Operation(Layer, frozen=True):
    """Its call's arguments are the function's. `inserted` holds constants by their place among them."""

    function: str  # a dotted name, such as tf.math.add
    semantics: Semantics
    keywords: dict[str, Any] = {}
    inserted: dict[int, Any] | None = None  # where set, the call's one argument is a list of inputs

    masks = "own"  # only a function that hands its input back leaves a mask on it
    casts_inputs = False
    takes_raw_call = True
    takes_spectra = True

    def source_text(self) -> str:
        return self.function.replace(".compat.v2", "")

    def problem(self) -> str | None:
        known = canonical(self.function, self.semantics)
        if self.kind == "TFOpLambda" and known in _LOSE_OPERANDS:
            return (
                f"tf.keras did not save all operands of {known}, and could not load this file either. "
                f"Save the model with that call inside a Lambda. {supply_whole(self)}"
            )
        return None if known else f"{not_in_table(self.function, self.semantics)} {supply_whole(self)}"

    def lower(self, graph: Lowering, *args: Any, **kwargs: Any) -> Any:
        if problem := self.problem():
            raise UnsupportedError(problem)
        args, kwargs = with_spectra(graph, (args, kwargs))
        context, arguments = Context(graph, self.semantics), list(args)
        if self.kind == "SlicingOpLambda":
            kwargs = {key: _with_slices(value) for key, value in kwargs.items()}
        if self.inserted is not None:
            arguments = list(args[0]) if len(args) == 1 and isinstance(args[0], list | tuple) else arguments
            for place in sorted(self.inserted):
                arguments.insert(place, self.inserted[place])
        with explained(lambda _: f" {supply_whole(self)}"):
            return as_outputs(context, invoke(context, self.function, arguments, {**self.keywords, **kwargs}))


class Member(Layer, frozen=True):
    """InstanceProperty and InstanceMethod: an attribute of the input, which may then be called."""

    attribute: str
    called: bool

    casts_inputs = False
    takes_raw_call = True

    def lower(self, graph: Lowering, obj: Tensor, args: Any = (), kwargs: Any = None) -> Any:
        context = Context(graph, Semantics())
        with explained(lambda _: f" {supply_whole(self)}"):
            member = attribute(context, obj, self.attribute)
            return as_outputs(context, invoke(context, member, args, kwargs or {}) if self.called else member)


def _with_slices(value: Any) -> Any:
    """SlicingOpLambda stores a slice as a dict."""
    if isinstance(value, dict) and value.keys() == {"start", "stop", "step"}:
        return slice(value["start"], value["stop"], value["step"])
    return list(map(_with_slices, value)) if isinstance(value, list | tuple) else value


def supply_whole(layer: Layer) -> str:
    return f"To supply the whole layer, pass custom_objects={{{layer.name or layer.kind!r}: function}}."


@contextmanager
def explained(advice: Callable[[Exception], str]) -> Iterator[None]:
    """Name the function that failed, and add the way out."""
    try:
        yield
    except RecursionError:
        raise InvalidFileError("its values or calls are nested too deeply") from None
    except (KimportError, *MALFORMED) as error:
        where = "".join(f"in {name}: " for name in getattr(error, "__notes__", [])[:1])
        if isinstance(error, ShapeError):  # stays one, since at run time the caller's arrays are to blame
            raise ShapeError(f"fails {where}it {error}") from error
        if isinstance(error, InvalidFileError | InputError):
            raise
        raise UnsupportedError(f"{where}{plain_cause(error).removesuffix('.')}.{advice(error)}") from error


def with_spectra(graph: Lowering, inputs: Any) -> Any:
    """A copy of a layer's inputs, with complex tensors in the places of their stand-ins."""
    return map_leaves(inputs, Tensor, lambda x: Complex(*graph.spectra[x]) if x in graph.spectra else x)


def _stand_in(graph: Lowering, spectrum: Complex) -> Tensor:
    if not all(frame.is_model for frame in graph.scope[:-1]):
        raise Untranslatable("it hands complex numbers to a layer around it")
    stand_in = graph.to_float(spectrum.real * math.nan)
    graph.spectra[stand_in] = spectrum.real, spectrum.imaginary
    return stand_in


def as_outputs(context: Context, result: object) -> Any:
    """What a function returned, as a tensor or a nest of them."""
    context.spend(1)
    match result:
        case Fields(values):
            return list(values.values())
        case Complex():
            return _stand_in(context.graph, result)
        case dict():
            return {to.text(context, key): as_outputs(context, value) for key, value in result.items()}
        case list() | tuple() if result:
            return [as_outputs(context, item) for item in result]
    return result if isinstance(result, Tensor) else to.tensor(context, result)


def fresh(value: Any) -> Any:
    """A copy of stored data that code may change."""
    match value:
        case list():
            return Stored(map(fresh, value))
        case tuple():
            return tuple(map(fresh, value))
        case dict():
            return {key: fresh(item) for key, item in value.items()}
    return value.copy() if isinstance(value, np.ndarray) else value
