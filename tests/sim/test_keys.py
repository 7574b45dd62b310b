import json

import numpy as np
import pytest

import etude
from etude.data.recording import Recording, write_lerobot
from etude.errors import DataError
from etude.sim.keys import KeyMap, as_columns, take
from tests.families.policy.reach import train

TOP, WRIST = "observation.images.top", "observation.images.wrist"


def image(shade):
    return np.full((8, 8, 3), shade, np.uint8)


def taken(keys, step, **options):
    sources = keys.match(as_columns(step), "it", "Name {key}.", by_shape=step, **options)
    return {key: np.unique(value).tolist() for key, value in take(sources, step).items()}


@pytest.mark.parametrize("prefix", ["observation.images.", "", "images/", "pixels.", "obs/"])
def test_cameras_are_found_by_name_in_any_order(prefix):
    step = {f"{prefix}wrist": image(2), f"{prefix}top": image(1), "side": image(3)}
    assert taken(KeyMap([TOP, WRIST], {}), step) == {TOP: [1], WRIST: [2]}


@pytest.mark.parametrize(
    ("cameras", "offered"),
    [
        ([TOP, WRIST], ["hand", "front"]),
        ([TOP], ["hand", "front"]),
        ([TOP, WRIST], ["front"]),
        (["rgb"], ["left.rgb", "right.rgb"]),
        (["left.rgb", "right.rgb"], ["rgb"]),
        (["left.rgb"], ["right.rgb", "front"]),
    ],
)
def test_a_choice_between_cameras_is_refused(cameras, offered):
    with pytest.raises(DataError, match=f"camera {cameras[0]}, but .* Name {cameras[0]}."):
        taken(KeyMap(cameras, {}), {key: image(0) for key in offered})


def test_another_name_stands_in_only_if_its_shape_leaves_no_choice():
    step = {"front": image(1), "b": np.full(3, 3.0), "a": np.full(2, 2.0)}
    keys = KeyMap([TOP], {"hand": 2, "goal": 3})

    assert taken(keys, step) == {TOP: [1], "hand": [2], "goal": [3]}
    with pytest.raises(DataError, match=r"state hand \(2 numbers\)"):
        taken(keys, step | {"c": np.zeros(2)})


def test_parts_old_names_and_aliases_are_followed():
    step = {"state": np.arange(5.0), "qpos": np.array([7.0, 8.0]), "next.arm": np.zeros(2)}
    keys = KeyMap([], {"observation.state[3:5]+qpos[0]": 3, "arm": 2, "pos": 2}, {"qpos": "arm"})

    found = taken(keys, step, aliases={"pos": "state[0:2]"})
    assert list(found.values()) == [[3, 4, 7], [7, 8], [0, 1]]


def test_other_data_is_scored_by_name_or_after_renaming(cli, tmp_path):
    def record(name, top, wrist):
        rng, episodes = np.random.default_rng(0), []
        for _ in range(2):
            views = {top: rng.integers(255, size=(4, 16, 16, 3)), wrist: np.zeros((4, 16, 16, 3))}
            columns = {key: views[key].astype(np.uint8) for key in sorted(views)}
            episodes.append(Recording("", columns | {"action": rng.random((4, 2), np.float32)}))
        write_lerobot(tmp_path / name, episodes, fps=10, robot_type="arm")
        return tmp_path / name

    def error(data, **options):
        return etude.evaluate(run, data, include_trained=True, **options).to_dict()["action_error"]

    own, other = record("own", TOP, WRIST), record("other", "overhead", "hand")
    run = train(own, tmp_path / "run", "policy-mlp", steps=2, val_fraction=0, **{"read.state": []})
    refused = cli("eval", run, "--data", other, "--include-trained")
    flags = ["--read.rename", "overhead", TOP, "hand", WRIST, "--include-trained", "--json"]

    assert f"--read.rename NAME {TOP}" in refused.err
    assert json.loads(cli("eval", run, "--data", other, *flags).out)["action_error"] == error(own)
    assert error(other, read={"rename": {"overhead": WRIST, "hand": TOP}}) != error(own)
