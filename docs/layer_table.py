"""Rewrite the table at the end of layers.md from kimport's readers: python docs/layer_table.py"""

from pathlib import Path

from kimport.dialects.entries import READERS
from kimport.dialects.readers import feature_columns, operations
from kimport.dialects.readers.refused import REFUSED
from kimport.layers import HashedCrossing, Hashing, StringLookup
from kimport.layers.constructors import constructor, releases
from kimport.layers.records import record_classes

PAGE = Path(__file__).with_name("layers.md")
HEADING = "## Every built-in class\n"
ERAS = {
    "keras1 1.2": "Keras 1.2",
    "keras2 2.2": "Keras 2.2",
    "tf.keras 2.22": "tf_keras",
    "keras3 3.16": "Keras 3.16",
}
BACK_ENDS = ("JAX", "ONNX", "PyTorch")


def classes_by_era() -> dict[str, list[str]]:
    return {era: sorted({constructor(name, era).class_name for name in releases()[era]}) for era in ERAS}


def support(name: str) -> tuple[str, str, str]:
    """What each back end does with a class. Raises KeyError for one that kimport does not know."""
    if name in feature_columns.READERS:
        return "yes", "integers", "integers"
    if name in REFUSED:
        return ("refused",) * 3
    if name in operations.READERS:
        return ("translated",) * 3
    if name in READERS and name not in record_classes():
        return ("yes",) * 3
    kind = record_classes()[name]
    exported = "yes"
    if issubclass(kind, StringLookup):
        exported = "no"
    elif kind in (Hashing, HashedCrossing):
        exported = "integers"
    return "yes", exported, exported


def table() -> str:
    eras = classes_by_era()
    names = sorted({name for listed in eras.values() for name in listed}, key=str.lower)
    rows = [("Class", *ERAS.values(), *BACK_ENDS), ("---",) * (1 + len(ERAS) + len(BACK_ENDS))]
    rows += [(name, *("•" * (name in listed) for listed in eras.values()), *support(name)) for name in names]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def page() -> str:
    prose = PAGE.read_text(encoding="utf-8").partition(HEADING)[0]
    return f"{prose}{HEADING}\n{table()}"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
