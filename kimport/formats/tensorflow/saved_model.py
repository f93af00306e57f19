"""A SavedModel that tf.keras wrote: the Keras config in its metadata, and its checkpoint."""

from typing import Any

from kimport.errors import UnsupportedError
from kimport.formats.accounting import Reading, damaged
from kimport.formats.configs.keras_config import as_architecture, config_of, writer_of
from kimport.formats.configs.text_config import parse_json, read_json
from kimport.formats.containers.blobs import digest_of
from kimport.formats.containers.folders import Folder
from kimport.formats.model_file import Checkpoint, ModelFile, Subclass
from kimport.formats.tensorflow.bundle import Bundle
from kimport.formats.tensorflow.checkpoint import read_objects
from kimport.formats.tensorflow.saved_graph import SavedGraph
from kimport.formats.tensorflow.vocabularies import LOOKUP_CLASSES, saved_vocabulary

_METADATA = "keras_metadata.pb"
_EXPORTED_CONFIG = "saved_model.json"  # in assets/, by TensorFlow 1's export_saved_model
_NEVER_RUN = (
    "Its computation exists only as a TensorFlow graph, which kimport never runs. "
    "Convert it with tf2onnx: python -m tf2onnx.convert --saved-model FOLDER --output model.onnx"
)

Record = dict[str, Any]


def read_saved_model(folder: Folder, reading: Reading) -> ModelFile:
    graph = SavedGraph(folder, reading)
    records = _records(folder, graph, reading)
    if 0 not in records:
        raise UnsupportedError(
            f"{folder.name} is a SavedModel without a Keras config: it is not from Keras, or was written by "
            f"tf.saved_model.save or model.export. {_NEVER_RUN}"
        )
    root = records[0]
    folder.file("variables/variables.index")  # says so if the folder is missing
    bundle = Bundle(folder.folder("variables"), "variables", reading)
    objects = read_objects(bundle, reading)
    assembly, config, subclass = _Assembly(objects, records, graph, reading), None, None
    if _is_graph_of_layers(root):
        config = as_architecture(assembly.entry(objects[0], root.get("model_config")), folder.name)
    else:
        saved = root.get("config")
        saved = {} if isinstance(saved, dict) and "layer was saved without config" in saved else saved
        subclass = Subclass.of(root.get("class_name"), saved, _spec_shapes(root.get("save_spec")))
    writer, training = writer_of(root), root.get("training_config")
    return ModelFile(
        format="SavedModel",
        config=config,
        subclass=subclass,
        weights=objects[0],
        writer=writer,
        weights_writer=writer,
        digest=digest_of(*graph.sources, bundle.index, *bundle.shards),
        training_config=training if isinstance(training, dict) else None,
    )


def _records(folder: Folder, graph: SavedGraph, reading: Reading) -> dict[int, Record]:
    """What Keras noted about each layer and model, by its number in the object graph."""
    texts: dict[int, bytes]
    if _METADATA in folder.files:
        nodes = graph.read("KerasMetadata", _METADATA).nodes
        reading.count_members(len(nodes), f"{folder.name}/{_METADATA}")
        texts = {node.node: node.metadata for node in nodes}
    elif "assets" in folder.folders and _EXPORTED_CONFIG in folder.folder("assets").files:
        source = graph.source(f"assets/{_EXPORTED_CONFIG}")
        config = as_architecture(read_json(source, reading.limits), source.name)
        return {0: {**config, "model_config": config}}
    else:
        texts = graph.keras_metadata()
    name = f"the Keras metadata of {folder.name}"
    records = {number: parse_json(text, name, reading.limits) for number, text in texts.items()}
    if not all(isinstance(record, dict) for record in records.values()):
        raise damaged(name, "a record is not a JSON object")
    return records


def _spec_shapes(spec: object) -> object:
    """The shape in a saved TensorSpec, or those in a list of them."""
    if isinstance(spec, list):
        return list(map(_spec_shapes, spec))
    parts = spec.get("serialized") if isinstance(spec, dict) else None
    return parts[0] if isinstance(parts, list) and parts else None


