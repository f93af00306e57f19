"""Write a tree of modules as the source of model.py, and gather its state dict."""

import ast
from collections.abc import Hashable, Iterator, Sequence

from kimport.backends.torch.code import Block, Member, call, parse
from kimport.backends.torch.helpers import helper_sources, helpers_for, names_in
from kimport.backends.torch.line_wrapping import INDENT, wrap
from kimport.backends.unique_names import Names
from kimport.graph import Array

_DOCSTRING = '"""A Keras model, converted to PyTorch by kimport. `load()` gives it its weights."""'
_IMPORTS = {
    "torch": "import torch",
    "F": "import torch.nn.functional as F",
    "load_file": "from safetensors.torch import load_file",
    "nn": "from torch import nn",
}
_WEIGHTS = 'WEIGHTS = __file__.removesuffix(".py") + ".safetensors"'
_LOAD = '''def load(path=WEIGHTS):
    """The model with the weights that Keras trained, in eval mode."""
    model = Model()
    model.load_state_dict(load_file(path))
    return model.eval()'''


def render(root: Block) -> tuple[str, dict[str, Array]]:
    classes = _Classes()
    model = _class_source("Model", [], [*classes.initialization(root), *_ties(root)], root)
    body = "\n\n\n".join([*classes.sources, model, _LOAD])
    body = "\n\n\n".join([*helpers_for(body), body])
    used = names_in(body)
    imports = "\n".join(line for name, line in _IMPORTS.items() if name in used)
    tensors = {
        _join(path, key): stored.array
        for path, member in _walk(root)
        for key, stored in member.stored.items()
    }
    return f"{_DOCSTRING}\n\n{imports}\n\n{_WEIGHTS}\n\n\n{body}\n", tensors


def _join(*parts: str) -> str:
    return ".".join(filter(None, parts))


def _walk(block: Block, prefix: str = "", *, into_models: bool = True) -> Iterator[tuple[str, Member]]:
    for member, name in block.members.items():
        yield _join(prefix, name), member
        if isinstance(member, Block) and (into_models or not member.is_model):
            yield from _walk(member, _join(prefix, name), into_models=into_models)


def _ties(root: Block) -> Iterator[str]:
    """Where one Keras weight has come to lie in two places, make the second refer to the first."""
    owners: dict[Hashable, str] = {}
    for path, member in _walk(root):
        sources = {key: stored.source for key, stored in member.stored.items() if stored.source}
        if sources and (twin := owners.setdefault((member.constructor, *sources.values()), path)) != path:
            yield f"self.{path} = self.{twin}"
            continue
        for key, source in sources.items():
            if (owner := owners.setdefault(source, _join(path, key))) != _join(path, key):
                yield f"self.{_join(path, key)} = self.{owner}"


class _Classes:
    """The classes below the model. Blocks with equal code share one."""

    def __init__(self) -> None:
        self.sources: list[str] = []
        self._names = Names(["Model", "WEIGHTS", *helper_sources()])
        self._known: dict[str, str] = {}

    def initialization(self, block: Block) -> list[str]:
        lines = [f"self.{name} = {self._constructor(member)}" for member, name in block.members.items()]
        for path, member in _walk(block, into_models=False):
            frozen = [key for key, stored in member.stored.items() if stored.is_frozen]
            parts = [""] if len(frozen) == len(member.stored) > 0 else frozen
            lines += [f"self.{_join(path, key)}.requires_grad_(False)" for key in parts]
        return lines

    def _constructor(self, member: Member) -> str:
        """A nested model builds its members. A layer is handed them, so one class serves all sizes."""
        if not isinstance(member, Block):
            return member.constructor
        if member.is_model:
            return call(self._define(member, [], self.initialization(member)))
        given = {name: self._constructor(inner) for inner, name in member.members.items()}
        return call(
            self._define(member, [*given], [f"self.{name} = {name}" for name in given]),
            *(f"{name}={value}" for name, value in given.items()),
        )

    def _define(self, block: Block, parameters: Sequence[str], lines: Sequence[str]) -> str:
        key = _class_source("" if block.is_model else block.class_name, parameters, lines, block)
        if key not in self._known:
            self._known[key] = self._names.claim(block.class_name)
            self.sources.append(_class_source(self._known[key], parameters, lines, block))
        return self._known[key]


def _class_source(name: str, parameters: Sequence[str], lines: Sequence[str], block: Block) -> str:
    methods = [_method(method, signature, body) for (signature, *body), method in block.methods.items()]
    if lines:
        body = ["super().__init__()", *(ast.unparse(parse(line)) for line in lines)]
        methods.insert(0, _method("__init__", ", ".join(parameters), body))
    return f"class {name}(nn.Module):\n" + "\n\n".join(methods)


def _method(name: str, signature: str, body: Sequence[str]) -> str:
    lines = [
        f"def {name}({', '.join(filter(None, ['self', signature]))}):",
        *(INDENT + line for line in body),
    ]
    return "\n".join(part for line in lines for part in wrap(INDENT + line))
