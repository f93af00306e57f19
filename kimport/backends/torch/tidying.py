"""Make a function's statements read well: drop dead ones, keep branches together, merge small ones."""

import ast
import itertools
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

from kimport.backends.torch.code import MEMBER, Statement, placeholders, reads, writes

_MERGED_LENGTH = 56  # of an expression with placeholders, which are shorter than most real names


def drop_unused(statements: Sequence[Statement], kept: Iterable[str]) -> list[Statement]:
    """Remove assignments that nothing reads, and call the unused results of the others `_`."""
    counts = Counter(name for statement in statements for name in reads(statement.tree))
    counts.update(kept)

    def is_used(tree: ast.stmt) -> bool:
        if isinstance(tree, ast.For):
            tree.body = [inner for inner in reversed(tree.body) if is_used(inner)][::-1] or [ast.Pass()]
            tree.target = _blank(tree.target, counts)
        elif isinstance(tree, ast.Assign):
            if not any(counts[name] for name in writes(tree)):
                counts.subtract(reads(tree))
                return False
            tree.targets = [_blank(target, counts) for target in tree.targets]
        return True

    return [statement for statement in reversed(statements) if is_used(statement.tree)][::-1]


def _blank(target: ast.expr, counts: Counter[str]) -> ast.expr:
    if not any(counts[name] for name in writes(target)):
        return ast.Name("_", ast.Store())
    if isinstance(target, ast.Tuple):
        target.elts = [_blank(element, counts) for element in target.elts]
    return target


def layer_of(statement: Statement, depth: int) -> Hashable:
    """The call that a statement belongs to, among the layers of a function at this depth."""
    return None if statement.is_layout else statement.scope[: depth + 1]


def by_branch(statements: Sequence[Statement], depth: int) -> list[Statement]:
    """Order layers depth first, so that one branch is finished before the next begins."""
    runs = [
        list(run)
        for _, run in itertools.groupby(statements, lambda s: s if s.is_layout else layer_of(s, depth))
    ]
    makers: dict[str, int] = {}
    needs: list[list[int]] = []
    for index, run in enumerate(runs):
        needs.append([makers[name] for statement in run for name in reads(statement.tree) if name in makers])
        makers.update((name, index) for statement in run for name in writes(statement.tree))
    placed: dict[int, None] = {}
    # What takes in the model's arguments stays at the top.
    pending = [len(runs) - 1, *(index for index in reversed(range(len(runs))) if runs[index][0].is_intake)]
    while pending:
        missing = next((index for index in needs[pending[-1]] if index not in placed), None)
        if missing is None:
            placed[pending.pop()] = None
        else:
            pending.append(missing)
    return [statement for index in placed for statement in runs[index]]


def merge_expressions(statements: Sequence[Statement], depth: int) -> list[Statement]:
    """Write a value that is used once, in its own layer, where it is used."""
    uses = Counter(name for statement in statements for name in reads(statement.tree))
    definitions = Counter(name for statement in statements for name in writes(statement.tree))
    single = {name for name, count in uses.items() if count == definitions[name] == 1}
    return _merge(statements, depth, single)


def _merge(statements: Sequence[Statement], depth: int, single: set[str]) -> list[Statement]:
    candidates: dict[str, tuple[Statement, ast.expr]] = {}
    merged = set()
    for position, statement in enumerate(statements):
        tree = statement.tree
        if isinstance(tree, ast.For):
            body = [Statement(inner, statement.scope) for inner in tree.body]
            tree.body = [inner.tree for inner in _merge(body, depth, single)]
            continue
        for name in [name for name in reads(tree) if name in candidates]:
            source, value = candidates[name]
            is_result = (
                isinstance(tree, ast.Return) and source is statements[position - 1] and reads(tree) == [name]
            )
            is_near = is_result or layer_of(source, depth) == layer_of(statement, depth)
            if is_near and _fits(tree, name, value):
                _Substitution(name, value).visit(tree)
                merged.add(source)
        if (
            isinstance(tree, ast.Assign)
            and isinstance(target := tree.targets[0], ast.Name)
            and target.id in single
        ):
            candidates[target.id] = (statement, tree.value)
    return [statement for statement in statements if statement not in merged]


def _fits(tree: ast.stmt, name: str, value: ast.expr) -> bool:
    if not isinstance(tree, ast.Assign | ast.Return | ast.Expr) or tree.value is None:
        return False
    if isinstance(tree.value, ast.Name):
        return True
    modules = [member for part in (tree.value, value) for member in placeholders(part, MEMBER)]
    length = len(ast.unparse(tree.value)) + len(ast.unparse(value)) - len(name)
    return length + 16 * len(modules) <= _MERGED_LENGTH


class _Substitution(ast.NodeTransformer):
    def __init__(self, name: str, value: ast.expr) -> None:
        self.name, self.value = name, value

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self.value if node.id == self.name else node
