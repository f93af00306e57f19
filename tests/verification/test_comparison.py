import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from kimport import InputError
from kimport.verification.comparison import Tolerance, compare, weakness

EXPECTED = np.array([[0.001, 0.999], [8.0, 2.0]])


def test_it_says_how_large_the_errors_are_and_where():
    found = compare("y", EXPECTED + np.diag([0.002, 7]), EXPECTED, Tolerance())
    assert (found.max_abs_error, found.max_abs_at, found.got, found.expected) == (7, (1, 1), 9, 2)
    assert (found.max_rel_error, found.max_rel_at) == (3.5, (1, 1))
    assert (found.outside, found.size, found.top1_agreement, found.ok) == (2, 4, 0.5, False)


@given(arrays("float32", 3, elements=st.floats(width=32)), st.sampled_from([0, 5e-5, 3e-4]), st.booleans())
def test_the_verdict_is_that_of_allclose(expected, error, is_relative):
    with np.errstate(all="ignore"):
        wide = expected.astype(float)
        got = wide * (1 + error) if is_relative else wide + error
    assert compare("y", got, expected, Tolerance()).ok == np.allclose(got, wide, 1e-4, 1e-4)


@pytest.mark.parametrize(
    ("got", "expected"),
    [
        ([np.nan], [np.nan]),
        ([np.nan], [1.0]),
        ([1.0], [np.inf]),
        ([-np.inf], [np.inf]),
        ([[1.0], [1.0]], [1.0, 1.0]),
        ([1.0], [1.0, 1.0]),
        (["a"], ["b"]),
    ],
)
def test_nan_another_shape_or_other_text_never_passes(got, expected):
    found = compare("y", np.array(got), np.array(expected), Tolerance(1e9, 1e9))
    assert (found.ok, found.max_abs_error) == (False, np.inf)


def test_a_scaled_tolerance_grows_only_with_values_past_one():
    scaled = Tolerance(1e-4, 0, scaled=True)
    assert compare("y", np.array([0.09, 1000]), np.array([0.0, 1000]), scaled).ok
    assert not compare("y", np.array([0.11, 1000]), np.array([0.0, 1000]), scaled).ok
    assert compare("y", np.array([9e-5, 0.01]), np.array([0, 0.01]), scaled).ok


@pytest.mark.parametrize("value", [-1, np.nan, np.inf, "1"])
def test_a_tolerance_that_would_pass_anything_or_nothing_is_refused(value):
    with pytest.raises(InputError, match="atol must be"):
        Tolerance(value)


@pytest.mark.parametrize(
    ("expected", "message"),
    [
        (np.zeros((2, 3)), "every expected value is 0.0"),
        ([[0.1, 0.9], [0.1, 0.9]], "every row is the same"),
        ([[0.1, 0.9], [0.10001, 0.89999]], "wider than the spread"),
        ([[1e-6, 3e-5]], "wider than the spread"),
        ([[1e-6]], "wider than the spread"),
    ],
)
def test_weak_references_are_told(expected, message):
    assert message in weakness("y", np.array(expected), Tolerance())


@pytest.mark.parametrize("expected", [EXPECTED, [[0.3]], [[0.1, 0.9]], [["a"], ["b"]]])
def test_sound_references_are_not(expected):
    assert weakness("y", np.array(expected), Tolerance()) is None
