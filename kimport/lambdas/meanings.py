"""The instructions whose meaning in the neutral language is the same in every Python that has them."""

from collections.abc import Callable, Sequence
from typing import Literal, TypeVar

from kimport.lambdas.marshalled import Misread
from kimport.lambdas.program import (
    Add,
    Attach,
    Attribute,
    Build,
    Call,
    Constant,
    Copy,
    DeleteItem,
    Freeze,
    Instruction,
    Iterate,
    Load,
    Null,
    Operator,
    Pop,
    Raise,
    Return,
    StoreItem,
    Swap,
    Unpack,
    Unsupported,
    Yield,
)  # fmt: skip

T = TypeVar("T")
Steps = Sequence[Instruction]

MAX_OPERANDS = 1_000  # of an instruction that expands into one step for each

_ARITHMETIC = {
    "ADD": "+", "AND": "&", "FLOOR_DIVIDE": "//", "LSHIFT": "<<", "MATRIX_MULTIPLY": "@", "MULTIPLY": "*",
    "MODULO": "%", "OR": "|", "POWER": "**", "RSHIFT": ">>", "SUBTRACT": "-", "TRUE_DIVIDE": "/", "XOR": "^",
}  # fmt: skip
_BINARY_OP = [*_ARITHMETIC.values(), *(f"{symbol}=" for symbol in _ARITHMETIC.values()), "[]"]
COMPARISONS = ["<", "<=", "==", "!=", ">", ">=", "in", "not in", "is", "is not"]
COMPARISON_MASKS = [2, 10, 8, 7, 4, 12]  # the outcomes that make each true
ATTACHMENTS = {
    16: Attach("annotations"),
    8: Attach("closure"),
    4: Attach("annotations"),
    2: Attach("keyword defaults"),
    1: Attach("defaults"),
}
_INTRINSICS: dict[int, Instruction] = {5: Operator("+", 1), 6: Freeze()}
BOOKKEEPING = ("_keras_shape", "_uses_learning_phase")  # attributes that change no number
_NO_EFFECT = """
    NOP RESUME NOT_TAKEN PRECALL MAKE_CELL COPY_FREE_VARS GEN_START POP_BLOCK SETUP_LOOP TO_BOOL DELETE_FAST
    PRINT_NEWLINE END_FINALLY POP_FINALLY WITH_CLEANUP_FINISH CONVERT_VALUE KW_NAMES
"""


def rotate(count: int) -> Steps:
    """Sink the top value to depth `count`."""
    return [Swap(depth) for depth in range(_few(count), 1, -1)]


def _few(count: int) -> int:
    if count > MAX_OPERANDS:
        raise Misread("an instruction has too many operands")
    return count


def pick(items: Sequence[T], index: int) -> T:
    if index >= len(items):
        raise Misread("an instruction refers to something that is not there")
    return items[index]


def joined(kind: Literal["list", "set", "dict"], count: int) -> Steps:
    """Join `count` collections into one, as in `[*a, *b]`."""
    steps: list[Instruction] = [Build(kind, 0)]
    for depth in range(_few(count) + 1, 1, -1):
        steps += [Copy(depth), Add("items", 1)]
    return [*steps, *rotate(count + 1), *[Pop()] * count]


_ENTER: Steps = [Copy(1), Attribute("__exit__"), Swap(2), Attribute("__enter__"), Call(1)]
_OLD_SLICES: list[Steps] = [
    [Constant(None), Constant(None), Build("slice", 2)],
    [Constant(None), Build("slice", 2)],
    [Constant(None), Swap(2), Build("slice", 2)],
    [Build("slice", 2)],
]

