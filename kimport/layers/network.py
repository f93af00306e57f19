"""The layer graph: layers, and calls of them in running order. It is a layer too, so models nest."""

from collections.abc import Callable
from typing import Any, ClassVar, Literal

from kimport.errors import InvalidFileError, UnsupportedError
from kimport.graph import DTYPES, FLOATS, Frame, Tensor, describe_scope, ops
from kimport.layers.arguments import operands
from kimport.layers.base import Count, Layer, Path, Record, transform, walk
from kimport.layers.failures import LayerFailures
from kimport.layers.lowering import Lowering
from kimport.layers.nests import leaves, map_leaves
from kimport.layers.pixel_scalings import SCALINGS
from kimport.limits import LimitError


class Ref(Record, frozen=True):
    """One output of one call in a network; outputs count as `nests.leaves` lists them."""

    call: int
    output: int = 0


class Call(Record, frozen=True):
    """Arguments are plain data (also slices, `...` and arrays) with a Ref for each tensor."""

    layer: str
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = {}


class Column(Record, frozen=True):
    """One of the columns that a scaler was fitted on."""

    name: str = ""
    is_text: bool = False
    may_be_missing: bool = False
    is_used: bool = True


class Input(Layer, frozen=True):
    """Called with no arguments. `shape` is as the file declares it, the batch included."""

    shape: tuple[Count | None, ...]
    dtype: str = "float32"
    ragged: bool = False  # Keras took rows of different lengths
    reverses_padding: bool = False  # ragged rows came out of a backward loop with their padding first
    preprocess: str = ""  # what `load` put after it: an image mode, "none", or a class such as "Tokenizer"
    columns: tuple[Column, ...] = ()  # of the last axis

    def __post_init__(self) -> None:
        if self.dtype not in DTYPES:
            raise UnsupportedError(f"inputs of dtype {self.dtype} are not supported")

    @property
    def raw_values(self) -> str:
        """For people: what it takes, if that is not what the Keras model took."""
        if self.preprocess in ("", "none"):
            return ""
        if self.preprocess in SCALINGS:
            return f"pixels from 0 to 255; the model scales them ({self.preprocess})"
        what = "texts" if self.preprocess == "Tokenizer" else "raw values"
        names = ", ".join(column.name for column in self.columns if column.name)
        return f"{what}{f' of {names}' if names else ''}; the model holds the {self.preprocess}"


