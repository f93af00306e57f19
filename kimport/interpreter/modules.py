"""Follow the programs of a script's modules: their names, and their control flow around unknowns."""

import builtins
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from kimport.errors import InvalidFileError
from kimport.interpreter import program as p
from kimport.interpreter.actions import Action
from kimport.interpreter.builtins import is_builtin
from kimport.interpreter.frames import EMPTY, MAX_CALL_DEPTH, Cell, Closure, Frame, Items, World, is_known
from kimport.interpreter.machine import Machine
from kimport.interpreter.objects import Class, Instance, Namespace
from kimport.interpreter.unknowns import Raised, Unknown, may_be
from kimport.layers.functions.context import Context, Untranslatable
from kimport.layers.functions.conversion import Symbol

_MANY_ROUNDS = 1_000  # then one round shows what the loop is about
# A callback's branches multiply its calls. More that reach the same objects show nothing new.
_LIKE_CALLS = 16
_SAMPLED_ROUNDS = 3  # from so many, the cost of a whole loop is foreseen


class Module(Namespace, World):
    def __init__(self, machine: Machine, name: str, find_child: Callable[[str], object]) -> None:
        Namespace.__init__(self, machine)
        World.__init__(self, {})
        self.machine, self._find_child = machine, find_child
        self.born = 0  # a second import, in another branch, finds it again
        self.starred: list[Symbol | Unknown] = []  # libraries that it imports all names of
        self.cells["__name__"] = Cell(name)

    def snapshot(self) -> "Module":
        """A module whose names keep the values that they have now."""
        copy = Module(self.machine, "", self.find)
        copy.cells = {name: Cell(value) for name, value in self.values().items()}
        self.machine.spend(len(copy.cells) // 8)
        return copy

    def execute(self, programs: Sequence[p.Program]) -> None:
        """A statement that raises is passed over: the author's run had other data and options."""
        for program in programs:
            try:
                self.run(self.machine.context(), Closure(program, self), {})
            except Raised:
                continue
            except RecursionError:
                place = program.origin.place
                raise InvalidFileError(f"the statement at {place} is nested too deeply to follow") from None

    def run(self, context: Context, function: Closure, values: dict[str, object]) -> object:
        machine = self.machine
        if (cause := machine.library_call) is None:
            return self.frame(function, values)[1]
        for caller, earlier, _ in machine.calls[machine.first_call :]:
            if caller is function:
                # All its ways are being followed already, though not for other arguments.
                machine.spoil([value for name, value in values.items() if value is not earlier[name]], cause)
                machine.followed.recursive.append(function)
                return machine.derived(cause, values.values())
        results = machine.followed.results_of([function, *values.values()])
        if len(results) >= _LIKE_CALLS and not machine.is_in_fit:
            return machine.derived(cause, may_be(results))
        results.append(result := self.frame(function, values)[1])
        if any(each is function for each in machine.followed.recursive):
            machine.spoil([result], cause)  # it has used this result before that was known
        return result

    def frame(self, function: Closure, values: dict[str, object]) -> tuple["_Frame", object]:
        machine = self.machine
        callers = [caller.program for caller, _, _ in machine.calls[machine.first_call :]]
        is_recursive = machine.library_call is None and any(each is function.program for each in callers)
        if len(callers) >= 2 * MAX_CALL_DEPTH:
            raise Untranslatable(f"calls are nested more than {2 * MAX_CALL_DEPTH} deep")
        if is_recursive and any(isinstance(value, Unknown) for value in values.values()):
            raise Untranslatable(f"{function.program.name} calls itself with an unknown")
        if is_recursive:
            begun = machine.steps, machine.loop_allowance()
            start, allowance = machine.recursions.setdefault(id(function.program), begun)
            if machine.steps - start > allowance():
                raise Untranslatable(f"kimport does not follow {function.program.name} through so many calls")
        outer, born = (machine.place, machine.is_python2), machine.tick()
        values = machine.entered(function, values)
        machine.made(values.get(function.program.double_star or ""))
        variables = {name: Cell(value, born) for name, value in values.items()}
        frame = _Frame(self, function, {**function.cells, **variables}, born)
        machine.calls.append((function, values, machine.place))
        machine.has_met_python2 |= function.program.is_python2 and function.program.is_source
        follows_others = machine.has_met_python2 and function.program.origin.may_be_python2
        machine.is_python2 = function.program.is_python2 or follows_others
        try:
            result = frame.run()
            machine.returned(function, result)
            return frame, result
        finally:
            machine.calls.pop()
            if not is_recursive and machine.library_call is None:
                machine.recursions.pop(id(function.program), None)
            machine.place, machine.is_python2 = outer

    def find(self, name: str) -> object:
        if (value := self.own(name)) is not EMPTY:
            return value
        for package in reversed(self.starred):
            if isinstance(package, Symbol) and self.machine.exported(package, name):
                return self.machine.attribute(package, name)
        return self._find_child(name)

    def load(self, name: str, takes_aliases: bool) -> object:
        machine = self.machine
        if (value := self.own(name)) is not EMPTY:
            return value
        if is_builtin(name) or machine.supplied(name) is not EMPTY:
            return machine.symbol(name)
        if hasattr(builtins, name) or name in ("__file__", "display", "get_ipython", "raw_input", "unicode"):
            return machine.unknown(f"kimport does not follow {name}")
        if (value := self.find(name)) is not EMPTY and not isinstance(value, Module):
            return value
        if takes_aliases and is_known(name):
            return machine.symbol(name)
        missing = next((each for each in reversed(self.starred) if isinstance(each, Unknown)), None)
        if missing is not None:
            found: object = machine.unknown(
                missing.reason, is_harmless=False, lacks_module=missing.lacks_module
            )
        elif machine.library_call is None:
            found = machine.undefined(name)
        else:
            found = machine.unknown(f"{name!r} is not yet defined")
        if machine.library_call is not None:
            return found
        self.cells.setdefault(name, Cell()).value = value = machine.assigned(name, found, is_global=True)
        return value

    def import_all(self, source: object) -> None:
        if isinstance(source, Module):
            listed = source.own("__all__")
            for name, value in source.values().items():
                if name in listed if isinstance(listed, list | tuple) else not name.startswith("_"):
                    self.assign(name, value)
            self.starred += [each for each in source.starred if all(each is not own for own in self.starred)]
        elif isinstance(source, Symbol | Unknown):
            self.starred.append(source)
            for name in self.values():
                if isinstance(source, Symbol) and self.machine.exported(source, name):
                    self.assign(name, self.machine.attribute(source, name))
        if isinstance(source, Unknown) and not source.is_harmless:  # as in `from local_settings import *`
            settings = self.settings().items()
            self.lose(source, {k: x for k, x in settings if k[0] != "_" and not isinstance(x, Unknown)})


@dataclass(frozen=True)
class _Outcome:
    """The ways in which a block may have ended, of "next", "break", "continue" and "return"."""

    ways: frozenset[str]
    value: object = EMPTY  # that it returns
    cause: Unknown | None = None  # that leaves several ways open


_NEXT = _Outcome(frozenset({"next"}))


class _Frame(Frame):
    def __init__(self, module: Module, function: Closure, variables: dict[str, Cell], born: int) -> None:
        super().__init__(module.machine.context(), function, variables)
        self.module, self.machine, self.born = module, module.machine, born
        self.machine.made(self.yielded)

    def run(self) -> object:
        program = self.closure.program
        if not program.is_source:
            return super().run()
        self.machine.place = program.origin.place
        value = self.block(program.instructions).value
        return self.machine.current(self.yielded) if program.generator else None if value is EMPTY else value

    def block(self, steps: p.Block) -> _Outcome:
        machine, stack = self.machine, self.stack
        machine.spend(1 + len(steps))
        self.context.budget.spent = 0  # the machine counts
        for position, step in enumerate(steps):
            if type(step) is p.Load:
                stack.append(machine.when_called(self.load(step)))
            elif type(step) is p.Constant:
                stack.append(step.value)
            elif type(step) is p.Line:
                machine.place = p.Place(machine.place.file, step.number)
            elif (outcome := self.control(step)) is not _NEXT and outcome.ways != _NEXT.ways:
                if "next" not in outcome.ways:
                    return outcome
                assert outcome.cause is not None
                left = replace(outcome, ways=outcome.ways - _NEXT.ways)
                return self.either(outcome.cause, [steps[position + 1 :], left])
        return _NEXT

    def control(self, step: p.Instruction) -> _Outcome:
        match step:
            case p.If(then, otherwise, gives):
                verdict = self.machine.truth(self.stack.pop())
                cause = verdict if isinstance(verdict, Unknown) else self.machine.later_call
                if cause is not None:
                    return self.either(cause, [then, otherwise], gives)
                return self.block(then if verdict else otherwise)
            case p.Loop():
                return self.loop(step)
            case p.Try():
                return self.finished(self.attempt(step), self.block(step.final))
            case p.Return():
                return _Outcome(frozenset({"return"}), self.stack.pop())
            case p.Raise(count) if self.machine.library_call is not None:  # the library may catch it
                del self.stack[len(self.stack) - count :]
                return _Outcome(frozenset({"return"}))
            case p.Leave(how):
                return _Outcome(frozenset({how}))
        self.execute(step)
        return _NEXT

    def either(self, cause: Unknown, ways: Sequence[p.Block | _Outcome], gives: bool = False) -> _Outcome:
        start = list(self.stack)

        def follow(way: p.Block | _Outcome) -> Callable[[], tuple[_Outcome, list[object]]]:
            def run() -> tuple[_Outcome, list[object]]:
                self.stack[:] = start
                return way if isinstance(way, _Outcome) else self.block(way), list(self.stack)

            return run

        outcomes, stacks = zip(*self.machine.either(lambda: cause, map(follow, ways)), strict=True)
        self.stack[:] = stacks[0]
        if gives:
            self.stack[-1] = self.machine.current(
                self.machine.merged([each[-1] for each in stacks], lambda: cause)
            )
        return self.joined(outcomes, cause)

    def joined(self, outcomes: Sequence[_Outcome], cause: Unknown) -> _Outcome:
        value = self.machine.merged([outcome.value for outcome in outcomes], lambda: cause)
        return _Outcome(frozenset().union(*(outcome.ways for outcome in outcomes)), value, cause)

    def attempt(self, step: p.Try) -> _Outcome:
        """A body that meets an unknown may have failed at any point."""
        machine, depth, before = self.machine, len(self.stack), self.machine.latest
        is_callback = machine.library_call is not None
        if not (handlers := step.handlers + step.exiting if is_callback else step.handlers):
            return self.block(step.body)

        def body() -> _Outcome:
            try:
                return self.block(step.body)
            except Raised as error:
                del self.stack[depth:]
                machine.unknown(f"the script does `{error}`")
                return _NEXT

        def ways() -> Iterator[Callable[[], _Outcome]]:
            yield body
            if machine.latest is not before or is_callback:
                yield lambda: _NEXT

        def cause() -> Unknown:
            assert machine.latest is not None
            return machine.latest

        outcomes = machine.either(cause, ways())
        if len(outcomes) == 1:
            return outcomes[0]
        return self.joined([outcomes[0], self.either(cause(), [*handlers, _Outcome(frozenset())])], cause())

    def finished(self, outcome: _Outcome, final: _Outcome) -> _Outcome:
        """If a `finally` leaves, that counts instead."""
        if final.ways == _NEXT.ways:
            return outcome
        return final if final.cause is None else self.joined([outcome, final], final.cause)

    def loop(self, step: p.Loop) -> _Outcome:
        machine = self.machine
        items = None if step.test is not None else machine.items(self.stack.pop())
        if isinstance(items, Unknown):
            return self.unknown_rounds(step, items, items.holds)
        if machine.library_call is not None and not items:
            return self.unknown_rounds(step, machine.library_call)
        if machine.branches and machine.loop_shares[id(step)] > 1:
            return self.too_long(step, items)
        start, allowance = machine.steps, machine.loop_allowance()
        outcome = self.known_rounds(step, items, allowance)
        if machine.branches:  # nested loops multiply, so all the times that one is reached count together
            machine.loop_shares[id(step)] += (machine.steps - start) / allowance()
        return outcome

    def too_long(self, step: p.Loop, items: Sequence[object] | None) -> _Outcome:
        cause = self.machine.unknown("kimport does not follow so long a loop to its end")
        return self.unknown_rounds(step, cause, items)

    def known_rounds(
        self, step: p.Loop, items: Sequence[object] | None, allowance: Callable[[], int]
    ) -> _Outcome:
        machine, start = self.machine, self.machine.steps
        for done, item in enumerate(itertools.count() if items is None else items):
            if step.test is not None:
                self.block(step.test)
                if isinstance(verdict := machine.truth(self.stack.pop()), Unknown):
                    return self.unknown_rounds(step, verdict)
                if not verdict:
                    break
            rounds = done if items is None else _length(items)
            if (
                done >= (_SAMPLED_ROUNDS if rounds < _MANY_ROUNDS else 1)
                and (machine.steps - start) * rounds > allowance() * done
            ):
                return self.too_long(step, items)
            if items is not None:
                self.stack.append(machine.current(item))
            outcome = self.block(step.body)
            if outcome.ways <= {"next", "continue"}:
                continue
            if outcome.ways <= {"break", "return"}:
                return _after_loop(outcome)
            assert outcome.cause is not None
            rest = self.unknown_rounds(step, outcome.cause, items)
            return self.joined([_after_loop(outcome), rest], outcome.cause)
        return self.block(step.otherwise)

    def unknown_rounds(self, step: p.Loop, cause: Unknown, items: Sequence[object] | None = None) -> _Outcome:
        """Any number of rounds: the body is followed until nothing more becomes unknown."""

        def one_round() -> _Outcome:
            if step.test is not None:
                return self.either(cause, [(*step.test, p.Pop(), *step.body), ()])
            item = self.machine.derived(cause, () if isinstance(items, range | None) else items)
            return self.either(cause, [(p.Constant(item), *step.body), ()])

        outcomes = map(_after_loop, self.machine.until_settled(one_round))
        return self.joined([*outcomes, self.either(cause, [step.otherwise, ()])], cause)

    def cell(self, name: str) -> Cell:
        return self.variables.get(name) or self.variables.setdefault(name, Cell(born=self.born))

    def load(self, step: p.Load) -> object:
        if step.scope == "global":
            return self.machine.current(self.module.load(step.name, not self.closure.program.is_source))
        if step.scope != "local":
            return super().load(step)
        value = self.cell(step.name).value
        return (
            self.machine.unknown(f"{step.name!r} has no value")
            if value is EMPTY
            else self.machine.current(value)
        )

    def store(self, name: str, value: object) -> None:
        if isinstance(value, Cell):
            super().store(name, value)
        else:
            self.machine.write(self.cell(name), self.machine.assigned(name, value), name)

    def perform(self, step: p.Instruction, operands: list[object]) -> Sequence[object]:
        machine = self.machine
        match step:
            case p.Call():
                return [self.call(step, operands)]
            case p.Attribute(name):
                return [machine.when_called(machine.attribute(operands[0], name))]
            case p.Operator(symbol):
                symbol = symbol if machine.is_python2 else symbol.removeprefix("classic")
                return [machine.operator(symbol, *operands)]
            case p.StoreGlobal(name):
                self.module.assign(name, machine.assigned(name, operands[0], is_global=True))
            case p.StoreAttribute(name):
                machine.set_attribute(operands[1], name, operands[0])
            case p.StoreItem():
                machine.set_item(operands[1], operands[2], operands[0])
            case p.DeleteItem():
                machine.set_item(operands[0], operands[1])
            case p.ImportAll():
                self.module.import_all(operands[0])
            case p.Raise():
                raise Raised(operands[0] if operands and isinstance(operands[0], str) else "raise")
            case _:
                return super().perform(step, operands)
        return []

    def evaluate(self, step: p.Instruction, operands: list[object]) -> object:
        machine, is_source = self.machine, self.closure.program.is_source
        match step:
            case p.Build("text") if operands and isinstance(operands[-1], str):  # an unknown keeps its ending
                start = machine.apply(Action("method", "join", ["", operands[:-1]]))
                return machine.operator("+", start, operands[-1])
            case p.Build("text"):
                return machine.apply(Action("method", "join", ["", operands]))
            case p.Build("dict" | "set") if (
                cause := machine.first_unknown(operands[:: 1 + (step.kind == "dict")])
            ) is not None:
                return machine.derived(cause, operands)
            case p.Build() | p.Keyed():
                return machine.made(machine.attempt(lambda _: super(_Frame, self).evaluate(step, operands)))
            case p.Freeze():
                return machine.apply(Action("function", "tuple", operands))
            case p.Iterate() if is_source:
                return machine.apply(Action("function", "iter", operands))
            case p.Iterate() if not isinstance(operands[0], list | Items):
                return self.iterate(machine.items(operands[0]))
            case p.Yield():
                return machine.apply(Action("method", "append", [self.yielded, *operands]))
            case p.Import(name):
                level, names = operands
                return machine.imported(
                    self.module, name, max(level, 0) if isinstance(level, int) else 0, bool(names)
                )
            case p.MakeClass():
                return machine.attempt(lambda _: self.make_class(*operands))
            case p.Decorate() if isinstance(operands[0], Unknown) and operands[0].is_harmless:
                machine.keep_callback(operands[1])
                return operands[1]  # a well-known library's only registers, caches or compiles it
            case p.Decorate():
                return machine.call(operands[0], operands[1:])
            case p.Enter() if isinstance(operands[0], Instance):
                return machine.call(machine.attribute(operands[0], "__enter__"))
            case p.Enter():
                return operands[0]
            case p.Opaque(what):
                return machine.unknown(f"kimport does not follow {what}", is_harmless=False)
        return super().evaluate(step, operands)

    def make_class(self, bases: object, body: object) -> Class:
        assert isinstance(body, Closure)
        frame, _ = self.module.frame(body, {})
        own = {name: cell.value for name, cell in frame.variables.items() if name not in body.cells}
        members = {name: value for name, value in own.items() if name.isidentifier() and value is not EMPTY}
        listed = [
            self.machine.unknown(f"kimport does not have the class {base.path}")
            if isinstance(base, Symbol)
            else base
            for base in (bases if isinstance(bases, tuple) else [bases])
        ]
        made = Class(self.machine, body.program.name, listed, members)
        frame.cell("__class__").value = made
        if self.closure.program.name != "<module>" and self.machine.library_call is None:
            self.machine.inner_classes[made.name].append((made, body))
        return made

    def unpack(self, step: p.Unpack, sequence: object) -> list[object]:
        machine = self.machine
        items = machine.items(sequence)
        if not isinstance(items, Unknown):
            known = items
            items = machine.attempt(lambda _: super(_Frame, self).unpack(step, known))
        if not isinstance(items, Unknown):
            if step.star is not None:
                machine.made(items[step.star])
            return list(map(machine.current, items))
        if step.star is not None:
            return [machine.derived(items, items.holds) for _ in range(step.count)]
        return [machine.member(items, index) for index in range(step.count)]

    def add(self, what: str, container: object, operands: list[object]) -> None:
        if what == "entry":
            self.machine.set_item(container, *operands)
        elif not isinstance(container := self.machine.current(container), Unknown):
            name = "append" if what == "item" else "update" if isinstance(container, dict) else "extend"
            self.machine.apply(Action("method", name, [container, *operands]))

    def call(self, step: p.Call, operands: list[object]) -> object:
        machine = self.machine
        keywords = machine.current(operands.pop()) if step.keywords else EMPTY
        spread = machine.items(operands.pop()) if step.star else []
        function, *arguments = [value for value in operands if value is not EMPTY] or [None]
        if type(function) is str:  # Keras stores a function in a Lambda's closure by its name
            function = self.module.load(function, takes_aliases=True)
        for cause in (spread, keywords):
            if isinstance(cause, Unknown):
                blind = function if isinstance(function, Unknown) else machine.derived(cause, [function])
                return machine.call_unknown(blind, [*arguments, spread, keywords], {})
        assert not isinstance(spread, Unknown)
        named = keywords if isinstance(keywords, dict) else {}
        return machine.call(function, [*arguments, *map(machine.current, spread)], named)


def _after_loop(outcome: _Outcome) -> _Outcome:
    return replace(outcome, ways=frozenset(way if way == "return" else "next" for way in outcome.ways))


def _length(items: Sequence[object]) -> int:
    return len(items[: 1 << 60])  # a range may be too long for `len`