FIXED: dict[str, Steps] = {
    **dict.fromkeys(_NO_EFFECT.split(), ()),
    **{f"BINARY_{name}": [Operator(symbol)] for name, symbol in _ARITHMETIC.items()},
    **{f"INPLACE_{name}": [Operator(f"{symbol}=")] for name, symbol in _ARITHMETIC.items()},
    **{f"SLICE+{n}": [*steps, Operator("[]")] for n, steps in enumerate(_OLD_SLICES)},
    **{f"STORE_SLICE+{n}": [*steps, StoreItem()] for n, steps in enumerate(_OLD_SLICES)},
    **dict.fromkeys(["POP_TOP", "POP_ITER", "PRINT_ITEM"], (Pop(),)),
    **dict.fromkeys(["PUSH_NULL", "RETURN_GENERATOR"], (Null(),)),
    **dict.fromkeys(["SETUP_WITH", "BEFORE_WITH"], _ENTER),
    **dict.fromkeys(["WITH_CLEANUP", "WITH_CLEANUP_START"], (Pop(), Pop())),
    **dict.fromkeys(["SETUP_EXCEPT", "SETUP_FINALLY"], (Unsupported("a try statement"),)),
    "BEGIN_FINALLY": [Constant(None)],
    "BINARY_DIVIDE": [Operator("classic/")],
    "BINARY_SLICE": [Build("slice", 2), Operator("[]")],
    "BINARY_SUBSCR": [Operator("[]")],
    "DELETE_SUBSCR": [DeleteItem()],
    "DUP_TOP": [Copy(1)],
    "DUP_TOP_TWO": [Copy(2), Copy(2)],
    "FORMAT_SIMPLE": [Build("text", 1)],
    "FORMAT_WITH_SPEC": [Operator("format")],
    "GET_ITER": [Iterate()],
    "INPLACE_DIVIDE": [Operator("classic/=")],
    "LIST_TO_TUPLE": [Freeze()],
    "LOAD_ASSERTION_ERROR": [Load("AssertionError", "global")],
    "LOAD_BUILD_CLASS": [Unsupported("a class definition")],
    "RETURN_VALUE": [Return()],
    "ROT_TWO": rotate(2),
    "ROT_THREE": rotate(3),
    "ROT_FOUR": rotate(4),
    "STORE_GLOBAL": [Unsupported("an assignment to a global")],
    "STORE_MAP": [Swap(2), Add("entry", 1)],
    "STORE_SLICE": [Build("slice", 2), StoreItem()],
    "STORE_SUBSCR": [StoreItem()],
    "UNARY_INVERT": [Operator("~", 1)],
    "UNARY_NEGATIVE": [Operator("-", 1)],
    "UNARY_NOT": [Operator("not", 1)],
    "UNARY_POSITIVE": [Operator("+", 1)],
    "YIELD_VALUE": [Yield()],
}

BY_ARGUMENT: dict[str, Callable[[int], Steps]] = {
    "BINARY_OP": lambda n: [Operator(pick(_BINARY_OP, n))],
    "BUILD_LIST": lambda n: [Build("list", n)],
    "BUILD_LIST_UNPACK": lambda n: joined("list", n),
    "BUILD_MAP_UNPACK": lambda n: joined("dict", n),
    "BUILD_MAP_UNPACK_WITH_CALL": lambda n: joined("dict", n & 0xFF),
    "BUILD_SET": lambda n: [Build("set", n)],
    "BUILD_SLICE": lambda n: [Build("slice", 3 if n == 3 else 2)],
    "BUILD_STRING": lambda n: [Build("text", n)],
    "BUILD_TUPLE": lambda n: [Build("tuple", n)],
    "BUILD_TUPLE_UNPACK": lambda n: [*joined("list", n), Freeze()],
    "BUILD_TUPLE_UNPACK_WITH_CALL": lambda n: [*joined("list", n), Freeze()],
    "CALL_INTRINSIC_1": lambda n: [_INTRINSICS.get(n, Unsupported("an intrinsic"))],
    "CALL_METHOD": lambda n: [Call(n + 1)],
    "CONTAINS_OP": lambda n: [Operator(pick(["in", "not in"], n))],
    "COPY": lambda n: [Copy(n)],
    "DICT_MERGE": lambda n: [Add("items", n)],
    "DICT_UPDATE": lambda n: [Add("items", n)],
    "DUP_TOPX": lambda n: [Copy(n)] * _few(n),
    "FORMAT_VALUE": lambda n: [Operator("format") if n & 4 else Build("text", 1)],
    "IS_OP": lambda n: [Operator(pick(["is", "is not"], n))],
    "LIST_APPEND": lambda n: [Add("item", n)],
    "LIST_EXTEND": lambda n: [Add("items", n)],
    "LOAD_SMALL_INT": lambda n: [Constant(n)],
    "LOAD_SPECIAL": lambda n: [Attribute(pick(["__enter__", "__exit__"], n)), Null()],
    "RAISE_VARARGS": lambda n: [Raise(n)],
    "ROT_N": rotate,
    "SET_ADD": lambda n: [Add("item", n)],
    "SET_FUNCTION_ATTRIBUTE": lambda n: [step for flag, step in ATTACHMENTS.items() if n == flag],
    "SET_UPDATE": lambda n: [Add("items", n)],
    "SWAP": lambda n: [Swap(n)],
    "UNPACK_EX": lambda n: [Unpack((n & 0xFF) + (n >> 8) + 1, star=n & 0xFF)],
    "UNPACK_SEQUENCE": lambda n: [Unpack(n)],
}
