"""The model that users hold: a layer graph with its weights."""

import html
import io
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

import numpy as np

from kimport.backends.exported import Exported, Rewritten
from kimport.errors import InputError, UnsupportedError, plain_cause
from kimport.execution.executor import CarriedState, Executor, fresh_state
from kimport.execution.inputs import arrange, fitted_shape, flatten_early, positive
from kimport.execution.layer_outputs import Activations
from kimport.execution.lengths import Lengths
from kimport.execution.plain_calls import PlainCalls
from kimport.execution.ragged import Ragged
from kimport.execution.runnable import Runnable, as_returned, read_only, stateful_batch
from kimport.execution.stepping import State, Stepper
from kimport.execution.validity import Validity, arguments_of, signature_of
from kimport.formats import stored
from kimport.formats.containers.blobs import stream_blob
from kimport.graph import Array, Params, Shape, describe_scope
from kimport.graph.ops import stored_state
from kimport.graph.passes.host import needs_host
from kimport.layers.base import Layer, join_path, walk
from kimport.layers.model_graph import Lowered, lower_model
from kimport.layers.network import Network
from kimport.layers.output_names import Names, unknown_layer
from kimport.layers.summary import layer_rows, layer_table
from kimport.limits import Limits
from kimport.provenance import Reference, Settings, Source
from kimport.surgery.cutting import cut
from kimport.surgery.extending import extend
from kimport.writing.atomic import output_path
from kimport.writing.overwriting import writing
from kimport.writing.targets import EXPORTS