class Network(Layer, frozen=True):
    layers: tuple[Layer, ...]
    calls: tuple[Call, ...]
    inputs: Any  # a Ref to a call of an Input, or a list or dict of them
    outputs: Any  # likewise, to any calls
    fits_ranks: bool = False  # whether an input gains or loses a last axis of size 1 to be as declared
    # When an input is cast to its declared dtype: never, only from floats to integers, or always.
    input_cast: Literal["none", "to_integers", "declared"] = "to_integers"

    masks = "own"
    casts_inputs = False
    is_model: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if missing := {call.layer for call in self.calls} - {layer.name for layer in self.layers}:
            raise InvalidFileError(f"it calls layers that it does not hold: {sorted(missing)}")

    @property
    def input_layers(self) -> list[Input]:
        known = {layer.name: layer for layer in self.layers if isinstance(layer, Input)}
        return [known[self.calls[ref.call].layer] for ref in leaves(self.inputs, Ref)]

    def picked_from(self, given: Any) -> Any:
        """What the inputs take from a dict, by their keys or names. Without those it is left as it is."""
        if isinstance(self.inputs, dict):
            return _picked(given, self.inputs)
        names = [layer.name for layer in self.input_layers]
        has_names = isinstance(given, dict) and given.keys() >= set(names)
        return [given[name] for name in names] if has_names else given

    def lower(self, graph: Lowering, *args: Any) -> Any:
        given, slots = operands([self.picked_from(each) for each in args]), leaves(self.inputs, Ref)
        if len(given) != len(slots):
            raise InvalidFileError(f"it has {len(slots)} inputs, but is called with {len(given)}")
        results = {
            ref.call: [self._cast(graph, _fit_rank(graph, x, layer) if self.fits_ranks else x, layer.dtype)]
            for ref, x, layer in zip(slots, given, self.input_layers, strict=True)
        }
        self._lower_calls(graph, results)
        return map_leaves(self.outputs, Ref, lambda ref: self._output(results, ref))

    def _cast(self, graph: Lowering, x: Tensor, declared: str) -> Tensor:
        if self.input_cast == "none" or "string" in (x.dtype, declared):
            return x
        if self.input_cast == "to_integers" and not ("int" in declared and x.dtype in FLOATS):
            return x
        if declared not in FLOATS:
            return graph.cast(x, declared).with_mask(x.mask)
        # Floats keep their own type, and token numbers get one that holds them.
        carried = x.dtype if x.dtype in FLOATS else max(declared, "float32", key=DTYPES.index)
        rounded = graph.cast(x, declared) if "16" in declared else x
        return graph.cast(rounded, carried).with_mask(x.mask)

    def _lower_calls(self, graph: Lowering, results: dict[int, list[Tensor]]) -> None:
        """Lower all that can be lowered, so that one error can name every layer that fails."""
        layers = {layer.name: layer for layer in self.layers}
        failures = LayerFailures([])
        for index, call in enumerate(self.calls):
            layer = layers[call.layer]
            if index in results:
                continue
            if any(ref.call not in results for ref in leaves([call.args, call.kwargs], Ref)):
                failures.errors += _problems(graph, layer)
                continue
            args, kwargs = map_leaves([call.args, call.kwargs], Ref, lambda ref: self._output(results, ref))
            try:
                erased_before = len(graph.erased_masks)
                made = leaves(graph.call(layer, *args, **kwargs), Tensor)
                _erase_masks(results, graph.erased_masks[erased_before:])
                results[index] = made
            except LayerFailures as failed:
                failures.errors += failed.errors
                if any(isinstance(error, LimitError) for error in failed.errors):
                    break
        if failures.errors:
            raise failures

    def _output(self, results: dict[int, list[Tensor]], ref: Ref) -> Tensor:
        made = results[ref.call]
        if not 0 <= ref.output < len(made):
            name = self.calls[ref.call].layer
            raise InvalidFileError(f"output {ref.output} of layer {name!r} is used, but it has {len(made)}")
        return made[ref.output]


def transform_network(network: Network, change: Callable[[Path, Layer], Layer]) -> Network:
    """`transform`, for a change that leaves the outermost layer a network."""
    changed = transform(network, change)
    assert isinstance(changed, Network)
    return changed


def _picked(given: Any, wanted: Any) -> Any:
    if isinstance(given, dict) and isinstance(wanted, dict) and given.keys() >= wanted.keys():
        return {key: _picked(given[key], inner) for key, inner in wanted.items()}
    return given


def _erase_masks(results: dict[int, list[Tensor]], erased: list[Tensor]) -> None:
    """At inference, Keras's Dropout returns the very tensor that it is given."""
    if sources := {x.behind(ops.Dropout) for x in erased}:
        for made in results.values():
            made[:] = [
                x.with_mask(None) if x.mask is not None and x.behind(ops.Dropout) in sources else x
                for x in made
            ]


def _fit_rank(graph: Lowering, x: Tensor, layer: Input) -> Tensor:
    if x.rank == len(layer.shape) + 1 and x.shape[-1] == 1:
        return graph.squeeze(x, [x.rank - 1]).with_mask(x.mask)
    if x.rank == len(layer.shape) - 1 and layer.shape[-1] == 1:
        return graph.expand_dims(x, -1).with_mask(x.mask)
    return x


def _problems(graph: Lowering, layer: Layer) -> list[UnsupportedError]:
    found = []
    for path, inner in walk(layer, (layer.name,)):
        if reason := inner.problem():
            scope = (*graph.scope, *(Frame(name, inner.kind, 0) for name in path))
            found.append(UnsupportedError(f"{describe_scope(scope)}: {reason}"))
    return found
