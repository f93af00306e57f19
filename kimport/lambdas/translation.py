"""What each Python's instructions mean in the neutral language. Jump targets are still byte offsets."""

from collections.abc import Sequence
from typing import NamedTuple

from kimport.lambdas.marshalled import Code, Misread, Version
from kimport.lambdas.meanings import (
    ATTACHMENTS,
    BOOKKEEPING,
    BY_ARGUMENT,
    COMPARISON_MASKS,
    COMPARISONS,
    FIXED,
    Steps,
    joined,
    pick,
    rotate,
)
from kimport.lambdas.opcodes import Opcode
from kimport.lambdas.program import (
    Add,
    Attach,
    Attribute,
    Branch,
    Build,
    Call,
    Constant,
    Copy,
    Import,
    Instruction,
    Jump,
    Keyed,
    Load,
    MakeFunction,
    Next,
    Null,
    Operator,
    Pop,
    Return,
    Store,
    Swap,
    Unsupported,
)  # fmt: skip


class _Loop(NamedTuple):
    exit: int
    body_end: int
    iterates: bool


class Translator:
    """Translates the instructions of one code object, whose constants are already converted."""

    def __init__(
        self, code: Code, constants: Sequence[object], opcodes: list[Opcode], version: Version
    ) -> None:
        self.code, self.constants, self.opcodes, self.version = code, constants, opcodes, version
        self.loops: list[_Loop] = []
        self.block_ends = {opcode.start for opcode in opcodes if opcode.name == "POP_BLOCK"}

    def translate(self, index: int) -> Steps:
        opcode = self.opcodes[index]
        self.track_loops(opcode)
        if opcode.name in FIXED:
            return FIXED[opcode.name]
        if opcode.name in BY_ARGUMENT:
            return BY_ARGUMENT[opcode.name](opcode.argument)
        for family in (self.variables, self.operations, self.calls, self.jumps):
            if (steps := family(opcode, index)) is not None:
                return steps
        return [Unsupported(f"the instruction {opcode.name}")]

    def load(self, index: int) -> Load:
        name = pick(self.code.variables, index)
        return Load(name, "cell" if name in self.code.captured else "local")

    def store(self, index: int) -> Store:
        return Store(pick(self.code.variables, index))

    def variables(self, opcode: Opcode, _: int) -> Steps | None:
        code, n = self.code, opcode.argument
        match opcode.name:
            case "LOAD_CONST":
                return [Constant(pick(self.constants, n))]
            case "RETURN_CONST":
                return [Constant(pick(self.constants, n)), Return()]
            case "LOAD_FAST" | "LOAD_FAST_CHECK" | "LOAD_FAST_BORROW":
                return [self.load(n)]
            case "LOAD_FAST_LOAD_FAST" | "LOAD_FAST_BORROW_LOAD_FAST_BORROW":
                return [self.load(n >> 4), self.load(n & 15)]
            case "LOAD_FAST_AND_CLEAR":
                return [Load(pick(code.variables, n), "shadow")]
            case "STORE_FAST":
                return [self.store(n)]
            case "STORE_FAST_LOAD_FAST":
                return [self.store(n >> 4), self.load(n & 15)]
            case "STORE_FAST_STORE_FAST":
                return [self.store(n >> 4), self.store(n & 15)]
            case "LOAD_DEREF":
                return [Load(pick(code.cells, n), "local")]
            case "LOAD_CLOSURE":
                return [Load(pick(code.cells, n), "cell")]
            case "STORE_DEREF":
                return [Store(pick(code.cells, n))]
            case "LOAD_GLOBAL" if self.version >= (3, 11):
                load, null = Load(pick(code.names, n >> 1), "global"), [Null()] * (n & 1)
                return [load, *null] if self.version >= (3, 13) else [*null, load]
            case "LOAD_GLOBAL":
                return [Load(pick(code.names, n), "global")]
            case "LOAD_ATTR" if self.version >= (3, 12):
                return [Attribute(pick(code.names, n >> 1)), *[Null()] * (n & 1)]
            case "LOAD_METHOD" if self.version >= (3, 11):
                return [Attribute(pick(code.names, n)), Null()]
            case "LOAD_ATTR" | "LOAD_METHOD":
                return [Attribute(pick(code.names, n))]
            case "STORE_ATTR" if pick(code.names, n) in BOOKKEEPING:
                return [Pop(), Pop()]
            case "STORE_ATTR":
                return [Unsupported("an assignment to an attribute")]
            case "IMPORT_NAME":
                return [Import(pick(code.names, n))]
            case "IMPORT_FROM":
                return [Copy(1), Attribute(pick(code.names, n))]
        return None

    def operations(self, opcode: Opcode, index: int) -> Steps | None:
        n = opcode.argument
        match opcode.name:
            case "COMPARE_OP":
                return [self.comparison(n)]
            case "BUILD_MAP":
                return [Build("dict", 2 * n if self.version >= (3, 5) else 0)]
            case "BUILD_CONST_KEY_MAP":
                return [Pop(), self.keys_before(index)]
            case "MAP_ADD":
                return [Add("entry", n)] if self.version >= (3, 8) else [Swap(2), Add("entry", n)]
            case "MAKE_FUNCTION" if self.version >= (3, 13):
                return [MakeFunction()]
            case "MAKE_FUNCTION" if self.version >= (3, 6):
                qualified_name = [Pop()] * (self.version < (3, 11))
                return [*qualified_name, MakeFunction(), *(a for flag, a in ATTACHMENTS.items() if n & flag)]
            case "MAKE_FUNCTION" | "MAKE_CLOSURE":
                return self.old_function(opcode)
        return None

    def comparison(self, argument: int) -> Instruction:
        if self.version < (3, 9):
            return Operator(COMPARISONS[argument]) if argument < 10 else Unsupported("a try statement")
        index = argument >> (5 if self.version >= (3, 13) else 4 if self.version >= (3, 12) else 0)
        if self.version >= (3, 12) and argument & 15 != pick(COMPARISON_MASKS, index):
            raise Misread("a comparison's two halves disagree")
        return Operator(pick(COMPARISONS[:6], index))

    def old_function(self, opcode: Opcode) -> Steps:
        """Up to Python 3.5, defaults lie on the stack one by one."""
        steps: list[Instruction] = [*[Pop()] * (self.version >= (3, 0)), MakeFunction()]
        if opcode.name == "MAKE_CLOSURE":
            steps.append(Attach("closure"))
        annotations, named, defaults = opcode.argument.to_bytes(3, "big")
        for gather, attach in [
            (Build("tuple", annotations), Attach("annotations")),
            (Build("dict", 2 * named), Attach("keyword defaults")),
            (Build("tuple", defaults), Attach("defaults")),
        ]:
            if gather.count:
                steps += [*rotate(gather.count + 1), gather, Swap(2), attach]
        return steps

    def keys_before(self, index: int) -> Keyed:
        previous = self.opcodes[index - 1]
        keys = pick(self.constants, previous.argument)
        if previous.name not in ("LOAD_CONST", "KW_NAMES") or not isinstance(keys, tuple):
            raise Misread("a call's keywords are not a constant tuple")
        return Keyed(keys)

    def calls(self, opcode: Opcode, index: int) -> Steps | None:
        n = opcode.argument
        callee = 2 if self.version >= (3, 11) else 1
        match opcode.name:
            case name if name.startswith("CALL_FUNCTION") and self.version < (3, 6):
                return _old_call(opcode, self.version)
            case "CALL":
                before = index - 1 if self.version == (3, 11) else index  # PRECALL lies between
                if before < 1 or self.opcodes[before - 1].name != "KW_NAMES":
                    return [Call(n + callee)]
                return _keyword_call(n + callee, self.keys_before(before))
            case "CALL_FUNCTION":
                return [Call(n + callee)]
            case "CALL_FUNCTION_KW" | "CALL_KW":
                return [Pop(), *_keyword_call(n + callee, self.keys_before(index))]
            case "CALL_FUNCTION_EX":
                keywords = bool(n & 1) or self.version >= (3, 14)
                return [Call(callee + 1 + keywords, star=True, keywords=keywords)]
        return None

    def target(self, opcode: Opcode) -> int:
        distance = opcode.argument * (2 if self.version >= (3, 10) else 1)
        if "BACKWARD" in opcode.name:
            return opcode.end - distance
        relative = self.version >= (3, 11) or opcode.name in ("JUMP_FORWARD", "FOR_ITER", "SETUP_LOOP")
        return opcode.end + distance if relative else distance

    def jumps(self, opcode: Opcode, index: int) -> Steps | None:
        name, target = opcode.name, self.target(opcode)
        if name.startswith("POP_JUMP") and name.endswith("NONE"):
            return [Constant(None), Operator("is not" if "NOT" in name else "is"), Branch(target, True)]
        if name.startswith("POP_JUMP"):
            return [Branch(target, "TRUE" in name)]
        match name:
            case "JUMP_IF_TRUE_OR_POP" | "JUMP_IF_FALSE_OR_POP":
                return [Copy(1), Branch(target, "TRUE" in name), Pop()]
            case "JUMP_FORWARD" | "JUMP_ABSOLUTE" | "JUMP_BACKWARD" | "JUMP_BACKWARD_NO_INTERRUPT":
                return [Jump(target)]
            case "FOR_ITER":
                return [Next(target)]
            case "END_FOR":  # from Python 3.13 on, a pop of the iterator follows
                return [Null()] * (self.version >= (3, 13))
            case "BREAK_LOOP" if self.loops:
                return [*[Pop()] * self.loops[-1].iterates, Jump(self.loops[-1].exit)]
            case "LOAD_COMMON_CONSTANT" if opcode.argument < 2:
                return [Load(("AssertionError", "NotImplementedError")[opcode.argument], "global")]
            case "LOAD_COMMON_CONSTANT":  # tests for a shortcut to all, any or tuple: take the long way
                return [Pop(), Jump(self.target(pick(self.opcodes, index + 2)))]
        return None

    def track_loops(self, opcode: Opcode) -> None:
        """Up to Python 3.7 a `break` has no target: it leaves the innermost loop."""
        while self.loops and opcode.start >= self.loops[-1].body_end:
            self.loops.pop()
        target = self.target(opcode)
        if opcode.name == "SETUP_LOOP":
            self.loops.append(_Loop(exit=target, body_end=target, iterates=False))
        elif opcode.name == "FOR_ITER" and self.loops and target in self.block_ends:
            self.loops[-1] = _Loop(self.loops[-1].exit, body_end=target, iterates=True)


def _keyword_call(count: int, keyed: Keyed) -> Steps:
    return [keyed, Call(count - len(keyed.keys) + 1, keywords=True)]


def _old_call(opcode: Opcode, version: Version) -> Steps:
    """Up to Python 3.5, keywords lie on the stack in pairs: in 2.7 before `*star`, in 3.5 after it."""
    named, positional = divmod(opcode.argument, 256)
    star, double_star = "VAR" in opcode.name, "KW" in opcode.name
    steps: list[Instruction] = []
    if named:
        above = double_star + (star and version < (3, 5))
        steps += [*list(rotate(2 * named + above)) * above, Build("dict", 2 * named)]
        if double_star:
            steps += joined("dict", 2)
    keywords = bool(named) or double_star
    return [*steps, Call(1 + positional + star + keywords, star=star, keywords=keywords)]
