"""What each Python's instructions mean in the neutral language. Jump targets are still byte offsets."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from kimport.interpreter import program as p
from kimport.lambdas.marshalled import Code, Misread, Version, pick
from kimport.lambdas.opcodes import Opcode

Steps = Sequence[p.Instruction]

MAX_OPERANDS = 1_000  # of an instruction that expands into one step for each

_ARITHMETIC = {
    "ADD": "+", "AND": "&", "FLOOR_DIVIDE": "//", "LSHIFT": "<<", "MATRIX_MULTIPLY": "@", "MULTIPLY": "*",
    "MODULO": "%", "OR": "|", "POWER": "**", "RSHIFT": ">>", "SUBTRACT": "-", "TRUE_DIVIDE": "/", "XOR": "^",
}  # fmt: skip
_BINARY_OP = [*_ARITHMETIC.values(), *(f"{symbol}=" for symbol in _ARITHMETIC.values()), "[]"]
_COMPARISONS = ["<", "<=", "==", "!=", ">", ">=", "in", "not in", "is", "is not"]
_COMPARISON_MASKS = [2, 10, 8, 7, 4, 12]  # the outcomes that make each true
_ATTACHMENTS = {
    16: p.Attach("annotations"),
    8: p.Attach("closure"),
    4: p.Attach("annotations"),
    2: p.Attach("keyword defaults"),
    1: p.Attach("defaults"),
}
_INTRINSICS: dict[int, p.Instruction] = {5: p.Operator("+", 1), 6: p.Freeze()}
_BOOKKEEPING = ("_keras_shape", "_uses_learning_phase")  # attributes that change no number
_NO_EFFECT = """
    NOP RESUME NOT_TAKEN PRECALL MAKE_CELL COPY_FREE_VARS GEN_START POP_BLOCK SETUP_LOOP TO_BOOL DELETE_FAST
    PRINT_NEWLINE END_FINALLY POP_FINALLY WITH_CLEANUP_FINISH CONVERT_VALUE KW_NAMES
