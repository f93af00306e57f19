"""What rules write statements with: the source for each tensor, new variables, and members."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

import numpy as np

from kimport.backends.torch.code import (
    MEMBER,
    VARIABLE,
    Member,
    Statement,
    Stored,
    Variable,
    as_tuple,
    call,
    parse,
)
from kimport.graph import FLOATS, Array, Node, Params, Scope, Tensor, ops
from kimport.graph.ops.sources import computed
from kimport.graph.passes.size_origins import SizeOrigins

_CASTS = {
    "float16": "half",
    "bfloat16": "bfloat16",
    "float32": "float",
    "float64": "double",
    "int32": "int",
    "int64": "long",
    "bool": "bool",
}


def literal(value: float | Array, dtype: str = "float64") -> str:
    """The shortest number that is `value` in this dtype."""
    with np.errstate(over="ignore"):
        array = np.asarray(value).reshape(()).astype(dtype)
    number = float(array) if dtype in FLOATS else array.item()
    if dtype == "float32" and abs(array) < np.finfo(np.float32).max:  # shortened, the largest overflows
        number = float(str(array))
    return f"({number!r})".replace("inf", "torch.inf").replace("nan", "torch.nan")


def cast(source: str, dtype: str) -> str:
    return f"{source}.{_CASTS[dtype]}()" if dtype in _CASTS else f"{source}.to(torch.{dtype})"


def dtype_argument(dtype: str) -> str | None:
    return None if dtype == "float32" else f"torch.{dtype}"


def is_weight(*operands: Tensor | None) -> bool:
    """Whether all that are given are float weights, at most rearranged, so that a module can hold them."""
    return all(
        x is None or (isinstance(_history(x)[0].op, ops.Weight) and x.dtype in FLOATS) for x in operands
    )


def weight_of(x: Tensor) -> ops.Weight:
    op = _history(x)[0].op
    assert isinstance(op, ops.Weight)
    return op


def _history(x: Tensor) -> list[Node]:
    """The node that makes the values of x, then those that only rearrange them."""
    nodes = [x.node]
    while isinstance(nodes[0].op, ops.ExpandDims | ops.Reshape | ops.Squeeze | ops.Transpose):
        if any(size.value is None for size in nodes[0].operands[1:]):
            break
        nodes.insert(0, nodes[0].operands[0].node)
    return nodes


@dataclass
class Writer:
    params: Params
    origins: SizeOrigins
    scope: Scope = ()
    anchor: str = ""  # a tensor on the model's device
    statements: list[Statement] = field(default_factory=list)
    names: dict[Tensor, str] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)
    members: dict[str, Member] = field(default_factory=dict)
    returned: dict[Scope, list[str]] = field(default_factory=dict)  # by nested models, in Keras's order
    _member_names: dict[Hashable, str] = field(default_factory=dict)

    def variable(self, hint: str = "", *, is_tensor: bool = True) -> str:
        name = f"{VARIABLE}{len(self.variables)}"
        self.variables[name] = Variable(hint, is_tensor)
        return name

    def add(self, source: str, *, is_layout: bool = False) -> None:
        self.statements.append(Statement(parse(source), self.scope, is_layout))

    def assign(self, source: str, hint: str = "", *, is_tensor: bool = True, is_layout: bool = False) -> str:
        name = self.variable(hint, is_tensor=is_tensor)
        self.add(f"{name} = {source}", is_layout=is_layout)
        return name

    def suggest(self, x: Tensor, hint: str) -> None:
        if x in self.names:
            self.variables[self.names[x]] = self.variables[self.names[x]]._replace(hint=hint)

    def is_number(self, x: Tensor) -> bool:
        """Whether `operand` gives a Python number."""
        if x.value is not None:
            return x.rank == 0
        return x in self.names and not self.variables[self.names[x]].is_tensor

    def operand(self, x: Tensor) -> str:
        """The source for x, as a tensor or as a Python number."""
        if isinstance(x.node.op, ops.Weight):
            stored = self.stored(x)
            is_parameter = x.node.op.trainable and x.dtype in FLOATS
            stored = stored._replace(is_frozen=is_parameter and stored.is_frozen)
            return self.bare(x.node.op.name, stored, is_parameter)
        if x.value is None:
            return self.names[x]
        if x.rank == 0:
            return literal(x.value, x.dtype)
        return self.bare("mask" if x.dtype == "bool" else "constant", Stored(x.value))

    def tensor(self, x: Tensor, dtype: str | None = None) -> str:
        """The source for x as a tensor, cast to `dtype` if one is given."""
        source = self.operand(x)
        if self.is_number(x):
            return call("torch.tensor", source, dtype=f"torch.{dtype or x.dtype}", device=self.device([x]))
        return cast(source, dtype) if dtype else source

    def size(self, x: Tensor) -> str:
        return self.operand(x) if self.is_number(x) else f"int({self.operand(x)})"

    def device(self, sizes: Iterable[Tensor]) -> str:
        """The device of a tensor that one of the sizes comes from, as that is at hand anyway."""
        pending = list(sizes)
        for size in pending:
            if isinstance(size.node.op, ops.Size) and size.node.operands[0] in self.names:
                return f"{self.names[size.node.operands[0]]}.device"
            pending += size.node.operands if len(pending) < 16 else []
        return f"{self.anchor}.device"

    def stored(self, x: Tensor, form: str = "") -> Stored:
        """A weight's entry. A caller that rearranges the array says so with `form`."""
        op = weight_of(x)
        array = computed(x, self.params)
        assert array is not None
        source, *steps = _history(x)
        is_frozen = not op.trainable or any(frame.is_frozen for frame in source.scope)
        return Stored(array, (op, form, *((node.op, node.types) for node in steps)), is_frozen)

    def module(self, role: str, constructor: str, stored: dict[str, Stored] | None = None) -> str:
        stored = stored or {}
        return self._member(
            Member(role, constructor, stored), tuple(entry.source for entry in stored.values())
        )

    def bare(self, role: str, stored: Stored, is_parameter: bool = False) -> str:
        """A tensor that the module holds itself."""
        array = stored.array
        empty = call("torch.zeros", as_tuple(array.shape), dtype=dtype_argument(array.dtype.name))
        member = Member(role, call("nn.Parameter" if is_parameter else "nn.Buffer", empty), {"": stored})
        return self._member(member, stored.source or array.tobytes())

    def _member(self, member: Member, contents: Hashable) -> str:
        """Each call of a shared layer finds the members that its first call made."""
        key = (tuple(frame.name for frame in self.scope), member.constructor, contents)
        name = self._member_names.setdefault(key, f"{MEMBER}{len(self.members)}")
        self.members.setdefault(name, member)
        return name
