"""Custom code: what the user gives, and the classes that published models often hold."""

from typing import Any

from kimport.dialects.context import Context, Source
from kimport.layers.activations import ActivationField
from kimport.layers.base import Layer, Path


def read_given(context: Context, source: Source) -> Layer | None:
    return None


def read_well_known(context: Context, source: Source) -> Layer | None:
    return None


def read_activation(context: Context, given: Any, path: Path) -> ActivationField | None:
    return None
