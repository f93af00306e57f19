"""The graph's hashes against NumPy's, which the string_hashes fixture holds against TensorFlow's."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from kimport.graph import Builder
from kimport.layers.hashes import cross_integers, cross_values, hash_integers, hash_strings

INT64 = st.integers(-(2**63), 2**63 - 1)
EVERY_LENGTH = [sign * 10**power for power in range(19) for sign in (1, -1)] + [0, 2**63 - 1, -(2**63)]


@pytest.mark.parametrize("salt", [None, (133, 2**63 + 5)])
@settings(max_examples=3)
@given(values=st.lists(INT64, min_size=1, max_size=20), bins=st.integers(1, 2**46))
@example(values=EVERY_LENGTH, bins=1_000_003)
def test_an_integer_hashes_as_its_text(salt, values, bins):
    graph = Builder()
    hashed = hash_integers(graph, graph.constant(values, "int64"), bins, salt)
    assert (
        hashed.value.tolist() == hash_strings(np.array(list(map(str, values)), object), bins, salt).tolist()
    )


def test_a_narrow_type_reaches_every_length_that_it_holds():
    graph, values = Builder(), [-(2**31), 2**31 - 1, -5, 1234]
    hashed = hash_integers(graph, graph.constant(values, "int32"), 1009)
    assert hashed.value.tolist() == hash_strings(np.array(list(map(str, values)), object), 1009).tolist()


@settings(max_examples=5)
@given(st.lists(st.tuples(INT64, INT64, INT64), min_size=1, max_size=20))
def test_crossing_is_the_same_in_the_graph(rows):
    graph, columns = Builder(), list(np.array(rows, np.int64).T)
    crossed = cross_integers(graph, [graph.constant(column) for column in columns], 1_000_003)
    assert crossed.value.tolist() == cross_values(columns, 1_000_003).tolist()
