"""Write a program as Python source, for people to read. Nothing depends on this text being exact."""

import ast
import heapq
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from kimport.interpreter import program as p
from kimport.lambdas import syntax_trees as trees
from kimport.lambdas.syntax_trees import NULL, OMITTED, Budget

MAX_DEPTH = 30
MAX_LINES = 200
MAX_LENGTH = 1_000  # of a line


def render(program: p.Program, defaults: Sequence[object] = ()) -> str:
    function = _function(program, Budget(), 0)
    function.args.defaults = [trees.constant(value) for value in defaults]
    statement = ast.Expr(function) if isinstance(function, ast.Lambda) else function
    lines = (trees.source([statement], Budget()) or "...  # code that cannot be shown").split("\n")
    shown = [line if len(line) <= MAX_LENGTH else f"{line[:MAX_LENGTH]}..." for line in lines[:MAX_LINES]]
    return "\n".join(shown + ["..."] * (len(lines) > MAX_LINES))


def _function(program: p.Program, budget: Budget, depth: int) -> ast.Lambda | ast.FunctionDef:
    steps = program.instructions
    repeats = {
        target: at for at, step in enumerate(steps) for target in p.successors(step, at) if target <= at
    }
    body = _Block(steps, repeats, budget, depth + 1, loop=range(-1, len(steps))).write(0)
    return trees.function(program, body)


