"""Damaged code translates or gives a KimportError, never another exception or a hang."""

from hypothesis import given, settings
from hypothesis import strategies as st

from kimport.layers.functions.table import FUNCTIONS
from tests.lambdas.compiled import marshalled
from tests.lambdas.mutating import seeds, translates

SEEDS = seeds()
VALUES = [
    "x",
    "x[:, 0]",
    "[x, x]",
    "0",
    "1",
    "-1",
    "3",
    "0.5",
    "None",
    "True",
    "'same'",
    "(1, 2)",
    "[[0, 1]]",
    "[]",
    "np.ones(3)",
    "{}",
]
SPACES = {
    "K": "K",
    "tf": "tf",
    "tf1": "tf.compat.v1",
    "raw": "tf.raw_ops",
    "ops": "ops",
    "T": "T",
    "np": "np",
    "math": "math",
    "layers": "layers",
    "Tensor": "x",
}
NAMES = [
    f"{SPACES[space]}.{name}"
    for space, _, name in (key.partition(".") for key in sorted(FUNCTIONS))
    if space in SPACES
]


def test_the_seeds_reach_the_table():
    assert sum(map(translates, SEEDS[-40:])) >= 5


@settings(max_examples=400)
@given(
    st.sampled_from(SEEDS),
    st.lists(
        st.tuples(st.integers(0, 1 << 16), st.binary(max_size=2), st.integers(0, 2)), min_size=1, max_size=3
    ),
)
def test_changed_bytes(code, edits):
    data = bytearray(code)
    for position, new, removed in edits:
        start = position % len(data)
        data[start : start + (removed if len(new) != 1 else 1)] = new
    translates(bytes(data))


@settings(max_examples=600)
@given(st.sampled_from(NAMES), st.lists(st.sampled_from(VALUES), max_size=3))
def test_any_function_with_any_arguments(name, arguments):
    translates(marshalled(f"lambda x: {name}({', '.join(['x', *arguments])})"))
