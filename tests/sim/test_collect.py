import numpy as np
import pytest

import etude
from etude.sim.push import CAMERA, LAYOUT, STATE, PushEnv


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_a_seed_decides_every_byte(tmp_path):
    for name, seed in [("first", 1), ("again", 1), ("other", 2)]:
        etude.collect_episodes("push", tmp_path / name, count=2, seed=seed)

    assert contents(tmp_path / "first") == contents(tmp_path / "again")
    assert contents(tmp_path / "first") != contents(tmp_path / "other")


def test_replaying_the_recorded_actions_gives_the_recorded_frames(cli, tmp_path):
    result = cli("collect", "episodes", "--env", "push", "--out", tmp_path / "data", "--count", 2)
    assert result.code == 0
    episode = etude.open_dataset(tmp_path / "data")[1]

    simulator = PushEnv()
    simulator.pusher = complex(*episode[STATE][0])
    simulator.puck, simulator.goal = (complex(*p) for p in episode[LAYOUT][0].reshape(2, 2))
    frames, rewards, successes = zip(
        *((o[CAMERA], r, s) for o, r, s, _, _ in map(simulator.step, episode.actions)), strict=True
    )

    np.testing.assert_allclose(np.array(frames[:-1], int), episode[CAMERA][1:], atol=1)
    np.testing.assert_allclose(rewards, episode["next.reward"][:].ravel(), atol=1e-4)
    assert list(successes) == episode["next.success"][:].ravel().tolist()


def test_a_shorter_time_limit_changes_nothing_before_it(tmp_path):
    etude.collect_episodes("push", tmp_path / "whole", count=6)
    wholes = etude.open_dataset(tmp_path / "whole")
    limit = sorted(map(len, wholes))[2]
    etude.collect_episodes("push", tmp_path / "cut", count=6, max_steps=limit)
    cuts = etude.open_dataset(tmp_path / "cut")

    assert max(map(len, cuts)) == limit < max(map(len, wholes))
    for cut, whole in zip(cuts, wholes, strict=True):
        np.testing.assert_array_equal(cut.actions, whole.actions[:limit])
        np.testing.assert_array_equal(cut["next.success"][:], whole["next.success"][:limit])
        assert cut["next.done"][:][-1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("episodes --env psuh", "Did you mean push?"),
        ("episodes --env push --count 0", "count must"),
        ("episodes --env push --noise nan", "noise must"),
        ("episodes --env push --seed -1", "seed must"),
        ("episode --env push", "Did you mean episodes?"),
        ("--env push", "etude collect episodes"),
    ],
)
def test_a_mistake_is_explained_and_writes_nothing(cli, tmp_path, arguments, message):
    result = cli("collect", *arguments.split(), "--out", tmp_path / "new" / "data")

    assert result.code == 2
    assert message in result.err
    assert not (tmp_path / "new").exists()
