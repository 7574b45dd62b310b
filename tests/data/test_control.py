import numpy as np
import pytest

from etude.data.cached import state_of
from etude.data.control import fit_control
from tests.data.builders import opened


def paths():
    """Eight smooth episodes of three joints."""
    velocities = np.random.default_rng(0).normal(size=(8, 100, 3))
    smooth = np.apply_along_axis(np.convolve, 1, velocities, np.hanning(7), "same")
    return 2 + 0.01 * smooth.cumsum(1)


def test_positions_are_matched_in_any_order_and_unit():
    commands = paths()
    control = fit_control(commands[:, 3:], np.degrees(commands[:, :-3, ::-1]), 30)
    assert (control.kind, control.lag) == ("position", 3)
    assert [link.state for link in control.links] == [2, 1, 0]
    assert control.links[0].gain == pytest.approx(57.3, rel=0.01)


@pytest.mark.parametrize(("scale", "kind"), [(1, "difference"), (30, "velocity")])
def test_changes_are_no_positions_even_if_the_state_lists_velocities(scale, kind):
    states = paths()
    changes = np.diff(states, axis=1, prepend=states[:, :1]) * scale
    gripper = np.broadcast_to(np.arange(99)[:, None] > 50, (8, 99, 1))
    actions = np.concatenate([changes[:, 1:], gripper], axis=2)
    control = fit_control(actions, np.concatenate([states, changes], axis=2)[:, :-1], 30)
    assert (control.kinds, control.lag) == ([kind] * 3 + ["position"], 1)


def test_actions_that_nothing_follows_are_unknown():
    noise = np.random.default_rng(1).normal(size=(8, 100, 2))
    assert fit_control(noise, paths(), 30).kinds == ["unknown"] * 2
    assert fit_control(noise, paths()[..., :0], 30).lag is None


@pytest.mark.parametrize(
    ("name", "kind"), [("g1_real_v21", "position"), ("franka_stack_hdf5", "difference")]
)
def test_recordings(shared, name, kind):
    dataset = opened(shared / "data" / name)
    states = [state_of(episode, dataset.state_keys) for episode in dataset]
    assert fit_control([episode.actions for episode in dataset], states, dataset.fps).kind == kind
