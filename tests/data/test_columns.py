import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from etude.data.columns import Rows, read_blocks

WHOLE = np.arange(60).reshape(20, 3)
steps = st.integers(-9, 8)
indices = st.one_of(steps, st.slices(12), st.lists(steps, min_size=1).map(np.array))


@settings(derandomize=True, database=None, deadline=None)
@given(st.one_of(indices, st.tuples(indices, st.integers(0, 2))))
def test_a_column_indexes_like_an_array(index):
    np.testing.assert_array_equal(Rows(WHOLE, 4, 9)[index], WHOLE[4:13][index], strict=True)


def test_a_column_never_reads_past_its_episode():
    with pytest.raises(IndexError):
        Rows(WHOLE, 4, 9)[9]


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.integers(0, 20)), st.integers(0, 19), st.integers(1, 20))
def test_rows_are_the_same_however_they_are_cut_into_blocks(cuts, start, count):
    cuts, stop = sorted(cuts), min(start + count, 20)
    rows = read_blocks(np.split(WHOLE, cuts).__getitem__, np.array([0, *cuts]), start, stop)
    np.testing.assert_array_equal(rows, WHOLE[start:stop])
