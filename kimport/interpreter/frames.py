"""Follow a program with graph tensors for its inputs, so that each call it makes adds to the graph.

The only things that code can reach are plain values and the closed table of functions.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from kimport.errors import InvalidFileError
from kimport.interpreter import program as p
from kimport.interpreter.builtins import attribute, in_python2, is_builtin, resolve
from kimport.interpreter.collections import Members, delete_item, dict_key, set_item
from kimport.interpreter.formatting import as_text
from kimport.interpreter.operators import binary, unary
from kimport.layers.functions import conversion as to
from kimport.layers.functions.context import Callee, Context, MissingGlobal, Stream, Untranslatable
from kimport.layers.functions.names import aliases, imported, invoke

MAX_CALL_DEPTH = 24

EMPTY = object()  # what an empty cell holds, and the placeholder beside a callable


@dataclass(eq=False, slots=True)
class Cell:
    value: object = EMPTY
    born: int = 0  # when its owner was made; see `unknowns.Journal`
    may_be_empty: bool = False
    name: str = ""  # that a script has assigned it under


class World:
    """What all functions of one Lambda, or of one module, share."""

    def __init__(self, names: Mapping[str, object]) -> None:
        self.globals, self.depth = names, 0

    def run(self, context: Context, function: "Closure", values: dict[str, object]) -> object:
        if self.depth >= MAX_CALL_DEPTH:
            raise InvalidFileError(f"its code nests calls more than {MAX_CALL_DEPTH} deep")
        context.spend(len(values) + len(function.cells))
        variables = {name: Cell(value) for name, value in values.items()}
        self.depth += 1
        try:
            return Frame(context, function, {**function.cells, **variables}).run()
        finally:
            self.depth -= 1


@dataclass(frozen=True)
class Items:
    remaining: Iterator[object]


@dataclass(frozen=True)
class _Failure(Callee):
    """An exception's class, or an instance of it."""

    message: str

    def call(self, context: Context, arguments: Sequence[object], keywords: Mapping[str, object]) -> object:
        return _Failure(f"{self.message}({', '.join(map(as_text, arguments[:3]))})")


def is_known(name: str) -> bool:
    """Whether a global has a meaning although the file does not store it."""
    return is_builtin(name) or name in aliases() or name.endswith(("Error", "Exception"))


@dataclass(frozen=True, eq=False)
class Closure(Callee):
    program: p.Program
    world: World
    cells: Mapping[str, Cell] = field(default_factory=dict)
    defaults: Sequence[object] = ()
    keyword_defaults: Mapping[str, object] = field(default_factory=dict)

    def call(self, context: Context, arguments: Sequence[object], keywords: Mapping[str, object]) -> object:
        context.spend(len(arguments))
        return self.world.run(context, self, self.bind(arguments, keywords))

    def default_values(self) -> dict[str, object]:
        by_position = zip(self.program.positional[::-1], self.defaults[::-1], strict=False)
        return {**self.keyword_defaults, **dict(by_position)}

    def bind(self, arguments: Sequence[object], keywords: Mapping[str, object]) -> dict[str, object]:
        program = self.program
        names = dict.fromkeys([*program.positional, *program.keyword_only])
        given: dict[str, object] = dict(zip(program.positional, arguments, strict=False))
        extra, unknown = arguments[len(given) :], {k: v for k, v in keywords.items() if k not in names}
        if (extra and not program.star) or (unknown and not program.double_star) or given.keys() & keywords:
            raise Untranslatable(f"{program.name} is called with arguments that it does not take")
        values = self.default_values() | given | {k: keywords[k] for k in names if k in keywords}
        if missing := [name for name in names if name not in values]:
            raise Untranslatable(f"{program.name} is not given its argument {missing[0]!r}")
        stars = {program.star: tuple(extra), program.double_star: unknown}
        return values | {name: value for name, value in stars.items() if name}