def _is_graph_of_layers(record: Record) -> bool:
    # TensorFlow 2.0 has no flag for it, and calls a functional model "Model".
    return record.get("class_name") in ("Sequential", "Functional", "Model") or bool(
        record.get("is_graph_network")
    )


class _Assembly:
    """Completes a model's config with what only its layers' own records and its tables hold."""

    def __init__(
        self, objects: list[Checkpoint], records: dict[int, Record], graph: SavedGraph, reading: Reading
    ) -> None:
        self._graph = graph
        self._reading = reading
        self._numbers = {node: number for number, node in enumerate(objects)}
        self._records = {node: records.get(number, {}) for node, number in self._numbers.items()}
        for node, record in self._records.items():
            node.name = record["name"] if isinstance(record.get("name"), str) else None

    def entry(self, node: Checkpoint, given: object, depth: int = 0) -> Record:
        """A layer or model, from what its parent's config says of it and from its own record."""
        self._reading.limits.check("nesting", depth, "the nesting of the SavedModel's objects")
        self._reading.count_members(1 + len(node.children), "the SavedModel's config")
        record = self._records[node]
        entry = {"class_name": record.get("class_name"), **(given if isinstance(given, dict) else {})}
        # In the place of a config that it cannot write, Keras leaves a dictionary without a name.
        configs = [
            c for c in (entry.get("config"), record.get("config")) if isinstance(c, dict) and "name" in c
        ]
        config: Record = dict(configs[0]) if configs else {"name": node.name}
        if entry["class_name"] == "Sequential":
            self._complete_sequential(node, config)
        if isinstance(config.get("layers"), list):
            nodes = {layer.name: layer for layer in node.numbered("layer")}
            config["layers"] = [
                self._child(nodes.get(_name(layer)), layer, depth) for layer in config["layers"]
            ]
            if entry["class_name"] == "Sequential" and nodes:
                config["layers"] = self._with_repeats(node, config["layers"])
        elif _is_graph_of_layers(record):
            raise UnsupportedError(
                f"the SavedModel has no config for the model {node.name!r}, because one of its layers has no "
                f"get_config. {_NEVER_RUN}"
            )
        if "layer" in config:
            config["layer"] = self._child(node.children.get("layer"), config["layer"], depth)
        entry["config"] = config
        if entry["class_name"] in LOOKUP_CLASSES and not isinstance(config.get("vocabulary"), list):
            config["vocabulary"] = saved_vocabulary(node, self._numbers[node], entry, self._graph)
        return entry

    def _child(self, node: Checkpoint | None, given: object, depth: int) -> object:
        return given if node is None else self.entry(node, given, depth + 1)

    def _with_repeats(self, node: Checkpoint, layers: list[Any]) -> list[Any]:
        """A config lists a layer once, however often it was added. The model's traces have every call."""
        inputs = [x for x in layers[:1] if isinstance(x, dict) and x.get("class_name") == "InputLayer"]
        by_name = {_name(layer): layer for layer in layers[len(inputs) :]}
        traces = self._graph.traced_calls(self._numbers[node])
        orders = [[name for name in trace if name in by_name] for trace in traces]
        # Some traces hold the layers' insides in place of one call for each.
        order = max(orders, key=lambda names: (len(set(names)), -len(names)), default=[])
        if len(set(order)) == len(order) or len(inputs) + len(by_name) < len(layers):  # or names repeat
            return layers
        if list(dict.fromkeys(order)) != list(by_name):
            raise UnsupportedError(
                f"the model {node.name!r} uses a layer more than once, and Keras saved only the first use. "
                "Build it as a functional model, and save it again"
            )
        return [*inputs, *(by_name[name] for name in order)]

    def _complete_sequential(self, node: Checkpoint, config: Record) -> None:
        if "layers" not in config:
            config["layers"] = [{"config": {}, "name": layer.name} for layer in node.numbered("layer")]
        if shape := self._records[node].get("build_input_shape"):
            config.setdefault("build_input_shape", shape)


def _name(entry: object) -> str:
    return str(config_of(entry).get("name", entry.get("name"))) if isinstance(entry, dict) else ""
