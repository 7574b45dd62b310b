import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import etude
from etude.errors import DataError
from etude.sim.push import CAMERA, STATE
from tests.families.world.lamp import TOKENS, colours_of, train

pytestmark = pytest.mark.filterwarnings("ignore:.*WARN")


def test_it_passes_gymnasiums_checker(either_run, lamp_data):
    check_env(etude.load(either_run).as_env(lamp_data, render_mode="rgb_array"))


@pytest.mark.parametrize(
    ("preset", "stride", "options"), [("world-tiny", 1, {}), (TOKENS, 2, {"temperature": 1})]
)
def test_it_stands_in_for_the_real_task(push_data, tmp_path, preset, stride, options):
    settings = {"stride": stride, "heads": ["state", "success"], "val_fraction": 0}
    run = train(push_data, tmp_path, preset, steps=3, parent={"steps": 3}, **settings)
    env = etude.load(run).as_env(push_data, **options)
    check_env(env)

    observation, _ = env.reset(options={"episode": 3})
    episode = etude.open_dataset(push_data)[3]
    assert observation.keys() == {CAMERA, STATE}
    for key, value in observation.items():
        np.testing.assert_array_equal(value, episode[key][0])
    assert env.action_space.shape == ((2,) if stride == 1 else (2, 2))


def test_an_episode_is_what_imagine_gives(either_run, lamp_data):
    model, actions = etude.load(either_run), [1, 0, 1, 2, 0, 0, 1]
    env = model.as_env(lamp_data, max_steps=len(actions))
    first, _ = env.reset(seed=0)
    observations, rewards, terminated, truncated, _ = zip(*map(env.step, actions), strict=True)

    imagined = model.imagine(first["camera"][None], actions)
    np.testing.assert_array_equal([seen["camera"] for seen in observations], imagined)
    assert rewards == pytest.approx(np.subtract(actions, 1), abs=0.3)
    assert (any(terminated), truncated) == (False, (False,) * 6 + (True,))


def test_a_policy_can_close_the_loop_on_the_state(lamp_run, lamp_data):
    env = etude.load(lamp_run).as_env(etude.open_dataset(lamp_data))
    observation, _ = env.reset(seed=0)
    seen, terminated = [], False
    observation, *_ = env.step(0)
    while not terminated:
        seen.append(observation["observation.state"].argmax())
        observation, _, terminated, truncated, info = env.step(min(seen[-1] + 1, 2))
        assert not truncated
    assert (seen, info["success"]) == ([0, 1, 2], True)


def test_rows_of_a_vector_env_start_anew_without_disturbing_the_others(either_run, lamp_data):
    model = etude.load(either_run)
    envs = model.as_vector_env(lamp_data, 3, max_steps=9)
    first, _ = envs.reset(seed=0)
    envs.age[:] = [0, 3, 7]  # So that they end at different steps.
    starts, taken, endings = list(first["camera"]), [[], [], []], 0
    ended = np.zeros(3, bool)
    for actions in np.random.default_rng(0).integers(3, size=(14, 3)):
        observations, rewards, terminated, truncated, _ = envs.step(actions)
        assert observations in envs.observation_space
        for row, frame in enumerate(observations["camera"]):
            if ended[row]:
                starts[row], taken[row], endings = frame, [], endings + 1
                assert (rewards[row], terminated[row], truncated[row]) == (0, False, False)
            else:
                taken[row].append(actions[row])
                alone = model.imagine(starts[row][None], taken[row])[-1]
                np.testing.assert_allclose(frame.astype(int), alone, atol=1)
                assert colours_of(frame) == actions[row]
        ended = terminated | truncated
    assert endings >= 3


def test_mistakes_are_explained(lamp_run, lamp_data, push_data):
    model = etude.load(lamp_run)
    env = model.as_env(lamp_data)
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)
    with pytest.raises(DataError, match="from 0 to 9"):
        env.reset(options={"episode": 10})
    env.reset()
    with pytest.raises(DataError, match=r"shape \(\), not \(2,\)"):
        env.step([0, 1])
    with pytest.raises(DataError, match="model's are integers from 0 to 2"):
        model.as_env(push_data)
