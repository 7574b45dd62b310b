"""Layouts as other programs write them, where something could be lost without a word."""

import gzip
import io
import json
import tarfile

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from etude.data.config import DataConfig
from etude.data.parts import are_rivals
from etude.data.split import open_corpus
from etude.errors import DataError
from tests.data.builders import (
    FRONT,
    actions_of,
    assert_paired,
    encoded,
    frames_of,
    numbers_in,
    opened,
    said,
    write,
    write_lerobot,
    write_table,
    write_video,
)

STEPS = np.arange(6)


def values(width, seed=0, rows=6):
    return np.random.default_rng(seed).random((rows, width), np.float32)


def write_hdf5(path, arrays, **attributes):
    with h5py.File(path, "w") as file:
        file.attrs.update(attributes)
        for key, array in arrays.items():
            file[key] = array
    return path


@pytest.mark.parametrize(
    ("others", "width"),
    [
        ({"base_action": np.zeros((6, 2))}, 16),
        ({"gripper_action": values(1, seed=1)}, 15),
        ({"gripper_action": values(14)[:, 13]}, 14),
        ({"rel_action": values(14, seed=1), "obs/base_action": values(2, seed=1)}, 14),
    ],
    ids=["Mobile ALOHA", "gripper apart", "gripper repeated", "no parts"],
)
def test_actions_hold_every_part_of_the_robot_once(tmp_path, others, width):
    path = write_hdf5(tmp_path / "a.hdf5", {"action": values(14)} | others)
    actions = opened(path)[0].actions
    assert actions.shape == (6, width)
    np.testing.assert_array_equal(actions[:, :14], values(14))
    assert opened(path, action="action")[0].actions.shape == (6, 14)


@pytest.mark.parametrize("keys", [["state", "gripper_state"], ["left_state", "right_state"]])
def test_the_state_holds_every_part_of_the_robot(tmp_path, keys):
    parts = {key: values(3, seed) for seed, key in enumerate([*keys, "scene_state", "actions"])}
    np.savez(tmp_path / "a.npz", **parts)
    assert opened(tmp_path).state_keys == keys


def test_an_offset_moves_the_action_and_not_the_same_key_as_state(tmp_path):
    path = write_hdf5(tmp_path / "a.hdf5", {"observations/qpos": actions_of(STEPS)})
    dataset = opened(path, action="qpos", action_offset=1)
    assert dataset[0].actions[:, 0].tolist() == [1, 2, 3, 4, 5, 5]
    assert dataset[0][dataset.state_keys[0]][:, 0].tolist() == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("names", "rivals"),
    [
        ("joint_position cartesian_position", True),
        ("gripper_position gripper_velocity", True),
        ("ee_pos ee_rot_6d ee_quat", True),
        ("ee_pos ee_quat gripper", False),
        ("joint_position gripper_position base_velocity", False),
        ("left_eef_pos right_eef_pos left_hand_joints", False),
        ("joint_1 joint_2", False),
    ],
)
def test_rival_action_spaces_are_told_from_parts(names, rivals):
    assert are_rivals([f"action.{name}" for name in names.split()]) == rivals


def test_raw_droid_asks_which_action_space(tmp_path):
    spaces = {"cartesian_position": 6, "joint_velocity": 7, "gripper_position": 1}
    arrays = {f"action/{name}": values(width) for name, width in spaces.items()}
    path = write_hdf5(tmp_path / "trajectory.h5", arrays, current_task="shelve the cup")
    with pytest.raises(DataError, match=r"cartesian_position.*joint_velocity.*--read.action"):
        open_corpus(DataConfig(data=(str(path),)), ["actions"])
    dataset = opened(path, action="joint_velocity+gripper_position")
    assert (dataset[0].actions.shape, dataset[0].task) == ((6, 8), "shelve the cup")
    assert not dataset.problems


def test_robotwin_has_its_colours_and_a_state(tmp_path):
    jpegs = np.array([encoded(frame[..., ::-1], "JPEG") for frame in frames_of(STEPS)])
    arrays = {"observation/head_camera/rgb": jpegs, "joint_action/vector": actions_of(STEPS)}
    arrays |= {"endpose/left_endpose": values(7), "endpose/left_gripper": values(1)}
    dataset = opened(write_hdf5(tmp_path / "episode0.hdf5", arrays))
    assert_paired(dataset, [6])
    assert dataset[0][dataset.cameras[0]][0][-1, 0] == pytest.approx([200, 90, 30], abs=4)
    assert dataset.state_widths == {"endpose/left_endpose": 7, "endpose/left_gripper": 1}