"""


def rotate(count: int) -> Steps:
    """Sink the top value to depth `count`."""
    return [p.Swap(depth) for depth in range(_few(count), 1, -1)]


def _few(count: int) -> int:
    if count > MAX_OPERANDS:
        raise Misread("an instruction has too many operands")
    return count


def joined(kind: Literal["list", "set", "dict"], count: int) -> Steps:
    """Join `count` collections into one, as in `[*a, *b]`."""
    steps: list[p.Instruction] = [p.Build(kind, 0)]
    for depth in range(_few(count) + 1, 1, -1):
        steps += [p.Copy(depth), p.Add("items", 1)]
    return [*steps, *rotate(count + 1), *[p.Pop()] * count]


_ENTER: Steps = [p.Copy(1), p.Attribute("__exit__"), p.Swap(2), p.Attribute("__enter__"), p.Call(1)]
_OLD_SLICES: list[Steps] = [
    [p.Constant(None), p.Constant(None), p.Build("slice", 2)],
    [p.Constant(None), p.Build("slice", 2)],
    [p.Constant(None), p.Swap(2), p.Build("slice", 2)],
    [p.Build("slice", 2)],
]

# The instructions whose meaning is the same in every Python that has them.
_FIXED: dict[str, Steps] = {
    **dict.fromkeys(_NO_EFFECT.split(), ()),
    **{f"BINARY_{name}": [p.Operator(symbol)] for name, symbol in _ARITHMETIC.items()},
    **{f"INPLACE_{name}": [p.Operator(f"{symbol}=")] for name, symbol in _ARITHMETIC.items()},
    **{f"SLICE+{n}": [*steps, p.Operator("[]")] for n, steps in enumerate(_OLD_SLICES)},
    **{f"STORE_SLICE+{n}": [*steps, p.StoreItem()] for n, steps in enumerate(_OLD_SLICES)},
    **dict.fromkeys(["POP_TOP", "POP_ITER", "PRINT_ITEM"], (p.Pop(),)),
    **dict.fromkeys(["PUSH_NULL", "RETURN_GENERATOR"], (p.Null(),)),
    **dict.fromkeys(["SETUP_WITH", "BEFORE_WITH"], _ENTER),
    **dict.fromkeys(["WITH_CLEANUP", "WITH_CLEANUP_START"], (p.Pop(), p.Pop())),
    **dict.fromkeys(["SETUP_EXCEPT", "SETUP_FINALLY"], (p.Unsupported("a try statement"),)),
    "BEGIN_FINALLY": [p.Constant(None)],
    "BINARY_DIVIDE": [p.Operator("classic/")],
    "BINARY_SLICE": [p.Build("slice", 2), p.Operator("[]")],
    "BINARY_SUBSCR": [p.Operator("[]")],
    "DELETE_SUBSCR": [p.DeleteItem()],
    "DUP_TOP": [p.Copy(1)],
    "DUP_TOP_TWO": [p.Copy(2), p.Copy(2)],
    "FORMAT_SIMPLE": [p.Build("text", 1)],
    "FORMAT_WITH_SPEC": [p.Operator("format")],
    "GET_ITER": [p.Iterate()],
    "INPLACE_DIVIDE": [p.Operator("classic/=")],
    "LIST_TO_TUPLE": [p.Freeze()],
    "LOAD_ASSERTION_ERROR": [p.Load("AssertionError", "global")],
    "LOAD_BUILD_CLASS": [p.Unsupported("a class definition")],
    "RETURN_VALUE": [p.Return()],
    "ROT_TWO": rotate(2),
    "ROT_THREE": rotate(3),
    "ROT_FOUR": rotate(4),
    "STORE_GLOBAL": [p.Unsupported("an assignment to a global")],
    "STORE_MAP": [p.Swap(2), p.Add("entry", 1)],
    "STORE_SLICE": [p.Build("slice", 2), p.StoreItem()],
    "STORE_SUBSCR": [p.StoreItem()],
    "UNARY_INVERT": [p.Operator("~", 1)],
    "UNARY_NEGATIVE": [p.Operator("-", 1)],
    "UNARY_NOT": [p.Operator("not", 1)],
    "UNARY_POSITIVE": [p.Operator("+", 1)],
    "YIELD_VALUE": [p.Yield()],
}

_BY_ARGUMENT: dict[str, Callable[[int], Steps]] = {
    **dict.fromkeys(["LIST_APPEND", "SET_ADD"], lambda n: [p.Add("item", n)]),
    **dict.fromkeys(
        ["LIST_EXTEND", "SET_UPDATE", "DICT_UPDATE", "DICT_MERGE"], lambda n: [p.Add("items", n)]
    ),
    "BINARY_OP": lambda n: [p.Operator(pick(_BINARY_OP, n))],
    "BUILD_LIST": lambda n: [p.Build("list", n)],
    "BUILD_LIST_UNPACK": lambda n: joined("list", n),
    "BUILD_MAP_UNPACK": lambda n: joined("dict", n),
    "BUILD_MAP_UNPACK_WITH_CALL": lambda n: joined("dict", n & 0xFF),
    "BUILD_SET": lambda n: [p.Build("set", n)],
    "BUILD_SLICE": lambda n: [p.Build("slice", 3 if n == 3 else 2)],
    "BUILD_STRING": lambda n: [p.Build("text", n)],
    "BUILD_TUPLE": lambda n: [p.Build("tuple", n)],
    "BUILD_TUPLE_UNPACK": lambda n: [*joined("list", n), p.Freeze()],
    "BUILD_TUPLE_UNPACK_WITH_CALL": lambda n: [*joined("list", n), p.Freeze()],
    "CALL_INTRINSIC_1": lambda n: [_INTRINSICS.get(n, p.Unsupported("an intrinsic"))],
    "CALL_METHOD": lambda n: [p.Call(n + 1)],
    "CONTAINS_OP": lambda n: [p.Operator(pick(["in", "not in"], n))],
    "COPY": lambda n: [p.Copy(n)],
    "DUP_TOPX": lambda n: [p.Copy(n)] * _few(n),
    "FORMAT_VALUE": lambda n: [p.Operator("format") if n & 4 else p.Build("text", 1)],
    "IS_OP": lambda n: [p.Operator(pick(["is", "is not"], n))],
    "LOAD_SMALL_INT": lambda n: [p.Constant(n)],
    "LOAD_SPECIAL": lambda n: [p.Attribute(pick(["__enter__", "__exit__"], n)), p.Null()],
    "RAISE_VARARGS": lambda n: [p.Raise(n)],
    "ROT_N": rotate,
    "SET_FUNCTION_ATTRIBUTE": lambda n: [step for flag, step in _ATTACHMENTS.items() if n == flag],
    "SWAP": lambda n: [p.Swap(n)],
    "UNPACK_EX": lambda n: [p.Unpack((n & 0xFF) + (n >> 8) + 1, star=n & 0xFF)],
    "UNPACK_SEQUENCE": lambda n: [p.Unpack(n)],
}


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
        if opcode.name in _FIXED:
            return _FIXED[opcode.name]
        if opcode.name in _BY_ARGUMENT:
            return _BY_ARGUMENT[opcode.name](opcode.argument)
        for family in (self.variables, self.operations, self.calls, self.jumps):
            if (steps := family(opcode, index)) is not None:
                return steps
        return [p.Unsupported(f"the instruction {opcode.name}")]

    def load(self, index: int) -> p.Load:
        name = pick(self.code.variables, index)
        return p.Load(name, "cell" if name in self.code.captured else "local")

    def store(self, index: int) -> p.Store:
        return p.Store(pick(self.code.variables, index))

    def variables(self, opcode: Opcode, _: int) -> Steps | None:
        code, n = self.code, opcode.argument
        match opcode.name:
            case "LOAD_CONST":
                return [p.Constant(pick(self.constants, n))]
            case "RETURN_CONST":
                return [p.Constant(pick(self.constants, n)), p.Return()]
            case "LOAD_FAST" | "LOAD_FAST_CHECK" | "LOAD_FAST_BORROW":
                return [self.load(n)]
            case "LOAD_FAST_LOAD_FAST" | "LOAD_FAST_BORROW_LOAD_FAST_BORROW":
                return [self.load(n >> 4), self.load(n & 15)]
            case "LOAD_FAST_AND_CLEAR":
                return [p.Load(pick(code.variables, n), "shadow")]
            case "STORE_FAST":
                return [self.store(n)]
            case "STORE_FAST_LOAD_FAST":
                return [self.store(n >> 4), self.load(n & 15)]
            case "STORE_FAST_STORE_FAST":
                return [self.store(n >> 4), self.store(n & 15)]
            case "LOAD_DEREF":
                return [p.Load(pick(code.cells, n), "local")]
            case "LOAD_CLOSURE":
                return [p.Load(pick(code.cells, n), "cell")]
            case "STORE_DEREF":
                return [p.Store(pick(code.cells, n))]
            case "LOAD_GLOBAL" if self.version >= (3, 11):
                load, null = p.Load(pick(code.names, n >> 1), "global"), [p.Null()] * (n & 1)
                return [load, *null] if self.version >= (3, 13) else [*null, load]
            case "LOAD_GLOBAL":
                return [p.Load(pick(code.names, n), "global")]
            case "LOAD_ATTR" if self.version >= (3, 12):
                return [p.Attribute(pick(code.names, n >> 1)), *[p.Null()] * (n & 1)]
            case "LOAD_METHOD" if self.version >= (3, 11):
                return [p.Attribute(pick(code.names, n)), p.Null()]
            case "LOAD_ATTR" | "LOAD_METHOD":
                return [p.Attribute(pick(code.names, n))]
            case "STORE_ATTR" if pick(code.names, n) in _BOOKKEEPING:
                return [p.Pop(), p.Pop()]
            case "STORE_ATTR":
                return [p.Unsupported("an assignment to an attribute")]
            case "IMPORT_NAME":
                return [p.Import(pick(code.names, n))]
            case "IMPORT_FROM":
                return [p.Copy(1), p.Attribute(pick(code.names, n))]
        return None

    def operations(self, opcode: Opcode, index: int) -> Steps | None:
        n = opcode.argument
        match opcode.name:
            case "COMPARE_OP":
                return [self.comparison(n)]
            case "BUILD_MAP":
                return [p.Build("dict", 2 * n if self.version >= (3, 5) else 0)]
            case "BUILD_CONST_KEY_MAP":
                return [p.Pop(), self.keys_before(index)]
            case "MAP_ADD":
                return [p.Add("entry", n)] if self.version >= (3, 8) else [p.Swap(2), p.Add("entry", n)]
            case "MAKE_FUNCTION" if self.version >= (3, 13):
                return [p.MakeFunction()]
            case "MAKE_FUNCTION" if self.version >= (3, 6):
                qualified_name = [p.Pop()] * (self.version < (3, 11))
                return [
                    *qualified_name,
                    p.MakeFunction(),
                    *(a for flag, a in _ATTACHMENTS.items() if n & flag),
                ]
            case "MAKE_FUNCTION" | "MAKE_CLOSURE":
                return self.old_function(opcode)
        return None

    def comparison(self, argument: int) -> p.Instruction:
        if self.version < (3, 9):
            return p.Operator(_COMPARISONS[argument]) if argument < 10 else p.Unsupported("a try statement")
        index = argument >> (5 if self.version >= (3, 13) else 4 if self.version >= (3, 12) else 0)
        if self.version >= (3, 12) and argument & 15 != pick(_COMPARISON_MASKS, index):
            raise Misread("a comparison's two halves disagree")
        return p.Operator(pick(_COMPARISONS[:6], index))

    def old_function(self, opcode: Opcode) -> Steps:
        """Up to Python 3.5, defaults lie on the stack one by one."""
        steps: list[p.Instruction] = [*[p.Pop()] * (self.version >= (3, 0)), p.MakeFunction()]
        if opcode.name == "MAKE_CLOSURE":
            steps.append(p.Attach("closure"))
        annotations, named, defaults = opcode.argument.to_bytes(3, "big")
        for gather, attach in [
            (p.Build("tuple", annotations), p.Attach("annotations")),
            (p.Build("dict", 2 * named), p.Attach("keyword defaults")),
            (p.Build("tuple", defaults), p.Attach("defaults")),
        ]:
            if gather.count:
                steps += [*rotate(gather.count + 1), gather, p.Swap(2), attach]
        return steps

    def keys_before(self, index: int) -> p.Keyed:
        previous = self.opcodes[index - 1]
        keys = pick(self.constants, previous.argument)
        if previous.name not in ("LOAD_CONST", "KW_NAMES") or not isinstance(keys, tuple):
            raise Misread("a call's keywords are not a constant tuple")
        return p.Keyed(keys)

    def calls(self, opcode: Opcode, index: int) -> Steps | None:
        n = opcode.argument
        callee = 2 if self.version >= (3, 11) else 1
        match opcode.name:
            case name if name.startswith("CALL_FUNCTION") and self.version < (3, 6):
                return _old_call(opcode, self.version)
            case "CALL":
                before = index - 1 if self.version == (3, 11) else index  # PRECALL lies between
                if before < 1 or self.opcodes[before - 1].name != "KW_NAMES":
                    return [p.Call(n + callee)]
                return _keyword_call(n + callee, self.keys_before(before))
            case "CALL_FUNCTION":
                return [p.Call(n + callee)]
            case "CALL_FUNCTION_KW" | "CALL_KW":
                return [p.Pop(), *_keyword_call(n + callee, self.keys_before(index))]
            case "CALL_FUNCTION_EX":
                keywords = bool(n & 1) or self.version >= (3, 14)
                return [p.Call(callee + 1 + keywords, star=True, keywords=keywords)]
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
            return [p.Constant(None), p.Operator("is not" if "NOT" in name else "is"), p.Branch(target, True)]
        if name.startswith("POP_JUMP"):
            return [p.Branch(target, "TRUE" in name)]
        match name:
            case "JUMP_IF_TRUE_OR_POP" | "JUMP_IF_FALSE_OR_POP":
                return [p.Copy(1), p.Branch(target, "TRUE" in name), p.Pop()]
            case "JUMP_FORWARD" | "JUMP_ABSOLUTE" | "JUMP_BACKWARD" | "JUMP_BACKWARD_NO_INTERRUPT":
                return [p.Jump(target)]
            case "FOR_ITER":
                return [p.Next(target)]
            case "END_FOR":  # from Python 3.13 on, a pop of the iterator follows
                return [p.Null()] * (self.version >= (3, 13))
            case "BREAK_LOOP" if self.loops:
                return [*[p.Pop()] * self.loops[-1].iterates, p.Jump(self.loops[-1].exit)]
            case "LOAD_COMMON_CONSTANT" if opcode.argument < 2:
                return [p.Load(("AssertionError", "NotImplementedError")[opcode.argument], "global")]
            case "LOAD_COMMON_CONSTANT":  # tests for a shortcut to all, any or tuple: take the long way
                return [p.Pop(), p.Jump(self.target(pick(self.opcodes, index + 2)))]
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


def _keyword_call(count: int, keyed: p.Keyed) -> Steps:
    return [keyed, p.Call(count - len(keyed.keys) + 1, keywords=True)]


def _old_call(opcode: Opcode, version: Version) -> Steps:
    """Up to Python 3.5, keywords lie on the stack in pairs: in 2.7 before `*star`, in 3.5 after it."""
    named, positional = divmod(opcode.argument, 256)
    star, double_star = "VAR" in opcode.name, "KW" in opcode.name
    steps: list[p.Instruction] = []
    if named:
        above = double_star + (star and version < (3, 5))
        steps += [*list(rotate(2 * named + above)) * above, p.Build("dict", 2 * named)]
        if double_star:
            steps += joined("dict", 2)
    keywords = bool(named) or double_star
    return [*steps, p.Call(1 + positional + star + keywords, star=star, keywords=keywords)]
