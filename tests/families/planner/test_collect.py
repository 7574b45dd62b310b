import numpy as np
import pytest

import etude
from benchmarks.planner_recheck import least_clearance
from etude.families.planner import collect
from etude.families.planner.clutter import draw_cluttered
from etude.families.planner.geometry.checker import checker_of
from etude.families.planner.scenes.files import load_scene
from tests.families.planner.arms import write_crane


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(collect, "_SEARCHES_IN_PART", 6)


def command(out, *flags):
    return "collect", "trajectories", "--scene", "simple2d", "--out", out, "--count", 6, *flags


def positions(data):
    return np.stack([episode["positions"] for episode in etude.open_dataset(data)])


def test_neither_processes_nor_resuming_change_a_bit(cli, tmp_path):
    two = tmp_path / "two"
    assert cli(*command(tmp_path / "one", "--processes", 1)).code == 0
    assert cli(*command(two, "--processes", 2)).code == 0
    assert np.array_equal(positions(tmp_path / "one"), positions(two))

    (two / "pairs-000002-000003.npz").rename(two / ".partial-0-pairs-000002-000003.npz")
    assert "4 of the 6" in str(etude.open_dataset(two).problems[0])
    assert "Resuming with 4 pairs" in cli(*command(two)).err
    assert np.array_equal(before := positions(tmp_path / "one"), positions(two))

    assert "7 starts and goals" in cli(*command(two, "--count", 7)).out
    assert np.array_equal(positions(two)[: len(before)], before)
    assert len({episode.group for episode in etude.open_dataset(two)}) == 7
    assert "--seed 0" in cli(*command(two, "--seed", 1)).err
    assert "--scene" in cli(*command(two, "--scene", "dense2d")).err


def test_a_users_arm_gets_free_paths_between_distant_ends(tmp_path):
    scene = load_scene(write_crane(tmp_path))
    collect.collect_trajectories(scene, tmp_path / "data", 2)
    paths = positions(tmp_path / "data")
    assert min(least_clearance(scene, path, 4e-3) for path in paths) > 0
    assert np.linalg.norm(paths[:, 0] - paths[:, -1], axis=1).min() > scene.end_distance


def test_clutter_puts_something_in_the_way_of_each_pair(cli, tmp_path):
    scene = etude.load_scene({"robot": "panda"})
    made = etude.collect_trajectories(scene, tmp_path / "data", 4, per_pair=1, clutter=True)
    assert (made.pairs, made.trajectories) == (4, 4)
    assert load_scene(tmp_path / "data/scene.yaml") == scene
    for pair, path in enumerate(positions(tmp_path / "data")):
        checker, ends = draw_cluttered(checker_of(scene), np.random.default_rng([0, pair]))
        assert np.array_equal(path[[0, -1]], ends)
        assert least_clearance(checker.scene, path, 1e-2) > 0
        assert least_clearance(checker.scene, ends, 2e-3) < 1e-4

    same = ["--scene", tmp_path / "data/scene.yaml", "--per-pair", 1]
    assert "with --clutter" in cli(*command(tmp_path / "data", *same)).err
    assert "for arms" in cli(*command(tmp_path / "flat", "--clutter")).err


@pytest.mark.parametrize("flag", ["--count", "--per-pair"])
def test_an_absurd_size_is_refused_at_once(cli, tmp_path, flag):
    assert cli(*command(tmp_path / "data", flag, 10**12)).code == 2
    assert not (tmp_path / "data").exists()


def test_nothing_is_written_over_or_for_a_full_scene(cli, tmp_path):
    full = "workspace: {min: [0, 0], max: [1, 1]}\nspheres: [{center: [0, 0], radius: 2}]"
    (tmp_path / "full.yaml").write_text(full)
    assert "never overwritten" in cli(*command(tmp_path)).err
    outcome = cli(*command(tmp_path / "data", "--scene", tmp_path / "full.yaml"))
    assert "deep in the sphere" in outcome.err
    assert [path.name for path in tmp_path.iterdir()] == ["full.yaml"]