@dataclass
class _Block:
    """Follows instructions up to `stop`, with expressions on its stack, and gathers the statements."""

    steps: p.Block
    repeats: dict[int, int]  # the last jump back to each position that has one
    budget: Budget  # shared by all blocks
    depth: int
    loop: range  # the positions of the innermost loop
    stop: int | None = None
    stack: list[ast.expr] = field(default_factory=list)
    out: list[ast.stmt] = field(default_factory=list, init=False)

    def inner(self, **changes: Any) -> "_Block":
        return replace(self, depth=self.depth + 1, **changes)

    def write(self, position: int | None) -> list[ast.stmt]:
        while position is not None and position != self.stop:
            self.budget.steps -= 1
            if self.budget.steps < 0 or self.depth > MAX_DEPTH:
                return [*self.out, ast.Expr(OMITTED)]
            if position not in self.loop[1:]:
                return [*self.out, ast.Continue() if position == self.loop.start else ast.Break()]
            position = self.advance(position)
        return self.out

    def advance(self, position: int) -> int | None:
        step, stack = self.steps[position], self.stack
        # After a part that could not be shown, the stack may be short.
        stack[:0] = [OMITTED] * (p.stack_effect(step)[0] - len(stack))
        match step:
            case p.Next(end):
                return self.for_loop(position, end)
            case _ if position in self.repeats and position != self.loop.start:
                return self.while_loop(position, self.repeats[position] + 1)
            case p.Branch():
                return self.branch(step, position)
            case p.Import(module):
                return self.imports(module, position)
            case p.Store() | p.Unpack() if self.target(position):
                return self.assignment(position)
            case p.Operator(symbol) if symbol in trees.AUGMENTED and isinstance(name := stack[-2], ast.Name):
                if self.steps[position + 1] == p.Store(name.id):
                    self.out.append(ast.AugAssign(name, trees.AUGMENTED[symbol], stack.pop()))
                    return position + 1  # which stores the name in itself
        self.evaluate(step)
        return next(iter(p.successors(step, position)), None)

    def for_loop(self, position: int, end: int) -> int | None:
        items = self.stack.pop()
        target, start = self.target(position + 1) or (ast.Name("_"), position + 1)
        body = self.inner(loop=range(position, end), stop=position, stack=[*self.stack, NULL]).write(start)
        statement = ast.For(target, items, body or [ast.Pass()], [], lineno=0)
        if self.stack and (gathered := trees.as_comprehension(statement, self.stack[-1])):
            self.stack[-1] = gathered
        else:
            self.out.append(statement)
        return end if end > position else None

    def while_loop(self, position: int, end: int) -> int | None:
        block = self.inner(loop=range(position, end), stop=position)
        body = block.write(block.advance(position))
        self.out.append(ast.While(ast.Constant(True), body or [ast.Pass()], []))
        return end if end < len(self.steps) else None

    def branch(self, step: p.Branch, position: int) -> int | None:
        test = self.stack.pop()
        starts = (step.target, position + 1) if step.when else (position + 1, step.target)
        join = self.join(position, starts)
        arms = [self.inner(stop=self.stop if join is None else join, stack=list(self.stack)) for _ in starts]
        then, otherwise = map(_Block.write, arms, starts)
        if then or otherwise:
            self.out += trees.branches(test, then, otherwise, self.budget)
        pairs = zip(arms[0].stack, arms[1].stack, strict=False)
        self.stack[:] = [a if a is b else trees.conditional(test, a, b) for a, b in pairs]
        return join

    def join(self, position: int, starts: tuple[int, int]) -> int | None:
        """The first instruction that lies on every path which goes on from both arms of a branch."""
        arms: dict[int, int] = {}
        pending: list[int] = []

        def reach(source: int, target: int, by: int) -> None:
            if source < target < self.loop.stop:
                if target not in arms:
                    heapq.heappush(pending, target)
                arms[target] = arms.get(target, 0) | by

        reach(position, starts[0], 1)
        reach(position, starts[1], 2)
        while pending and self.budget.steps > 0:
            self.budget.steps -= 1
            here = heapq.heappop(pending)
            if not pending:
                return here if arms[here] == 3 else None
            for target in p.successors(self.steps[here], here):
                reach(here, target, arms[here])
        return None

    def target(self, position: int, depth: int = 0) -> tuple[ast.expr, int] | None:
        """What the instructions from `position` assign to, and the position after them."""
        step = self.steps[position]
        if isinstance(step, p.Store):
            return ast.Name(step.name), position + 1
        if not isinstance(step, p.Unpack) or depth > MAX_DEPTH:
            return None
        targets: list[ast.expr] = []
        position += 1
        for index in range(step.count):
            if (found := self.target(position, depth + 1)) is None:
                return None
            inner, position = found
            targets.append(ast.Starred(inner) if index == step.star else inner)
        return ast.Tuple(targets), position

    def assignment(self, position: int) -> int:
        """Stores that follow one another are one statement, as in `a, b = b, a`."""
        targets, values = [], []
        while self.stack and (found := self.target(position)):
            target, position = found
            value = self.stack.pop()
            # A `def` has its name already, and so has a variable that a comprehension set aside.
            if not (isinstance(target, ast.Name) and isinstance(value, ast.Name) and target.id == value.id):
                targets.append(target)
                values.append(value)
        if targets:
            self.out.append(ast.Assign([trees.listed(targets)], trees.listed(values), lineno=0))
        return position

    def imports(self, module: str, position: int) -> int:
        """An import ends with a store for each of its names. After those of a `from`, the module is left."""
        names = [str(name.value) for name in trees.items(self.stack.pop()) if isinstance(name, ast.Constant)]
        ahead = enumerate(self.steps[position : position + trees.MAX_ITEMS], position)
        stores = ((at, step.name) for at, step in ahead if isinstance(step, p.Store))
        aliases = []
        for name, (at, stored) in zip(names or [module], stores, strict=False):
            aliases.append(ast.alias(name, None if stored == name.partition(".")[0] else stored))
            position = at
        self.out.append(ast.ImportFrom(module, aliases, 0) if names else ast.Import(aliases))
        self.stack[-1:] = [NULL] if names else []
        return position + 1

    def evaluate(self, step: p.Instruction) -> None:
        stack, out = self.stack, self.out
        taken, _ = p.stack_effect(step)
        operands = stack[len(stack) - taken :]
        del stack[len(stack) - taken :]
        match step:
            case p.Copy():
                stack += [*operands, operands[0]]
            case p.Swap():
                operands[0], operands[-1] = operands[-1], operands[0]
                stack += operands
            case p.Unpack(count):
                stack += [ast.Subscript(operands[0], ast.Constant(n)) for n in range(count)[:MAX_LINES][::-1]]
            case p.Yield():
                out.append(ast.Expr(ast.Yield(*operands)))
                stack.append(NULL)
            case p.Add(what, depth) if what != "items" and depth > 1:  # under a loop's iterator
                stack += operands[:depth]
                out.append(ast.Expr(ast.Yield(trees.listed(operands[depth:]))))
            case p.Add(what, depth):
                stack += [trees.extended(operands[0], what, operands[depth:]), *operands[1:depth]]
            case p.Constant(p.Program() as program):
                function = _function(program, self.budget, self.depth)
                if isinstance(function, ast.FunctionDef) and function.name != "__annotate__":
                    out.append(function)  # but not the one in which Python 3.14 keeps annotations
                stack.append(function if isinstance(function, ast.Lambda) else ast.Name(function.name))
            case p.Attach("defaults"):
                defined = out[-1] if out and isinstance(operands[1], ast.Name) else operands[1]
                if isinstance(defined, ast.Lambda | ast.FunctionDef):
                    defined.args.defaults = trees.items(operands[0])
                stack.append(operands[1])
            case _ if p.stack_effect(step)[1]:
                stack.append(trees.expression(step, operands))
            case _:
                out += trees.statements(step, operands)
