"""Name a function's variables: `x` for what flows on, and its layer's name for what is kept for later."""

import ast
import bisect
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from kimport.backends.torch.code import MEMBER, Member, Statement, Variable, placeholders, reads, writes
from kimport.backends.torch.helpers import helper_sources
from kimport.backends.torch.identifiers import variable_name


@dataclass
class _Life:
    first: int
    last: int
    maker: str  # the layer or member that makes the value, if there is one
    leaves_layer: bool = False


def name_variables(
    parameters: Sequence[str],
    statements: Sequence[Statement],
    variables: Mapping[str, Variable],
    members: Mapping[str, Member],
    depth: int,
) -> dict[str, str]:
    """A name for each placeholder. Two values share one only if the first is dead when the second is made."""
    unnamed = [name for name in parameters if not variables[name].hint]
    lives = {
        name: _Life(-1, -1, variables[name].hint or "inputs" * (len(unnamed) == 1)) for name in parameters
    }
    _trace(lives, statements, members, depth)
    births = [life.first for name, life in lives.items() if not variables[name].hint]
    busy_until = dict.fromkeys(helper_sources(), float("inf"))
    names = {}
    for name, life in lives.items():
        is_interrupted = bisect.bisect_right(births, life.first) < bisect.bisect_left(births, life.last)
        wish = variables[name].hint or (life.maker if is_interrupted and life.leaves_layer else "")
        names[name] = next(c for c in _candidates(wish) if busy_until.get(c, -1) <= life.first)
        busy_until[names[name]] = max(life.last, life.first + 0.5)
    return names


def _candidates(wish: str) -> Iterator[str]:
    stem = variable_name(wish or "x")
    yield from [stem] if wish else ["x", "y", "z"]
    yield from (f"{stem}_{number}" for number in itertools.count(2))


def _trace(
    lives: dict[str, _Life], statements: Sequence[Statement], members: Mapping[str, Member], depth: int
) -> None:
    """Add when each variable is made and last used."""
    clock = itertools.count()

    def visit(tree: ast.stmt, layer: str, is_layout: bool) -> None:
        now = next(clock)
        head: Sequence[ast.AST] = [tree.target, tree.iter] if isinstance(tree, ast.For) else [tree]
        used = [name for part in head for name in reads(part)]
        makers = [
            members[name.id].role
            for part in head
            for name in placeholders(part, MEMBER)
            if "" not in members[name.id].stored
        ]
        if is_layout or len(used) > 1:  # the result of the layer before in a new layout, or no member's alone
            makers = [lives[name].maker for name in used if is_layout]
        for name in used:
            lives[name].last = now
            lives[name].leaves_layer |= lives[name].maker != layer
        for name in (name for part in head for name in writes(part)):
            lives.setdefault(name, _Life(now, now, layer or next(iter(makers), ""))).last = now
        if isinstance(tree, ast.For):
            for inner in tree.body:
                visit(inner, layer, False)
            end = next(clock)
            for name in (*reads(tree), *writes(tree)):
                if lives[name].first < now:  # the next round needs it again
                    lives[name].last = end

    for statement in statements:
        frames = () if statement.is_layout else statement.scope[depth : depth + 1]
        visit(statement.tree, frames[0].name if frames else "", statement.is_layout)
