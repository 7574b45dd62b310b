import os

import numpy as np
import pytest

import etude
from etude.families.policy.rollouts import overall
from etude.sim.adapters.graphics import choose_graphics
from etude.sim.config import SimConfig
from etude.sim.rollout import Expert, rollout
from etude.sim.simulators import Simulators
from etude.sim.tasks import find_task, find_tasks


def test_the_suites_are_those_of_the_paper():
    names = {
        suite: [task.instruction for task in find_tasks(f"metaworld/{suite}")]
        for suite in ("mt10", "ml45-train", "ml45-test", "mt50", "reach-v2")
    }

    assert [len(tasks) for tasks in names.values()] == [10, 45, 5, 50, 1]
    assert sorted(names["ml45-train"] + names["ml45-test"]) == sorted(names["mt50"])
    assert "stick-pull-v3" in names["ml45-test"]
    assert names["reach-v2"] == ["reach-v3"]


def test_metaworlds_expert_sees_a_new_goal_each_time_whatever_came_before():
    def played(parallel):
        tasks, config = find_tasks("metaworld/push"), SimConfig(parallel=parallel, workers=0)
        simulators = Simulators(tasks, 2, "recording", config, noise=0.2)
        return list(rollout(simulators, Expert(), record=True))

    in_turn, together = played(1), played(2)
    goals = [[seen["observation.state"][36:] for seen in one.observations] for one in in_turn]

    assert all(episode.success for episode in in_turn)
    assert np.abs(in_turn[0].actions).max() <= 1
    assert [len(np.unique(steps, axis=0)) for steps in goals] == [1, 1]
    assert (goals[0][0] != goals[1][0]).any()
    np.testing.assert_array_equal(in_turn[1].actions, together[1].actions)


def test_metaworld_is_recorded_with_a_camera(cli, tmp_path):
    if not choose_graphics():
        pytest.skip("neither OSMesa nor EGL")
    flags = ["--cameras", "corner2", "--size", 32, "--count", 1]
    result = cli("collect", "episodes", "--env", "metaworld/reach", "--out", tmp_path / "a", *flags)
    assert result.code == 0, result.err
    episode = etude.open_dataset(tmp_path / "a")[0]
    frames = episode["observation.images.corner2"][:]

    assert (episode.task, episode.success, frames.shape[1:]) == ("reach-v3", True, (32, 32, 3))
    assert (frames[0] != frames[-1]).any()


def test_metaworlds_first_frame_shows_the_goal_where_it_stays():
    if not choose_graphics():
        pytest.skip("neither OSMesa nor EGL")
    env = find_tasks("metaworld/push")[0].make({"corner4": (96, 96)})
    env.reset(seed=0)
    first = env.images()["corner4"]
    env.step(np.zeros(4, np.float32))
    before, after = ((f[..., 1] > 150) & (f[..., 0] < 80) for f in (first, env.images()["corner4"]))
    env.close()

    assert before.any()
    np.testing.assert_array_equal(before, after)


def test_workers_can_draw_after_their_parent_has():
    if not choose_graphics() or os.environ.get("MUJOCO_GL") != "osmesa":
        pytest.skip("no OSMesa")

    def first_frame(workers):
        tasks, config = find_tasks("metaworld/reach"), SimConfig(workers=workers)
        return next(
            rollout(Simulators(tasks, 1, "scoring", config), Expert(), max_steps=1, videos=1)
        ).frames[0]

    np.testing.assert_array_equal(first_frame(0), first_frame(1))


def test_pusht_replays_the_human_demonstrations(shared):
    episode = etude.open_dataset(shared / "data/pusht_human")[0]
    with find_task("pusht").make({"img": (96, 96)}) as env:
        env.reset(seed=0)
        x, y, *block, angle = episode["state"][0].tolist()
        inner = env.unwrapped
        inner.agent.position, inner.block.angle, inner.block.position = (x, y), angle, block
        for action in episode.actions[:40]:
            observation, *_ = env.step(action)
        observation |= env.images()

    for key in ("state", "keypoint"):
        np.testing.assert_allclose(observation[key], episode[key][40], atol=1)
    assert np.abs(observation["img"] - episode["img"][40].astype(float)).mean() < 0.5


def test_a_plain_gymnasium_observation_gets_a_key():
    with find_task("Pendulum-v1").make() as env:
        assert list(env.reset(seed=0)[0]) == ["observation.state"]


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("metaworld/mt11", "Did you mean metaworld/mt10?"),
        ("Pendulum-v1", "no scripted expert"),
        ("CartPole-v1", "must be a Box"),
        ("no_such_module:Env-v0", "Cannot import no_such_module"),
        ("libero/100", "Did you mean libero/10?"),
    ],
)
def test_a_mistake_is_explained_and_writes_nothing(cli, tmp_path, env, message):
    result = cli("collect", "episodes", "--env", env, "--out", tmp_path / "data", "--count", 2)

    assert result.code == 2
    assert message in result.err
    assert not (tmp_path / "data").exists()


def test_quests_camera_is_drawn_as_quest_draws_it():
    if not choose_graphics():
        pytest.skip("neither OSMesa nor EGL")
    from gymnasium.envs.mujoco.mujoco_rendering import MujocoRenderer

    with find_task("metaworld/reach").make({"obs/corner_rgb": (64, 64)}) as env:
        env.reset(seed=0)
        ours = env.images()["obs/corner_rgb"]
    theirs = type(env.inner)()
    theirs.model.cam_pos[2] = [0.75, 0.075, 0.7]
    theirs.model.site_pos[:], theirs.model.body_pos[:] = (
        env.inner.model.site_pos,
        env.inner.model.body_pos,
    )
    theirs.set_state(env.inner.data.qpos, env.inner.data.qvel)
    viewer = MujocoRenderer(theirs.model, theirs.data, width=64, height=64, camera_name="corner2")
    image = viewer.render("rgb_array")[::-1].astype(int)
    viewer.close()

    assert np.abs(ours - image).mean() < 1 < 10 < np.abs(ours[:, ::-1] - image).mean()


def test_pushts_score_is_the_best_coverage_over_that_of_success():
    class Nudging(Expert):
        def reset(self, episodes):
            pass

        def act(self, episodes):
            return [episode.observations[-1]["state"][None, 2:4] for episode in episodes]

    simulators = Simulators(find_tasks("pusht"), 8, "scoring", SimConfig(workers=0))
    episodes = list(rollout(simulators, Nudging(), max_steps=8))
    best = np.array([max(step.metrics["coverage"] for step in e.outcomes) for e in episodes])
    figures = {figure.key: figure.value for figure in overall(episodes)}

    assert figures["coverage"] == pytest.approx(best.mean())
    assert figures["score"] == pytest.approx(np.minimum(best / 0.95, 1).mean())
    assert figures["score"] > figures["coverage"] > 0
