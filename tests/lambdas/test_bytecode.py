"""Reading, showing and following the bytecode of every Python, against what that Python computed."""

import base64
import contextlib
import marshal
import math
import struct
import types

import pytest

from kimport.errors import InvalidFileError, UnsupportedError
from kimport.interpreter import program as p
from kimport.lambdas.opcodes import VERSIONS
from kimport.lambdas.python_versions import read_function
from kimport.lambdas.rendering import render
from tests.lambdas.compiled import ARGUMENT, SAMPLES, as_json, encoded, interpret, marshalled

PYTHONS = [f"{major}.{minor}" for major, minor in VERSIONS]

# Their text reads well but is not the same program: it leaves out a loop's `else`, or has Python 2's rules.
INEXACT = {"loop_else", "keyword_only"}
INEXACT_IN_PYTHON_2 = {"division", "comprehension_scope"}


def translatable(python):
    return {name: sample for name, sample in SAMPLES[python].items() if not name.startswith("refused")}


def on_windows(code):
    return encoded(base64.b64decode(code).replace(b"\\", b"/"))


@pytest.mark.parametrize("python", PYTHONS)
def test_code_computes_what_its_python_computed(python):
    for name, sample in translatable(python).items():
        assert as_json(interpret(sample["code"])) == as_json(sample["result"]), name


@pytest.mark.parametrize(
    "body",
    [
        "return '{1},{0:03d}{{}}'.format(v[0], 'a') + '%02d%%%s' % (v[1], 'b') + f'{v[2] / 3:.2f}'",
        "return '-'.join('A,b'.lower().split(',')).startswith('a-b')",
        "same = v; v *= 2; del v[1:3], v[0]; return same",
        "rest = (n * n for n in v); return [next(rest), sum(rest), sum(rest), next(rest, None)]",
        "from functools import partial; return list(filter(partial(lambda a, b: b > a, 2), v))",
        "import itertools; return [*itertools.combinations(v, 2), *itertools.product(v[:2], 'ab')]",
        "import numpy as np; a = np.array(v); a[a > 3] = 0; a[[0, 1]] += 2; return a.tolist()",
        "import numpy as np; return int(np.sum(np.full(3, 200, 'uint8')))",
        "getattr(v, 'append')(v[0] in {1, 2, 3}); return v",
    ],
)
def test_built_in_functions_compute_what_this_python_computes(body):
    source, namespace = f"def f(v):\n    {body}", {}
    exec(source, namespace)
    assert as_json(interpret(encoded(marshalled(source)))) == as_json(namespace["f"](list(ARGUMENT)))


@pytest.mark.parametrize("python", PYTHONS)
def test_the_writing_python_is_among_those_found(python):
    for name, sample in translatable(python).items():
        assert tuple(map(int, python.split("."))) in read_function(sample["code"]).versions, name


@pytest.mark.parametrize("python", PYTHONS)
def test_the_source_shown_is_the_same_program(python):
    inexact = INEXACT | (INEXACT_IN_PYTHON_2 if python == "2.7" else set())
    for name, sample in translatable(python).items():
        source = render(read_function(sample["code"]).program)
        namespace = {"math": math, "tf": types.SimpleNamespace(name_scope=contextlib.nullcontext)}
        exec(source, namespace)
        if name not in inexact:
            assert as_json(namespace[name](list(ARGUMENT))) == as_json(sample["result"]), source


@pytest.mark.parametrize("python", PYTHONS)
def test_code_saved_on_windows_is_restored_or_refused(python):
    refused = []
    for name, sample in translatable(python).items():
        try:
            assert as_json(interpret(on_windows(sample["code"]))) == as_json(sample["result"]), name
        except UnsupportedError as error:
            assert "Windows" in str(error)
            refused.append(name)
    # One holds an integer with a slash among its bytes; the other, a jump that fits both ways.
    assert set(refused) <= {"constants", "branches" if python == "2.7" else ""}


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize(
    ("name", "cause"), [("refused_try", "a try statement"), ("refused_attribute_assignment", "an attribute")]
)
def test_python_that_is_not_translated_is_named(python, name, cause):
    with pytest.raises(UnsupportedError, match=cause):
        interpret(SAMPLES[python][name]["code"])