class Frame:
    def __init__(self, context: Context, closure: Closure, variables: dict[str, Cell]) -> None:
        self.context, self.closure, self.variables = context, closure, variables
        self.stack: list[object] = []
        self.yielded = Stream()  # a generator is run to its end at once

    def run(self) -> object:
        program, position = self.closure.program, 0
        while True:
            self.context.spend(1)
            step = program.instructions[position]
            position += 1
            match step:
                case p.Jump(target):
                    position = target
                case p.Branch(target, when):
                    position = target if to.truth(self.context, self.stack.pop()) == when else position
                case p.Next(target):
                    position = position if self.advance() else target
                case p.Return():
                    return self.yielded if program.generator else self.stack.pop()
                case _:
                    self.execute(step)

    def execute(self, step: p.Instruction) -> None:
        first = len(self.stack) - p.stack_effect(step)[0]
        self.stack[first:] = self.perform(step, self.stack[first:])

    def advance(self) -> bool:
        items = self.stack[-1]
        if not isinstance(items, Items):
            raise to.refuse(items, "an iterator")
        item = next(items.remaining, EMPTY)
        self.stack[-1:] = [] if item is EMPTY else [items, item]
        return item is not EMPTY

    def perform(self, step: p.Instruction, operands: list[object]) -> Sequence[object]:
        """What an instruction leaves in the place of its operands."""
        context = self.context
        match step:
            case p.Store(name):
                self.store(name, operands[0])
            case p.StoreItem():
                set_item(context, operands[1], operands[2], operands[0])
            case p.DeleteItem():
                delete_item(context, *operands)
            case p.Pop():
                pass
            case p.Copy():
                return [*operands, operands[0]]
            case p.Swap():
                operands[0], operands[-1] = operands[-1], operands[0]
                return operands
            case p.Add(what, depth):
                self.add(what, operands[0], operands[depth:])
                return operands[:depth]
            case p.Unpack():
                return self.unpack(step, operands[0])[::-1]
            case p.Raise():
                shown = next((f": {x.message}" for x in operands if isinstance(x, _Failure)), "")
                raise Untranslatable(f"for these inputs its code raises an error{shown}")
            case p.Unsupported(what):
                raise Untranslatable(f"its code uses {what}")
            case _:
                return [self.evaluate(step, operands)]
        return []

    def evaluate(self, step: p.Instruction, operands: list[object]) -> object:
        context = self.context
        match step, operands:
            case p.Constant(value), _:
                return value
            case p.Load(), _:
                return self.load(step)
            case p.Attribute(name), [owner]:
                return attribute(context, owner, name)
            case p.Operator(symbol), [value]:
                return unary(context, symbol, value)
            case p.Operator(symbol), [left, right]:
                return binary(context, symbol, left, right)
            case p.Call(), _:
                return self.call(step, operands)
            case p.Build(kind), _:
                return self.build(kind, operands)
            case p.Keyed(keys), _:
                return dict(zip(map(dict_key, keys), operands, strict=True))
            case p.Freeze(), [items]:
                return tuple(to.items(context, items))
            case p.Iterate(), [items]:
                return self.iterate(items)
            case p.Yield(), [item]:
                self.yielded.append(item)
                return None
            case p.Import(name), [level, names]:
                relative = "." * (isinstance(level, int) and level > 0)
                return imported(relative + (name if names else name.partition(".")[0]))
            case p.MakeFunction(), [p.Program() as program]:
                context.spend(len(program.free))
                cells = {name: self.cell(name) for name in program.free}
                return Closure(program, self.closure.world, cells)
            case p.Attach("defaults"), [tuple(values), Closure() as function]:
                return replace(function, defaults=values)
            case p.Attach("keyword defaults"), [dict(values), Closure() as function]:
                return replace(function, keyword_defaults=values)
            case p.Attach("annotations" | "closure"), [_, function]:
                return function
            case p.Null(), _:
                return EMPTY
        raise InvalidFileError("its code is damaged: an instruction has operands of the wrong kind")

    def cell(self, name: str) -> Cell:
        return self.variables.setdefault(name, Cell())

    def load(self, step: p.Load) -> object:
        name = step.name
        if step.scope == "global":
            return self.load_global(name)
        cell = self.cell(name)
        if step.scope == "shadow":
            self.variables[name] = Cell()
            return cell
        if cell.value is EMPTY and step.scope == "local":
            raise Untranslatable(f"its code reads {name!r} before it has a value")
        return cell.value

    def load_global(self, name: str) -> object:
        if name in self.closure.world.globals:
            return self.closure.world.globals[name]
        if not is_known(name):
            raise MissingGlobal(name)
        return _Failure(name) if name.endswith(("Error", "Exception")) else resolve(self.context, name)

    def store(self, name: str, value: object) -> None:
        if isinstance(value, Cell):  # the end of a comprehension
            self.variables[name] = value
        else:
            self.cell(name).value = value

    def iterate(self, items: object) -> Items:
        if isinstance(items, Items):
            return items
        if isinstance(items, list | range) and not isinstance(items, Stream):
            return Items(iter(items))  # the loop sees what is added to a list meanwhile
        return Items(iter(to.items(self.context, items)))

    def unpack(self, step: p.Unpack, sequence: object) -> list[object]:
        items = to.items(self.context, sequence)
        if step.star is not None and len(items) >= step.count - 1:
            end = len(items) - (step.count - 1 - step.star)
            items[step.star : end] = [items[step.star : end]]
        if len(items) != step.count:
            raise Untranslatable(f"its code unpacks {len(items)} values into {step.count}")
        return items

    def build(self, kind: str, parts: list[object]) -> object:
        match kind:
            case "tuple":
                return tuple(parts)
            case "slice":
                return slice(*parts)
            case "text":
                return "".join(map(as_text, parts))
            case "dict":
                return dict(zip(map(dict_key, parts[::2]), parts[1::2], strict=True))
            case "set":
                return Members(parts)
        return parts

    def add(self, what: str, container: object, operands: list[object]) -> None:
        added = operands[0]
        match container, what:
            case dict(), "entry":
                container[dict_key(added)] = operands[1]
            case dict(), "items" if isinstance(added, dict):
                self.context.spend(len(added))
                container.update(added)
            case list(), "item" | "items":
                container.extend([added] if what == "item" else to.items(self.context, added))
            case Members(members), "item" | "items":
                self.add(what, members, operands)
            case _:
                raise to.refuse(added, "something that fits the collection")

    def call(self, step: p.Call, operands: list[object]) -> object:
        keywords = operands.pop() if step.keywords else EMPTY
        spread = to.items(self.context, operands.pop()) if step.star else []
        function, *arguments = [value for value in operands if value is not EMPTY] or [None]
        keywords = {} if keywords is EMPTY else keywords
        if not isinstance(keywords, dict) or not all(isinstance(name, str) for name in keywords):
            raise to.refuse(keywords, "a dict of keyword arguments")
        self.context.spend(len(keywords))
        if type(function) is str:
            function = self.closure.world.globals.get(function, function)
        if self.closure.program.is_python2:
            function = in_python2(function)
        return invoke(self.context, function, [*arguments, *spread], keywords)