class Model(Runnable):
    """Made by `kimport.load`. Its weights never change; `with_params` gives a model with others."""

    def __init__(
        self,
        network: Network,
        params: Params,
        settings: Settings,
        source: Source,
        reference: Reference | None = None,
        lowered: Lowered | None = None,
    ) -> None:
        super().__init__(network, params, settings, lowered)
        self.source, self.reference = source, reference
        self.origin: tuple[str | os.PathLike[str], dict[str, Any]] | None = None  # the arguments of `load`
        self._state = CarriedState(stored_state(self.lowered.graph))
        self._plain_calls = PlainCalls()

    def __reduce__(self) -> tuple[Any, ...]:
        own: list[Any] = []
        data = stored.to_bytes(self._as_stored(self.reference), own)
        return _unpickle, (data, own, asdict(self.settings), self._state.snapshot())

    def __repr__(self) -> str:
        return f"<kimport.Model {self.name!r}: {self.input_shapes} -> {self.output_shapes}>"

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self.summary())}</pre>"

    @property
    def name(self) -> str:
        return self.network.name

    @property
    def params(self) -> Params:
        """{layer path: {weight name: array}}, with kernels channels-first. The arrays are read-only."""
        return {path: dict(weights) for path, weights in self._params_in_c_order.items()}

    @property
    def layers(self) -> list[Layer]:
        return list(self.network.layers)

    @property
    def assumptions(self) -> list[str]:
        """What kimport had to assume about the file."""
        return list(
            dict.fromkeys(item.text for item in (*self.source.assumptions, *self.lowered.assumptions))
        )

    @property
    def input_shapes(self) -> list[Shape]:
        return [x.shape for x in self.graph.inputs]

    @property
    def input_dtypes(self) -> list[str]:
        return [x.dtype for x in self.graph.inputs]

    @property
    def output_names(self) -> list[str]:
        return list(self.graph.output_names)

    @property
    def output_shapes(self) -> list[Shape]:
        return [y.shape for y in self.graph.outputs]

    def get_layer(self, name: str) -> Layer:
        """A layer by its name or, inside a nested model, by its path.

        >>> model.get_layer("stem").filters
        16
        """
        known = {join_path(path): layer for path, layer in walk(self.network) if path and path[-1]}
        if not isinstance(name, str) or name not in known:
            raise unknown_layer(str(name), known)
        return known[name]

    def summary(self) -> str:
        """A table of the layers, with their output shapes and parameter counts.

        >>> table = model.summary()
        """
        return layer_table(self.name, layer_rows(self.network, self.lowered.calls, self.lowered.weights))

    def with_params(self, params: Params) -> "Model":
        """A model with these weights, which have the shapes of `params`. Layers left out keep theirs.

        >>> unbiased = model.with_params({"digit": {"bias": np.zeros(10)}})
        """
        if not isinstance(params, Mapping) or not all(isinstance(w, Mapping) for w in params.values()):
            raise InputError("params must be {layer path: {weight name: array}}, as model.params is")
        merged = self.held_params
        for path, weights in params.items():
            for name, value in weights.items():
                old = merged.get(path, {}).get(name)
                if old is None or old.shape != np.shape(value):
                    expected = "no such weight" if old is None else f"shape {old.shape}"
                    raise InputError(
                        f"{path}/{name} has shape {np.shape(value)}, but the model has {expected}"
                    )
                try:
                    merged[path][name] = np.array(value, old.dtype)
                except (TypeError, ValueError) as error:
                    raise InputError(
                        f"{path}/{name} must be an array of numbers: {plain_cause(error)}"
                    ) from None
        return Model(self.network, merged, self.settings, self.source, lowered=self.lowered)

    def rows_are_independent(self, x: Any) -> bool:
        """Whether predicting such inputs piece by piece gives the same as all at once."""
        return not self.graph.states and self.executor.can_split(self.prepare(x))

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        *,
        mask: Any = None,
        seed: int | None = None,
        shard: bool = False,
        verbose: object = None,
    ) -> Any:
        """Keras's `predict`: NumPy in and out; an array, a list or a dict.

        `mask` marks the valid steps or pixels of each input. `seed` fixes a random model's draws. `shard`
        spreads each batch over all local devices. `verbose` does nothing: code written for Keras passes it.

        >>> model.predict(x[:2]).shape
        (2, 10)
        """
        batch_size, seed = self._batch_size(batch_size), self._seed(seed)
        if mask is None and (arrays := self._plain_calls.arrays(x)):
            results = self._run(self.executor, arrays, batch_size, seed, shard)
        elif (
            self._takes_ragged and (uneven := self._ragged.run_uneven(x, mask, batch_size, seed)) is not None
        ):
            return uneven
        elif self.validity.is_needed(x, mask):
            inputs = self.validity.inputs(x, mask)
            variant = self.validity.variant(signature_of(inputs))
            given = self._run(variant.executor, arguments_of(inputs), batch_size, seed, shard)
            results = self.validity.predictions(variant.outputs(given))
        else:
            arrays = self.prepare(x)
            if self._lengths.should_pad(arrays):
                results = self._lengths.run_padded(arrays, batch_size, shard)
            else:
                if not self._takes_ragged:  # its values are searched for padding in each call
                    self._plain_calls.note(x, arrays)
                results = self._run(self.executor, arrays, batch_size, seed, shard)
        return self.nest(list(map(as_returned, results)))

    def predict_ragged(
        self, examples: Iterable[Any], batch_size: int | None = None, *, seed: int | None = None
    ) -> list[Any]:
        """What each example gives alone. Neither has a batch axis; a tuple holds several inputs.

        >>> short, long = tagger.predict_ragged([[3, 1], [4, 1, 5, 2]])
        """
        return self._ragged.run(examples, self._batch_size(batch_size), self._seed(seed))

    def initial_state(self, batch_size: int = 1) -> State:
        """The state before the first `step`: a dict of arrays.

        >>> state = tagger.initial_state(batch_size=2)
        """
        return self._stepper.initial_state(batch_size)

    def step(self, x: Any, state: State | None = None, *, seed: int | None = None) -> tuple[Any, State]:
        """The outputs for one step or a chunk of steps, and the state to go on from.

        >>> outputs, state = tagger.step([3, 1], tagger.initial_state(2))
        """
        return self._stepper.step(x, state, self._seed(seed))

    def activations(
        self, x: Any, layers: Names | None = None, *, batch_size: int | None = None, seed: int | None = None
    ) -> dict[str, Array]:
        """{layer path: output} for these layers, or for all.

        A later call of a shared layer is `path@1`, and a later output of one call `path:1`.

        >>> model.activations(x[:2], "stem")["stem"].shape
        (2, 8, 8, 16)
        """
        return self._activations.run(x, layers, self._batch_size(batch_size), self._seed(seed))

    def cut(self, inputs: Names | None = None, outputs: Names | None = None) -> "Model":
        """The part that takes what the `inputs` layers would have given, and ends at the `outputs`.

        >>> trunk, head = model.cut(outputs="pool"), model.cut(inputs="pool")
        """
        part = cut(self.network, self.settings, inputs, outputs)
        # Where the layout moves nothing in the whole, it must move nothing between the parts either.
        settings = self.settings if self.ends.moved else replace(self.settings, layout="keras")
        return Model(part, self._params, settings, self.source)

    def extend(self, *layers: Layer | Sequence[Layer], seed: int = 0) -> "Model":
        """This model followed by new layers from `kimport.layers`. `seed` fixes their weights.

        >>> parity = model.cut(outputs="pool").extend(kimport.layers.Dense(2, "softmax"))
        """
        return Model(*extend(self, layers, seed, self.source.keras_version), self.settings, self.source)

    def reset_states(self) -> None:
        """Set a stateful model's state to zeros, also one that its file holds.

        >>> tagger.reset_states()
        """
        self._state = CarriedState()

    def apply(self, params: Any, x: Any, *, key: Any = None) -> Any:
        """The model as a pure JAX function, from its state as loaded. A random model needs a `key`.

        For a token outside the vocabulary it looks up NaN, where `predict` raises an error.

        >>> scores = jax.jit(model.apply)(model.params, x)
        """
        from kimport.backends.jax import apply

        if host := next(filter(needs_host, self.graph.nodes), None):
            raise UnsupportedError(
                f"{describe_scope(host.scope)} works on the host, outside JAX. Cut the model after it."
            )
        arguments = []
        values = flatten_early(self.network, arrange(self.network, x), self.settings.layout)
        for value, slot, name in zip(values, self.graph.inputs, self.input_names, strict=True):
            array = value if hasattr(value, "reshape") else np.asarray(value)
            arguments.append(array.reshape(fitted_shape(array.shape, slot.shape, name, self.settings.layout)))
        state = stored_state(self.graph) or fresh_state(self.graph)
        results = apply(self.graph, params, [*arguments, *state], key)
        return self.nest(results[: len(self.graph.outputs)])

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        reference: tuple[Any, Any] | None = None,
        overwrite: bool = False,
    ) -> None:
        """Write the stored format. With `reference=(inputs, Keras's outputs)` the file can verify itself.

        Only with `overwrite` does it replace a file that is read-only, or not as kimport wrote it. The Keras
        files that the model was loaded from are never replaced.

        >>> model.save("model.safetensors", reference=(x, expected))
        """
        kept = self.reference if reference is None else self._as_reference(reference)
        stored.write(path, self._as_stored(kept), self.settings.loaded_from, overwrite)

    def export(
        self,
        path: str | os.PathLike[str],
        to: str | None = None,
        *,
        streaming: bool = False,
        masks: bool = False,
        overwrite: bool = False,
    ) -> Rewritten | None:
        """Write a `.keras` file, an ONNX file or a folder of PyTorch source, by `to` or by the suffix.

        `streaming` writes `step`, with its state as further inputs and outputs. `masks` does the same for
        the masks that a cut has crossed. `overwrite` is as in `save`. A target that has layers of its own
        returns those that it had to rewrite, with the reasons.

        >>> model.export("model.onnx")
        """
        name = to or output_path(path).suffix.removeprefix(".").lower()
        if (target := EXPORTS.get(name)) is None:
            files = " or ".join(f"*{known.suffix}" for known in EXPORTS.values() if known.suffix)
            choices = " or ".join(f'to="{known}"' for known in EXPORTS)
            raise InputError(
                f"cannot export to {name or str(path)!r}: name the file {files}, or pass {choices}"
            )
        if target.holds_layers and (streaming or masks):
            raise InputError(f"an export to {name} has no form for streaming or for masks")
        if streaming and masks:
            raise InputError("an export is either streaming or takes masks, not both")
        graph = self._stepper.graph if streaming else self.validity.exposed_graph() if masks else self.graph
        if not (masks or streaming):
            self.validity.warn_of_lost_masks("Export with masks=True to make it an input.")
            if target.has_submodules:
                graph = self.ends.for_caller(self.lowered.with_nested_outputs())
        with writing(path, name, self.settings.loaded_from, overwrite) as draft:
            exported = Exported(self.network, graph, self._params, self.settings, self.source.training_config)
            rewritten: Rewritten | None = target.backend.export(exported, draft)
        return rewritten

    @cached_property
    def validity(self) -> Validity:
        return Validity(self)

    @cached_property
    def _params_in_c_order(self) -> Params:
        """Some libraries, safetensors among them, would scramble a transposed view without a word."""
        return {
            path: {name: read_only(np.asarray(x, order="C")) for name, x in weights.items()}
            for path, weights in self._params.items()
        }

    @cached_property
    def _activations(self) -> Activations:
        self.validity.warn_of_lost_masks()
        return Activations(self)

    @cached_property
    def _takes_ragged(self) -> bool:
        return any(layer.ragged for layer in self.network.input_layers)

    @cached_property
    def _ragged(self) -> Ragged:
        self.validity.warn_of_lost_masks()
        return Ragged(self, self.validity, self._lengths)

    @cached_property
    def _lengths(self) -> Lengths:
        return Lengths(self, self.validity)

    @cached_property
    def _stepper(self) -> Stepper:
        self.validity.warn_of_lost_masks()
        return Stepper(self)

    def _as_stored(self, reference: Reference | None) -> stored.StoredModel:
        tensors = {
            f"{path}/{name}": x for path, weights in self._params.items() for name, x in weights.items()
        }
        layout, dtype = self.settings.layout, self.settings.dtype
        return stored.StoredModel(self.network, layout, dtype, self.source, reference, tensors)

    def _as_reference(self, pair: tuple[Any, Any]) -> Reference:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InputError("reference must be a pair: the inputs, and Keras's outputs for them")
        inputs, given = self.prepare(pair[0]), pair[1]
        given = [given[key] for key in sorted(given)] if isinstance(given, dict) else given
        outputs = [np.asarray(y) for y in (given if isinstance(given, list | tuple) else [given])]
        if len(outputs) != len(self.graph.outputs):
            raise InputError(
                f"the reference has {len(outputs)} outputs, but the model has {len(self.graph.outputs)}"
            )
        return Reference(inputs, outputs)

    def _run(
        self, executor: Executor, arrays: list[Array], batch_size: int | None, seed: int | None, shard: bool
    ) -> list[Array]:
        if self.graph.states:
            return self._state.run(executor, arrays, batch_size or stateful_batch(self), seed)
        return executor.run(arrays, batch_size=batch_size, seed=seed, shard=shard)

    def _seed(self, seed: int | None) -> int | None:
        chosen = self.settings.seed if seed is None else seed
        if chosen is not None and not isinstance(chosen, int | np.integer):
            raise InputError(f"seed must be an integer, not {chosen!r}")
        return None if chosen is None else int(chosen)

    def _batch_size(self, batch_size: int | None) -> int | None:
        return None if batch_size is None else positive("batch_size", batch_size)


def from_stored(found: stored.StoredModel, settings: Settings, chosen: Mapping[str, Any]) -> Model:
    """The layout and the dtype are the file's, unless they are among the `chosen` settings."""
    settings = replace(settings, **{"layout": found.layout, "dtype": found.dtype, **chosen})
    lowered = lower_model(found.network, settings.dtype, settings.limits)
    reference = found.reference if settings.layout == found.layout else None
    return Model(found.network, stored.bind(found, lowered), settings, found.source, reference, lowered)


def _unpickle(data: bytes, own: Sequence[Any], settings: dict[str, Any], state: tuple[Any, ...]) -> Model:
    """Pickles call this, so its name, its module and its arguments stay as they are."""
    settings["limits"] = Limits(**settings["limits"])
    found = stored.read(stream_blob("the pickled model", io.BytesIO(data)), settings["limits"], own)
    model = from_stored(found, Settings(**settings), {})
    model._state = CarriedState(*state)
    return model


def require_model(given: object) -> None:
    if not isinstance(given, Model):
        raise InputError(f"expected a model from kimport.load, not a {type(given).__name__}")
