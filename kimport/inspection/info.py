"""What a file holds, and what stops it from loading. It needs no JAX."""

from dataclasses import asdict, dataclass, field
from typing import Any

from kimport.dialects.architecture import describe_source
from kimport.dialects.options import ReadOptions
from kimport.dialects.weights.binding import bind
from kimport.errors import InvalidFileError, KimportError, UnsupportedError, format_shape, printable
from kimport.formats import stored
from kimport.formats.model_file import ModelFile
from kimport.formats.open_model import open_model
from kimport.formats.stored_layers import StoredLayer, stored_layers, stored_table
from kimport.graph import Shape
from kimport.layers.lowering import Lowering
from kimport.layers.model_graph import Lowered, lower_with
from kimport.layers.network import Network
from kimport.layers.output_names import Names
from kimport.layers.summary import LayerInfo, layer_rows, layer_table
from kimport.limits import Limits
from kimport.provenance import File, Settings, Source
from kimport.scripts import architecture_of
from kimport.surgery.cutting import cut
from kimport.surgery.preprocessing import Processing, raw_inputs


@dataclass
class Info:
    format: str
    keras_version: str | None = None
    keras_backend: str | None = None
    name: str = ""
    has_weights: bool = True
    input_shapes: list[Shape] = field(default_factory=list)  # as declared, so a fixed batch size shows
    takes: list[str] = field(default_factory=list)  # in words, for the inputs that take raw values
    output_shapes: list[Shape] = field(default_factory=list)
    parameters: int | None = None  # None where some layers cannot be worked out
    layers: list[LayerInfo] = field(default_factory=list)
    training_config: dict[str, Any] | None = None
    assumptions: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # what `load` would refuse the file for
    stored_layers: list[StoredLayer] = field(default_factory=list)  # of weights without an architecture
    commands: list[str] = field(default_factory=list)  # that open such weights with a file beside them

    @property
    def loadable(self) -> bool:
        return not self.problems

    @property
    def training(self) -> dict[str, Any]:
        """The names of the loss, optimizer and metrics."""
        config = self.training_config or {}
        given = {
            "loss": config.get("loss"),
            "optimizer": config.get("optimizer_config") or config.get("optimizer"),
            "metrics": config.get("metrics"),
        }
        return {key: _names(value) for key, value in given.items() if value}

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self), "training": self.training, "loadable": self.loadable}

    def summary(self) -> str:
        facts = {
            "Format": self.format,
            "Written by": f"Keras {self.keras_version or '(version not recorded)'}"
            + f" on {self.keras_backend}" * bool(self.keras_backend),
            "Inputs": ", ".join(map(format_shape, self.input_shapes)),
            "Takes": "; ".join(self.takes),
            "Outputs": ", ".join(map(format_shape, self.output_shapes)),
            **{
                key.capitalize(): ", ".join(map(str, value)) if isinstance(value, list) else str(value)
                for key, value in self.training.items()
            },
        }
        parts = ["\n".join(printable(f"{label + ':':<12}{text}") for label, text in facts.items() if text)]
        if self.layers:
            parts.append(layer_table(self.name, self.layers))
        if self.stored_layers:
            parts.append(stored_table(self.stored_layers))
        if self.assumptions:
            parts.append("\n".join(["Assumptions:", *(f"- {printable(text)}" for text in self.assumptions)]))
        return "\n\n".join([*parts, *(f"Cannot load: {text}" for text in self.problems)])

    def __str__(self) -> str:
        return self.summary()


def describe(
    path: File, weights: File | None = None, *, outputs: Names | None = None, **load_options: Any
) -> Info:
    """`kimport.inspect`, with no look at the files around."""
    options, processing = ReadOptions.of(load_options), Processing.of(load_options)
    try:
        with open_model(path, weights, options.limits) as file:
            if file.stored:
                return _inspect_stored(stored.read(file.stored, options.limits), outputs, processing)
            return _inspect_keras(file, options, outputs, processing)
    except UnsupportedError as error:
        return Info("not a Keras layer graph", problems=[str(error)])


def _inspect_stored(found: stored.StoredModel, outputs: Names | None, processing: Processing) -> Info:
    info = Info(f"kimport (from {found.source.format})")
    _add_layers(info, found.network, outputs, processing)
    _add_source(info, found.source)
    return info


def _inspect_keras(
    file: ModelFile, options: ReadOptions, outputs: Names | None, processing: Processing
) -> Info:
    info = Info(
        file.format, file.writer.version or file.weights_writer.version, has_weights=file.weights is not None
    )
    try:
        architecture = architecture_of(file, options, outputs)
    except InvalidFileError:
        raise
    except KimportError as error:
        info.problems.append(str(error))
        if file.config is None and file.weights is not None:
            info.stored_layers = stored_layers(file.weights)
        return info
    if lowered := _add_layers(info, architecture.network, outputs, processing):
        try:
            bind(architecture, lowered.weights)
        except KimportError as error:
            info.problems.append(str(error))
    _add_source(info, describe_source(architecture))
    return info


def _add_layers(
    info: Info, network: Network, outputs: Names | None, processing: Processing
) -> Lowered | None:
    """Describes what `load` would return, and gives back the lowering of `network` itself."""
    part = lowered = _describe(info, network, processing.limits)
    try:
        if lowered and outputs is not None:
            network = cut(network, Settings(limits=processing.limits), None, outputs)
            part = _describe(info, network, processing.limits)
        if part and (processed := processing.applied(network, part.graph)) is not network:
            _describe(info, processed, processing.limits)
    except KimportError as error:
        info.problems.append(str(error))
    return lowered


def _describe(info: Info, network: Network, limits: Limits) -> Lowered | None:
    info.takes = raw_inputs(network)
    info.name, info.input_shapes = network.name, [layer.shape for layer in network.input_layers]
    builder, lowered = Lowering(limits=limits), None
    try:
        lowered = lower_with(builder, network, info.input_shapes)
    except KimportError as error:
        info.problems.append(str(error))
    info.layers = layer_rows(network, builder.calls, builder.weights)
    info.assumptions = [item.text for item in builder.assumptions]
    if lowered:
        info.output_shapes = [y.shape for y in lowered.graph.outputs]
        info.parameters = sum(row.parameters for row in info.layers if row.depth == 0)
    return lowered


def _add_source(info: Info, source: Source) -> None:
    info.keras_version, info.keras_backend = source.keras_version, source.keras_backend
    info.training_config = source.training_config
    info.assumptions = list(dict.fromkeys([*(item.text for item in source.assumptions), *info.assumptions]))


def _names(given: Any) -> Any:
    """Reduce serialized losses, optimizers or metrics to their names, keeping lists and dicts."""
    if isinstance(given, list):
        names = [_names(item) for item in given if item]
        return [name for item in names for name in (item if isinstance(item, list) else [item])]
    if not isinstance(given, dict):
        return given
    config = given.get("config")
    if given.get("class_name") in ("function", "MeanMetricWrapper"):
        return config.get("name") if isinstance(config, dict) else config
    if isinstance(class_name := given.get("class_name"), str) and class_name:
        return class_name.removeprefix("Custom>")  # where tf.keras registers its own optimizers
    return given.get("name") or {key: _names(item) for key, item in given.items()}