def test_minari_has_its_outcomes_and_its_goal(tmp_path):
    arrays = {}
    for number, success in enumerate([True, False]):
        own = {"actions": values(4), "infos/success": np.arange(7) * success > 5}
        own |= {f"observations/{key}": values(3, rows=7) for key in ("observation", "desired_goal")}
        arrays |= {f"episode_{number}/{key}": array for key, array in own.items()}
    dataset = opened(write_hdf5(tmp_path / "main_data.hdf5", arrays))
    assert [episode.success for episode in dataset] == [True, False]
    assert dataset.state_keys == ["observations/observation", "observations/desired_goal"]


def test_numbered_arrays_in_one_file_are_episodes(tmp_path):
    arrays = {f"{key}_{n}": actions_of(STEPS + n) for key in ("states", "actions") for n in (2, 10)}
    dataset = opened(write_hdf5(tmp_path / "demos.hdf5", arrays))
    assert [(each.id, each.actions[0, 0]) for each in dataset] == [("2", 2), ("10", 10)]
    assert (dataset.state_keys, dataset.problems) == (["states"], [])


@pytest.mark.parametrize(
    "keys", [["joint_action"], ["data/actions"], ["left/action", "right/action"]], ids=str
)
def test_one_hdf5_file_may_be_one_episode(tmp_path, keys):
    arrays = {"rgb": frames_of(STEPS)} | dict.fromkeys(keys, actions_of(STEPS))
    dataset = opened(write_hdf5(tmp_path / "a.h5", arrays, task="wipe", success=False))
    assert_paired(dataset, [6])
    assert dataset[0].actions.shape == (6, 2 * len(keys))
    assert (dataset[0].task, dataset[0].success) == ("wipe", False)


def test_a_task_may_change_within_an_hdf5_episode(tmp_path):
    tasks = ["reach"] * 2 + ["lift"] * 4
    path = write_hdf5(tmp_path / "a.h5", {"action": values(2), "task": np.array(tasks, "S")})
    assert opened(path)[0].tasks.tolist() == tasks


@pytest.mark.parametrize("place", ["array", "each step", "side-car"])
def test_outcomes_and_instructions_of_npz_episodes(tmp_path, place):
    for number, success in enumerate([True, False, True]):
        facts = {"instruction": "move the block"} | {"side-car": {"success": success}}.get(
            place, {}
        )
        flags = {"array": [success], "each step": STEPS * success == 5}
        stored = {"success": flags[place]} if place in flags else {}
        write(tmp_path / f"episode_{number}/meta.json", json.dumps(facts))
        np.savez(tmp_path / f"episode_{number}/steps.npz", actions=values(2), **stored)
    dataset = opened(tmp_path)
    assert [episode.success for episode in dataset] == [True, False, True]
    assert {episode.task for episode in dataset} == {"move the block"}
    write(tmp_path / "episode_0/meta.json", '{"instruction": "lift it"}')
    assert opened(tmp_path).fingerprint != dataset.fingerprint


def test_a_side_car_that_episodes_share_gives_their_task_but_no_outcome(tmp_path):
    write(tmp_path / "metadata.json", '{"task": "wipe", "success": 0.5}')
    write(tmp_path / "episode_1.json", '{"success": false}')
    for number in range(2):
        np.savez(tmp_path / f"episode_{number}.npz", actions=values(2))
    found = [(episode.task, episode.success) for episode in opened(tmp_path)]
    assert found == [("wipe", None), ("wipe", False)]


def test_rollouts_of_the_imitation_library(tmp_path):
    obs = actions_of(np.array([0, 1, 2, 99, 3, 4, 99, 5, 99]))
    np.savez(tmp_path / "a.npz", obs=obs, acts=actions_of(STEPS), indices=[3, 5], terminal=[1] * 3)
    dataset = opened(tmp_path)
    assert [each["obs"][:, 0].tolist() for each in dataset] == [[0, 1, 2], [3, 4], [5]]
    assert [each.actions[:, 0].tolist() for each in dataset] == [[0, 1, 2], [3, 4], [5]]


