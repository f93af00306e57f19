"""Write a program as Python source, for people to read. Nothing depends on this text being exact."""

import dataclasses
import heapq
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kimport.interpreter import program as p
from kimport.lambdas import source_text as text
from kimport.lambdas.source_text import NULL, Statement, Text, as_comprehension, as_lines, branches

MAX_STEPS = 20_000
MAX_DEPTH = 30
MAX_LINES = 200

_SHADOWED = Text("", kind="shadowed")
_COMPREHENSIONS = {"<listcomp>": "[]", "<setcomp>": "{}", "<dictcomp>": "{}", "<genexpr>": "()"}


@dataclass(frozen=True)
class _Function:
    program: p.Program
    defaults: tuple[Text, ...] = ()


@dataclass(frozen=True)
class _Loop:
    start: int
    end: int


@dataclass
class _Budget:
    steps: int = MAX_STEPS


def render(program: p.Program, defaults: Sequence[object] = ()) -> str:
    function = _Function(program, tuple(map(text.constant, defaults)))
    lines = as_lines([_Writer(program, _Budget(), 0).definition(function)])
    return "\n".join(lines[:MAX_LINES] + ["..."] * (len(lines) > MAX_LINES))


class _Writer:
    def __init__(
        self, program: p.Program, budget: _Budget, depth: int, aliases: Mapping[str, Text] | None = None
    ) -> None:
        self.program, self.steps = program, program.instructions
        self.budget, self.depth, self.aliases = budget, depth, aliases or {}
        # The last jump back to each position that has one.
        self.repeats = {
            target: position
            for position, step in enumerate(self.steps)
            for target in p.successors(step, position)
            if target <= position
        }

    def definition(self, function: _Function) -> Statement:
        program = function.program
        defaults = dict(zip(program.positional[::-1], function.defaults[::-1], strict=False))
        names = [f"{n}={defaults[n].source}" if n in defaults else n for n in program.positional]
        if program.star or program.keyword_only:
            names += [f"*{program.star or ''}", *program.keyword_only]
        parameters = ", ".join(names + [f"**{program.double_star}"] * bool(program.double_star))
        body = _Writer(program, self.budget, self.depth + 1).block(0, None, [], None)
        if program.name == "<lambda>" and [s.kind for s in body] == ["return"]:
            source = f"lambda{' ' * bool(parameters)}{parameters}: {body[0].value.source}"
            return Statement(source, "lambda", Text(source, text.LAMBDA))
        return Statement(f"def {program.name.strip('<>')}({parameters}):", "def", body=body)

    def block(
        self, position: int, stop: int | None, stack: list[Text], loop: _Loop | None, entering: bool = False
    ) -> list[Statement]:
        """The statements from `position` to `stop`. `entering` marks the first pass into a loop."""
        out: list[Statement] = []
        self.depth += 1
        following: int | None = position
        while following is not None and (following != stop or entering):
            self.budget.steps -= 1
            if self.budget.steps < 0 or self.depth > MAX_DEPTH:
                out.append(Statement("..."))
                break
            if loop and not entering and not loop.start < following < loop.end:
                out.append(Statement("continue" if following == loop.start else "break"))
                break
            following = self.advance(following, stop, stack, loop, out, entering)
            entering = False
        self.depth -= 1
        return out

    def advance(
        self, position: int, stop: int | None, stack: list[Text], loop: _Loop | None,
        out: list[Statement], entering: bool,
    ) -> int | None:  # fmt: skip
        step = self.steps[position]
        # After a part that could not be shown, the stack may be short.
        stack[:0] = [Text("...")] * (p.stack_effect(step)[0] - len(stack))
        if isinstance(step, p.Next):
            return self.for_loop(position, step.target, stack, out)
        if position in self.repeats and not entering:
            end = self.repeats[position] + 1
            body = self.block(position, position, stack, _Loop(position, end), entering=True)
            out.append(Statement("while True:", "loop", body=body))
            return end if end < len(self.steps) else None
        match step:
            case p.Jump(target):
                return target
            case p.Branch():
                return self.branch(step, position, stop, stack, loop, out)
            case p.Store() | p.Unpack() if (assigned := self.assignment(position, stack, out)) is not None:
                return assigned
            case p.Return():
                out.append(Statement(f"return {stack[-1].source}", "return", stack[-1]))
            case p.Raise(count):
                out.append(Statement(f"raise {text.listed(stack[len(stack) - count :])}", "raise"))
            case p.Unsupported(what):
                out.append(Statement(f"...  # {what}"))
            case _:
                self.evaluate(step, stack, out)
                return position + 1
        return None

    def for_loop(self, position: int, end: int, stack: list[Text], out: list[Statement]) -> int | None:
        items = stack.pop()
        target, start = self.target(position + 1) or ("_", position + 1)
        body = self.block(start, position, [*stack, NULL], _Loop(position, end))
        statement = Statement(f"for {target} in {items.within(text.OR)}:", "loop", body=body)
        gathered = as_comprehension(statement)
        if gathered and stack and stack[-1].kind in ("list", "set", "dict"):
            stack[-1] = Text(gathered.join(stack[-1].source[:1] + stack[-1].source[-1:]))
        else:
            out.append(statement)
        return end if end > position else None

    def branch(
        self, step: p.Branch, position: int, stop: int | None, stack: list[Text], loop: _Loop | None,
        out: list[Statement],
    ) -> int | None:  # fmt: skip
        test = stack.pop()
        starts = (step.target, position + 1) if step.when else (position + 1, step.target)
        join = self.join(position, starts, loop)
        stacks = [list(stack), list(stack)]
        end = stop if join is None else join
        then, otherwise = (self.block(a, end, s, loop) for a, s in zip(starts, stacks, strict=True))
        if then or otherwise:
            out += branches(test, then, otherwise)
        stack[:] = [a if a == b else text.conditional(test, a, b) for a, b in zip(*stacks, strict=False)]
        return join

    def join(self, position: int, starts: tuple[int, int], loop: _Loop | None) -> int | None:
        """The first instruction that lies on every path which goes on from both arms of a branch."""
        arms: dict[int, int] = {}
        pending: list[int] = []

        def reach(source: int, target: int, by: int) -> None:
            if source < target < (loop.end if loop else len(self.steps)):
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

    def target(self, position: int, depth: int = 0) -> tuple[str, int] | None:
        """The names that the instructions from `position` assign to, and the position after them."""
        step = self.steps[position]
        if isinstance(step, p.Store):
            return step.name, position + 1
        if not isinstance(step, p.Unpack) or depth > MAX_DEPTH:
            return None
        names = []
        position += 1
        for index in range(step.count):
            if (inner := self.target(position, depth + 1)) is None:
                return None
            names.append("*" * (index == step.star) + inner[0])
            position = inner[1]
        listed = ", ".join(names) + "," * (len(names) == 1)
        return f"({listed})" if depth else listed, position

    def assignment(self, position: int, stack: list[Text], out: list[Statement]) -> int | None:
        """Stores that follow one another are one statement, as in `a, b = b, a`."""
        names, values = [], []
        while stack and (found := self.target(position)):
            name, position = found
            value = stack.pop()
            if isinstance(value.value, _Function) and value.kind == "def":
                out.append(self.definition(value.value))
            elif value.kind == "module":
                out.append(Statement(str(value.value) + f" as {name}" * (name != value.parts[0].source)))
            elif value.kind != "shadowed":
                names.append(name)
                values.append(value)
        if len(names) == 1 and values[0].kind == "augmented" and values[0].parts[0].source == names[0]:
            out.append(Statement(f"{names[0]} {values[0].value} {values[0].parts[1].source}"))
        elif names:
            targets = [f"({name})" if "," in name and len(names) > 1 else name for name in names]
            out.append(Statement(f"{', '.join(targets)} = {text.listed(values)}"))
        return None if isinstance(self.steps[position], p.Unpack) and not names else position

    def evaluate(self, step: p.Instruction, stack: list[Text], out: list[Statement]) -> None:
        taken, _ = p.stack_effect(step)
        operands = stack[len(stack) - taken :]
        del stack[len(stack) - taken :]
        match step:
            case p.Copy():
                stack += [*operands, operands[0]]
            case p.Swap():
                operands[0], operands[-1] = operands[-1], operands[0]
                stack += operands
            case p.Pop() if operands[0].kind == "call":
                out.append(Statement(operands[0].source.removesuffix(".__enter__()")))
            case p.Pop():
                pass
            case p.StoreItem():
                value, container, index = operands
                out.append(Statement(f"{text.binary('[]', container, index).source} = {value.source}"))
            case p.DeleteItem():
                out.append(Statement(f"del {text.binary('[]', *operands).source}"))
            case p.Unpack(count):
                stack += [text.binary("[]", operands[0], Text(str(n))) for n in range(min(count, MAX_LINES))][
                    ::-1
                ]
            case p.Yield():
                out.append(Statement(f"yield {operands[0].source}", "gather", operands[0]))
                stack.append(NULL)
            case p.Add(what, depth):
                stack += operands[:depth]
                self.add(what, stack, depth, operands[depth:], out)
            case _:
                stack.append(self.expression(step, operands))

    def add(self, what: str, stack: list[Text], depth: int, items: list[Text], out: list[Statement]) -> None:
        container = stack[-depth]
        item = text.entry(*items) if what == "entry" else items[0]
        if depth > 1 and what != "items":  # under a loop's iterator
            out.append(Statement(f"yield {item.source}", "gather", item))
        elif container.kind in ("list", "set", "dict"):
            added = (
                text.starred(item, "**" if container.kind == "dict" else "*") if what == "items" else [item]
            )
            stack[-depth] = text.collection(container.kind, [*container.parts, *added])

    def expression(self, step: p.Instruction, operands: list[Text]) -> Text:
        match step:
            case p.Constant(p.Program() as program):
                return Text(program.name, value=_Function(program))
            case p.Constant(value):
                return text.constant(value)
            case p.Load(name, scope):
                return _SHADOWED if scope == "shadow" else self.aliases.get(name, Text(name))
            case p.Attribute(name):
                return _attribute(operands[0], name)
            case p.Import(name):
                statement = f"import {name}" if operands[1].source == "None" else f"from {name} import"
                return Text(name, kind="module", parts=(Text(name.partition(".")[0]),), value=statement)
            case p.Operator(symbol):
                return text.unary(symbol, *operands) if len(operands) == 1 else text.binary(symbol, *operands)
            case p.Build(kind):
                return _built(kind, operands)
            case p.Keyed(keys):
                return text.collection("dict", list(map(text.entry, map(text.constant, keys), operands)))
            case p.Freeze():
                return text.collection("tuple", text.starred(operands[0]))
            case p.Call():
                return self.call(step, operands)
            case p.Attach("defaults") if isinstance(operands[1].value, _Function):
                return self.function(_Function(operands[1].value.program, operands[0].parts))
            case p.MakeFunction() if isinstance(operands[0].value, _Function):
                return self.function(operands[0].value)
        return operands[-1] if operands else NULL

    def function(self, function: _Function) -> Text:
        if function.program.name != "<lambda>":
            return Text(function.program.name, kind="def", value=function)
        return dataclasses.replace(self.definition(function).value, value=function)

    def call(self, step: p.Call, operands: list[Text]) -> Text:
        keywords = operands.pop() if step.keywords else NULL
        spread = text.starred(operands.pop()) if step.star else []
        function, *arguments = [o for o in operands if o.kind != "null"] or [NULL]
        if isinstance(function.value, _Function) and function.source in _COMPREHENSIONS and arguments:
            return self.comprehension(function.value.program, arguments[0])
        named = text.starred(keywords, "**") if keywords.kind != "null" else []
        result = text.call(function, [*arguments, *spread, *named])
        return result if function.source.endswith(".__exit__") else dataclasses.replace(result, kind="call")

    def comprehension(self, program: p.Program, items: Text) -> Text:
        """Before Python 3.12, and still for generators, a comprehension is a function of its items."""
        body = _Writer(program, self.budget, self.depth + 1, {".0": items}).block(0, None, [], None)
        if not body or body[0].kind == "return":
            return body[0].value if body else NULL
        return Text((as_comprehension(body[0]) or "...").join(_COMPREHENSIONS[program.name]))


def _attribute(owner: Text, name: str) -> Text:
    source = f"{owner.within(text.ATOM)}.{name}"
    if owner.kind != "module":
        return Text(source)
    statement = str(owner.value)
    if statement.endswith(" import"):
        return Text(source, kind="module", parts=(Text(name),), value=f"{statement} {name}")
    return owner  # on the way to the last part of `import a.b as c`


def _built(kind: str, parts: list[Text]) -> Text:
    if kind == "slice":
        return text.sliced(parts)
    if kind == "text":
        return text.interpolated(parts)
    return text.collection(kind, list(map(text.entry, parts[::2], parts[1::2])) if kind == "dict" else parts)
