"""Generated code as data. Statements are syntax trees whose names are placeholders until the very end.

Text from a model file never enters a tree: it lives in `Variable` and `Member` records, and reaches the
source only through `identifiers.identifier`.
"""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from kimport.graph import Array, Scope

VARIABLE, MEMBER = "_v", "_m"  # how placeholders begin
LOOP_STATE = "state"


class Variable(NamedTuple):
    hint: str = ""  # what to call it; nothing for the activations that flow from layer to layer
    is_tensor: bool = True  # or else a Python integer


class Stored(NamedTuple):
    """One entry of the state dict."""

    array: Array
    source: Hashable = None  # entries with one source are one Keras weight, and must be tied
    is_frozen: bool = False


@dataclass(eq=False)
class Member:
    """An attribute of a module: a module, or a bare tensor, which is `stored` under the empty key."""

    role: str  # its name among others of the same layer
    constructor: str
    stored: dict[str, Stored] = field(default_factory=dict)
    name: str = ""  # its name as the only member of a layer


@dataclass(eq=False)
class Block(Member):
    """A module with a generated class: the model, a nested model, or a layer that has several members."""

    class_name: str = "Model"
    is_model: bool = True
    members: dict[Member, str] = field(default_factory=dict)  # with their attribute names
    methods: dict[tuple[str, ...], str] = field(
        default_factory=dict
    )  # the name for each (parameters, *lines)


@dataclass(eq=False)
class Statement:
    tree: ast.stmt
    scope: Scope
    is_layout: bool = False  # it only converts dtype or layout, and so belongs to no layer
    is_intake: bool = False  # it prepares an argument of the model


def parse(source: str) -> ast.stmt:
    (statement,) = ast.parse(source).body
    return statement


def placeholders(tree: ast.AST, kind: str) -> Iterator[ast.Name]:
    """The variables or members in a tree, from left to right."""
    if isinstance(tree, ast.Name) and tree.id.startswith(kind):
        yield tree
    for child in ast.iter_child_nodes(tree):
        yield from placeholders(child, kind)


def reads(tree: ast.AST) -> list[str]:
    return [name.id for name in placeholders(tree, VARIABLE) if isinstance(name.ctx, ast.Load)]


def writes(tree: ast.AST) -> list[str]:
    return [name.id for name in placeholders(tree, VARIABLE) if isinstance(name.ctx, ast.Store)]


def call(function: str, *arguments: object, **keywords: object) -> str:
    """The source of a call. Arguments are source or plain numbers; keywords that are None are left out."""
    named = (f"{key}={value}" for key, value in keywords.items() if value is not None)
    return f"{function}({', '.join([*map(str, arguments), *named])})"


def as_tuple(items: Iterable[object]) -> str:
    return f"({''.join(f'{item}, ' for item in items)})"


def per_axis(values: Sequence[int]) -> str:
    """One number where it holds for every axis."""
    return str(values[0]) if len(set(values)) == 1 else as_tuple(values)
