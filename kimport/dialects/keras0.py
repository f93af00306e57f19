"""Keras 0.3's configs in Keras 1's form. There `name` is the class, and options lie flat beside it."""

from collections import Counter
from typing import Any

from kimport.dialects.models.nodes import input_entry
from kimport.errors import UnsupportedError

Entry = dict[str, Any]


def upgrade(model: Entry) -> Entry:
    return _upgrade(model, Counter())


def _upgrade(layer: Entry, used: Counter[str], name: str | None = None) -> Entry:
    config = dict(layer)
    class_name, given = config.pop("name"), config.pop("custom_name", None)
    if name is None:  # default names repeat, as nothing referred to them
        stem = given or class_name.lower()
        used[stem] += 1
        name = stem if used[stem] == 1 else f"{stem}_{used[stem]}"
    if class_name == "Graph":
        return _graph(config, used, name)
    if "layers" in config:
        config["layers"] = [_upgrade(inner, used) for inner in config["layers"]]
    if class_name == "Sequential":
        config = {"layers": config["layers"]}
    if shape := config.pop("input_shape", None):
        config.setdefault("batch_input_shape", [None, *shape])
    if class_name == "Reshape":
        config["target_shape"] = config.pop("dims")
    if class_name == "Embedding":
        config.update(batch_input_shape=[None, config.get("input_length")], input_dtype="int32")
    config.pop("truncate_gradient", None)
    return {"class_name": class_name, "config": {**config, "name": name}}


def _graph(config: Entry, used: Counter[str], name: str) -> Entry:
    entries: list[Entry] = []

    def add(entry: Entry, inputs: list[str]) -> None:
        nodes = [[[source, 0, 0] for source in inputs]] if inputs else []
        entries.append({**entry, "name": entry["config"]["name"], "inbound_nodes": nodes})

    def source_of(link: Entry, name: str) -> str:
        if link.get("input"):
            return str(link["input"])
        if "input" not in link or link["merge_mode"] == "join":
            raise UnsupportedError(
                f"the Keras 0.3 node {link['name']!r} is shared or joined, which is not supported"
            )
        options = {key: link[key] for key in ("concat_axis", "dot_axes") if key in link}
        add(
            {"class_name": "Merge", "config": {"name": name, "mode": link["merge_mode"], **options}},
            link["inputs"],
        )
        return name

    for given in config["input_config"]:
        shape = given.get("batch_input_shape") or [None, *given["input_shape"]]
        dtype = "int32" if given.get("dtype") == "int" else "float32"
        add(input_entry(given["name"], shape, dtype), [])
    ends = {}
    for link in config["node_config"]:
        source = source_of(link, f"{link['name']}_merge")
        add(_upgrade(config["nodes"][link["name"]], used, link["name"]), [source])
        ends[link["name"]] = link["name"]
    ends |= {link["name"]: source_of(link, f"{link['name']}_output") for link in config["output_config"]}
    inputs = [[source, 0, 0] for source in config["input_order"]]
    outputs = [[ends[output], 0, 0] for output in config["output_order"]]
    return {
        "class_name": "Model",
        "config": {"name": name, "layers": entries, "input_layers": inputs, "output_layers": outputs},
    }
