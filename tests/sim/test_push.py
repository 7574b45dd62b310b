import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from etude.sim import push
from etude.sim.rollout import Expert, rollout
from etude.sim.simulators import Simulators
from etude.sim.tasks import find_task
from etude.workflows.collecting import columns_of

TASK = find_task("push")


def episodes(noise, count):
    simulators = Simulators([TASK], count, "recording", noise=noise)
    return [columns_of(episode) for episode in rollout(simulators, Expert(), record=True)]


@pytest.mark.filterwarnings("error")
def test_it_passes_the_gymnasium_checker():
    check_env(TASK.make().unwrapped)


def test_the_expert_succeeds_unless_the_noise_is_strong():
    assert all(episode["next.success"][-1] for episode in episodes(0.0, 20))

    failures = [episode for episode in episodes(1.5, 6) if not episode["next.success"].any()]
    assert failures
    assert {len(episode["action"]) for episode in failures} == {push.MAX_STEPS}


def test_the_puck_moves_only_when_touched_and_stays_on_the_table():
    for episode in episodes(1.5, 6):
        puck = episode[push.LAYOUT][:, :2]
        gap = np.linalg.norm(puck - episode[push.STATE], axis=1) - push.CONTACT
        moved = np.diff(puck, axis=0).any(axis=1)
        assert (gap[:-1][moved] < 1.5 * push.SPEED).all()
        assert gap.min() > -0.02
        assert np.abs(puck - 0.5).max() <= 0.5 - push.PUCK_RADIUS + 1e-6


def test_the_image_shows_a_move_of_a_tenth_of_a_pixel():
    simulator = TASK.make()
    before, _ = simulator.reset(seed=0)
    after, *_ = simulator.step(np.array([0.1 / push.SIZE / push.SPEED, 0], np.float32))

    rows, columns = (before[push.CAMERA] != after[push.CAMERA]).any(axis=-1).nonzero()
    centre = np.array([columns.mean(), rows.mean()]) + 0.5
    np.testing.assert_allclose(centre, after[push.STATE] * push.SIZE, atol=1)


@pytest.mark.parametrize("action", [[0.0], [np.nan, 0.0]])
def test_a_malformed_action_is_refused(action):
    simulator = push.PushEnv()
    simulator.reset(seed=0)
    with pytest.raises(ValueError, match="two finite numbers"):
        simulator.step(np.array(action))