def test_calvin_gets_one_refusal(tmp_path):
    np.save(tmp_path / "ep_start_end_ids.npy", [[0, 2]])
    for step, frame in enumerate(frames_of(range(3))):
        np.savez(tmp_path / f"episode_{step:07d}.npz", actions=np.ones(7), rgb_static=frame)
    with pytest.raises(DataError, match="a file for each step, as CALVIN"):
        opened(tmp_path)


def test_statistics_beside_episodes_are_no_episode(tmp_path):
    for name in ("obs_0", "obs_1", "actions_0", "actions_1", "mean"):
        np.save(tmp_path / f"{name}.npy", values(3))
    dataset = opened(tmp_path)
    assert ([episode.id for episode in dataset], dataset.problems) == (["0", "1"], [])


@pytest.mark.parametrize(("frames", "broken"), [(range(4, 14), set()), (range(4, 11), {"1", "2"})])
def test_times_that_run_on_from_the_video_before(tmp_path, frames, broken):
    write_lerobot(tmp_path, [4, 5, 5], version="v3.0")
    write_video(tmp_path / f"videos/{FRONT}/chunk-000/file-000.mp4", frames_of(range(4)))
    write_video(tmp_path / f"videos/{FRONT}/chunk-000/file-001.mp4", frames_of(frames))
    table = tmp_path / "meta/episodes/chunk-000/file-000.parquet"
    columns = pq.read_table(table).to_pydict() | {f"videos/{FRONT}/file_index": [0, 1, 1]}
    write_table(table, pa.table(columns))
    dataset = opened(tmp_path)
    assert {problem.episode for problem in dataset.problems} == broken
    if broken:
        assert "the times 0.4 to 1.4 s, but it lasts 0.7 s" in said(dataset, "error")
    else:
        assert_paired(dataset, [4, 5, 5])


def test_a_depth_video_is_known_by_its_name_and_shape(tmp_path):
    key = f"{FRONT}_depth"
    write_lerobot(tmp_path, [3], features={key: {"dtype": "video", "shape": [32, 96, 1]}})
    write_video(tmp_path / f"videos/chunk-000/{key}/episode_000000.mp4", frames_of(range(3)))
    assert opened(tmp_path).cameras == [FRONT]


@pytest.mark.parametrize(("scale", "width"), [([512] * 4 + [6.28], 2), ([1] * 5, 5)])
def test_only_pusht_loses_the_pose_of_its_block(tmp_path, scale, width):
    import zarr

    group, state = zarr.open_group(tmp_path, mode="w"), values(5) * scale
    arrays = {"data/img": frames_of(STEPS), "data/state": state, "data/action": state[:, :2]}
    for name, array in (arrays | {"meta/episode_ends": np.array([6])}).items():
        group.create_array(name, data=array)
    assert list(opened(tmp_path).state_widths.values()) == [width]


def write_tar(path, members, mode="w", **options):
    """A member that is text is a hard link to the member of that name."""
    with tarfile.open(path, mode, **options) as tar:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.LNKTYPE, content, b""
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return path


@pytest.mark.parametrize("mode", ["w", "w:gz"])
@pytest.mark.parametrize("layout", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_hard_linked_members_are_samples(tmp_path, mode, layout):
    first, (one, two) = "a" * 120, map(encoded, frames_of([1, 2]))
    members = {f"{first}.png": one, "b.png": two, "c.png": f"{first}.png"}
    dataset = opened(write_tar(tmp_path / "a.tar", members, mode, format=layout))
    found = [(each["__key__"][0], *numbers_in(each["png"][:])) for each in dataset]
    assert found == [(first, 1), ("b", 2), ("c", 1)]


def test_a_field_of_two_gzip_members_is_read_whole(tmp_path):
    text = gzip.compress(b"pick up ") + gzip.compress(b"the mug")
    members = {"a.png": encoded(frames_of([0])[0]), "a.txt.gz": text}
    assert opened(write_tar(tmp_path / "a.tar", members))[0]["txt.gz"][0] == "pick up the mug"
