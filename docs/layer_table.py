"""Rewrite the table at the end of layers.md from kimport's readers: python docs/layer_table.py"""

from pathlib import Path

from kimport.dialects import feature_columns, operations
from kimport.dialects.entries import READERS, record_classes
from kimport.dialects.extended import REFUSED
from kimport.layers import HashedCrossing, Hashing, StringLookup

PAGE = Path(__file__).with_name("layers.md")
HEADING = "## Every built-in class\n"
# What real Keras releases list, as written by fixtures/scripts/class_lists.py.
LISTS = Path(__file__).parents[1] / "fixtures" / "classes"
ERAS = {"k1tf": "Keras 1.2", "k22tf": "Keras 2.2", "tfk": "tf_keras", "k3": "Keras 3.16"}
BACK_ENDS = ("JAX", "ONNX", "PyTorch")


def classes_by_era() -> dict[str, list[str]]:
    return {era: (LISTS / f"{era}.txt").read_text(encoding="utf-8").split() for era in ERAS}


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
