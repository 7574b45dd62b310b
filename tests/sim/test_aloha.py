import numpy as np
import pytest

from etude.sim.adapters.graphics import choose_graphics
from etude.sim.config import SimConfig
from etude.sim.rollout import Expert, rollout
from etude.sim.simulators import Simulators
from etude.sim.tasks import find_task

TASK = find_task("aloha/transfer-cube")
CUBE, STATE = "observation.environment_state", "observation.state"


@pytest.fixture(scope="module")
def episode():
    simulators = Simulators([TASK], 1, "recording", SimConfig(workers=0))
    [episode] = rollout(simulators, Expert(), record=True)
    return episode


def test_the_expert_hands_the_cube_over(episode):
    held = [outcome.metrics["held"] for outcome in episode.outcomes]

    assert (episode.success, held) == (True, [0] * 399 + [1])
    np.testing.assert_allclose(episode.observations[-1][CUBE][:3], [-0.1, 0.5, 0.23], atol=0.05)


def test_gym_aloha_gives_the_same_states_and_rewards(episode, monkeypatch):
    from gym_aloha.env import AlohaEnv

    first = episode.observations[0][CUBE]
    monkeypatch.setattr("gym_aloha.env.sample_box_pose", lambda seed: first)
    monkeypatch.setattr("dm_control.mujoco.Physics.render", lambda *_, **__: np.zeros(1))
    env = AlohaEnv("transfer_cube", obs_type="pixels_agent_pos")
    env.reset()
    observations, rewards, *_ = zip(*map(env.step, episode.actions[:200]), strict=True)

    ours = [step[STATE] for step in episode.observations[1:201]]
    np.testing.assert_allclose([step["agent_pos"] for step in observations], ours, atol=0.01)
    assert rewards[::20] == tuple(outcome.reward for outcome in episode.outcomes[:200:20])
    assert max(rewards) == 2


def test_the_top_camera_shows_where_the_cube_is():
    if not choose_graphics():
        pytest.skip("neither OSMesa nor EGL")
    with TASK.make({"observation.images.top": TASK.image_size}) as env:
        for seed in range(3):
            x, y, z = env.reset(seed=seed)[0][CUBE][:3]
            [image] = env.images().values()
            rows, columns = (image[..., 0] > 2.0 * image[..., 1] + 40).nonzero()
            scale = 60 / np.tan(np.radians(78 / 2)) / (0.8 - z)

            expected = [59.5 - scale * (y - 0.6), 79.5 + scale * x]
            np.testing.assert_allclose([rows.mean(), columns.mean()], expected, atol=1)
