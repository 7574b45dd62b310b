import numpy as np
import pytest

from etude.data.idle import moving_span, moving_spans, rest_tolerance
from tests.data.builders import opened, write_lerobot


def reach(before=20, after=10):
    """From 0 to 1 in 40 steps, between two rests."""
    return np.pad((1 - np.cos(np.linspace(0, np.pi, 41))) / 2, (before, after), "edge")


def span_of(*dimensions):
    values = np.stack(dimensions, axis=1)
    return moving_span(values, rest_tolerance([values]))


@pytest.mark.parametrize("unit", [0.01, 1, 4096])
def test_rests_are_found_in_any_unit_and_despite_jitter(unit):
    random = np.random.default_rng(0)
    noisy = reach() + random.normal(0, 0.002, 71)
    unused = 0.7 + 0.0015 * random.integers(0, 2, 71)
    span = span_of(noisy * unit, -noisy * unit, unused * unit)
    assert abs(span.start - 20) <= 2
    assert abs(span.stop - 61) <= 2


def test_a_small_gripper_that_opens_last_is_motion():
    gripper = np.where(np.arange(71) < 68, 0, 0.04)
    assert span_of(90 * reach(), 60 * reach(), gripper).stop == 69


def test_metres_beside_degrees_are_motion():
    assert span_of(90 * reach(), 60 * reach(), 0.5 + 0.2 * reach(5, 25)).start in (5, 6, 7, 8)


def test_an_episode_that_never_moves_has_no_span():
    tolerance = rest_tolerance([reach()[:, None]])
    assert not moving_span(np.ones((30, 1)), tolerance)
    assert not moving_span(np.ones((1, 1)), tolerance)


def test_steady_motion_is_kept_whole(tmp_path):
    assert moving_spans(opened(write_lerobot(tmp_path))) == [range(6), range(9), range(7)]