@pytest.mark.parametrize(
    "source",
    [
        "lambda x: x / 127.5 - 1",
        "lambda x: -(x + 1) ** 2 * (a - (b - c))",
        "lambda x: K.sum(x[:, 1:, ..., ::-1], axis=-1, keepdims=True)",
        "lambda x: [x[i] * 2 for i in range(3) if i != 1]",
        "lambda x: x[0] if len(x) > 1 else -x",
        "lambda x: (-2) ** x",
        "lambda x: f'{{{x}}}\\x1b'",
        "lambda x: g(*x, **{x: 1})",
    ],
)
def test_an_expression_is_shown_as_it_was_written(source):
    assert render(read_function(encoded(marshalled(source))).program) == source


@pytest.mark.parametrize(
    "steps",
    [
        [p.Copy(1), p.Operator("+")],
        [p.Operator("-", 1)],
        [p.Copy(1), p.Add("items", 1)],
        [p.Copy(1), p.Build("text", 2)],
        [p.Copy(1), p.Store("y" * 5_000)],
    ],
    ids=["doubling", "deep", "spread", "text", "long lines"],
)
def test_code_that_grows_at_every_step_is_shown_within_bounds(steps):
    instructions = (p.Load("x", "local"), *steps * 2_000, p.Return())
    assert len(render(p.Program("f", ("x",), (), None, None, (), False, instructions))) < 2_000


def test_a_long_function_is_shown_by_its_first_lines():
    lines = render(read_function(encoded(marshalled("def f(v):\n" + "    v = g(v)\n" * 300))).program)
    assert lines.split("\n") == ["def f(v):", *["    v = g(v)"] * 199, "..."]


def test_a_generator_is_shown_to_yield_in_both_branches():
    source = "def f(v):\n    if v:\n        yield 1\n    else:\n        yield 2\n    print(v)"
    namespace = {}
    exec(render(read_function(encoded(marshalled(source))).program), namespace)
    assert [*namespace["f"](True), *namespace["f"](False)] == [1, 2]


def test_code_stored_as_raw_text_reads_like_base64():
    code = SAMPLES["3.5"]["loops"]["code"]
    assert interpret(base64.b64decode(code).decode("latin-1")) == interpret(code)


@pytest.mark.parametrize("constant", ["47", "92", "15.5", "112.0"])
def test_a_number_that_windows_made_ambiguous_is_refused(constant):
    data = marshalled(f"lambda v: v[0] * {constant}", "C:\\train.py")
    assert interpret(encoded(data)) == 3 * float(constant)
    with pytest.raises(UnsupportedError, match=r"(?s)2 ways.*(47.*92|15\.5.*112\.0)"):
        interpret(on_windows(encoded(data)))


def test_a_slash_in_a_number_is_left_alone_without_a_sign_of_windows():
    assert interpret(encoded(marshalled("lambda v: v[0] * 47 + 15.5", "/home/train.py"))) == 156.5


def test_the_line_table_tells_apart_pythons_that_count_jumps_differently():
    assert read_function(SAMPLES["3.10"]["walrus"]["code"]).versions == ((3, 10),)
    assert read_function(SAMPLES["3.9"]["walrus"]["code"]).versions == ((3, 8), (3, 9))


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"N",
        marshalled("lambda x: x")[:-3],
        marshalled("lambda x: x") + b"N",
        b"(" + struct.pack("<i", 2**31 - 1),
        b"s" + struct.pack("<i", -1),
        b")\x01" * 10_000,
        b"\xa9\x01r\x00\x00\x00\x00",
        b"l" + struct.pack("<i", 50_000) + b"\x01\x01" * 50_000,
    ],
    ids=["empty", "no code", "cut", "trailing", "count", "length", "deep", "cycle", "integer"],
)
def test_bytes_that_are_not_code_are_invalid(data):
    with pytest.raises(InvalidFileError, match="not the bytecode of any Python"):
        read_function(encoded(data))


def test_constants_that_double_through_references_are_invalid():
    code = compile("lambda: 0", "train.py", "eval").co_consts[0]
    constant = (1,)
    for _ in range(30):
        constant = (constant, constant)
    placeholder = marshal.dumps(code.replace(co_consts=(None, Ellipsis)), 2)
    bomb = marshal.dumps(constant)
    with pytest.raises(InvalidFileError):
        read_function(encoded(placeholder.replace(b"N.", b"N" + bomb)))
