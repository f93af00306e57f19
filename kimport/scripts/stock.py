"""`keras.applications`, from kimport's own scripts in `applications/`. They are read like any other."""

import re
from collections.abc import Collection, Iterable
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from kimport.dialects.applications import application_release, open_facts
from kimport.interpreter.frames import EMPTY
from kimport.interpreter.objects import Namespace, Native
from kimport.scripts.keras_objects import LayerObject, ModelObject, all_layers
from kimport.scripts.project import STOCK
from kimport.scripts.stored_weights import scopes

if TYPE_CHECKING:
    from kimport.scripts.session import Session


@cache
def _scripts() -> dict[str, Path]:
    """By the name of each network and class that they define."""
    return {
        name: path
        for path in sorted(STOCK.glob("*.py.in"))
        for name in re.findall(r"(?m)^(?:def |class )?([A-Z][A-Za-z\d]+)(?: = |\()", path.read_text("utf-8"))
    }


class _Release(Namespace):
    """What the scripts import as `release`. To read a fact that the file leaves open is an assumption."""

    def __init__(self, session: "Session") -> None:
        super().__init__(session)
        self.session = session
        file = session.request.file
        self.facts = application_release(session.era, scopes(file) | dict(file.layer_lists).keys())
        self.open_facts = open_facts(session.era)

    def find(self, name: str) -> object:
        if name in self.open_facts:
            self.session.assume(
                "keras.applications is that of TensorFlow 1.12. Up to 1.10, which the file does not rule "
                "out, it had other layers without weights; --assume keras_version=2.1.6 chooses those"
            )
        return self.facts[name] if name in self.facts else super().find(name)


class Stock:
    def __init__(self, session: "Session") -> None:
        self.session = session
        self.downloads: list[ModelObject] = []  # the networks that were asked for with weights="imagenet"

    @cached_property
    def release(self) -> _Release:
        release = _Release(self.session)
        release.assign("note_download", Native(self.downloads.append))
        return release

    def find(self, name: str, modules: Collection[str] = ()) -> object:
        """A network, given the modules that it is imported through."""
        if name not in _scripts():
            return self.session.unknown(f"kimport does not have keras.applications.{name}")
        if name == "ResNet50" and "resnet" not in modules and self.release.facts["has_caffe_resnet50"]:
            name = "CaffeResNet50"
        return self.session.run(_scripts()[name], name).own(name)

    def imported(self, name: str) -> object:
        """For the scripts' own imports, which no file of the user's project can stand in for."""
        if name == "release":
            return self.release
        return self.session.run(STOCK / "parts.py.in", name) if name == "parts" else EMPTY

    def downloaded_among(self, layers: Iterable[LayerObject]) -> list[str]:
        """The names of the networks with downloaded weights that these layers come from."""
        used = set(layers)
        return [model.name for model in self.downloads if not used.isdisjoint(all_layers(model))]
