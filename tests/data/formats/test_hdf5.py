import json

import h5py
import numpy as np
import pytest

from etude.errors import DataError
from tests.data.builders import (
    LFS_POINTER,
    actions_of,
    assert_paired,
    encoded,
    frames_of,
    opened,
    said,
    write,
    write_video,
)


def write_demos(path, lengths, upside_down=False, **attributes):
    with h5py.File(path, "w") as file:
        data = file.create_group("data")
        data.attrs.update(attributes)
        for number, length in lengths.items():
            steps, demo = np.arange(length) + 20 * number, data.create_group(f"demo_{number}")
            demo.attrs.update(num_samples=length, success=number != 2)
            demo["actions"] = demo["obs/actions"] = actions_of(steps)
            for group in ("obs", "next_obs"):
                demo[f"{group}/agentview_image"] = frames_of(steps)[:, :: -1 if upside_down else 1]
                demo[f"{group}/robot0_eef_pos"] = demo[f"{group}/object"] = np.zeros((length, 3))
            demo["obs/nested/force"] = demo["states/robot/pose"] = np.zeros((length, 2))
            demo["obs/intrinsics"] = np.eye(3)
    return path


def write_aloha(path, start, length, store=lambda frames: frames, **attributes):
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        steps = np.arange(start, start + length)
        file.attrs.update(attributes)
        file["action"] = file["observations/qpos"] = file["observations/qvel"] = actions_of(steps)
        file["base_action"] = np.zeros((length, 2))
        for camera in ("top", "left_wrist"):
            file[f"observations/images/{camera}"] = store(frames_of(steps))


def padded_jpegs(frames):
    raws = [encoded(frame, "JPEG") for frame in frames]
    width = max(map(len, raws)) + 9
    return np.stack([np.frombuffer(raw.ljust(width, b"\0"), np.uint8) for raw in raws])


def ragged_jpegs(frames):
    rows = np.empty(len(frames), h5py.vlen_dtype(np.uint8))
    for i, frame in enumerate(frames):
        rows[i] = np.frombuffer(encoded(frame, "JPEG"), np.uint8)
    return rows


def test_robomimic(tmp_path):
    rate = json.dumps({"env_name": "Lift", "env_kwargs": {"control_freq": 20}})
    path = write_demos(tmp_path / "lift.H5", {12: 5, 2: 6, 0: 7}, total=99, env_args=rate)
    with h5py.File(path, "a") as file:
        file["mask/valid"] = [b"demo_12"]
    dataset = opened(path)
    assert_paired(dataset, [7, 6, 5])
    assert [(e.id, e.success) for e in dataset] == [
        ("demo_0", True),
        ("demo_2", False),
        ("demo_12", True),
    ]
    assert (dataset.cameras, dataset.state_keys) == (
        ["obs/agentview_image"],
        ["obs/robot0_eef_pos"],
    )
    assert (dataset.fps, dataset[0].task, dataset.masks) == (20, "Lift", {"valid": ["demo_12"]})
    assert "obs/nested/force" in dataset[0]
    assert "obs/intrinsics" not in dataset[0]
    assert "says 99, not 18" in said(dataset, "warning")


def test_a_raw_recording_needs_its_observations_extracted(tmp_path):
    with h5py.File(tmp_path / "demo.bin", "w") as file:
        file["data/demo_0/actions"] = file["data/demo_0/states"] = np.zeros((5, 7))
    assert "Extract observations first" in said(opened(tmp_path), "error")


def test_a_libero_suite_is_turned_upright_and_says_so(tmp_path):
    for task in ("open the drawer", "lift the bowl"):
        info = json.dumps({"language_instruction": f'"{task}"'})
        attributes = {"problem_info": info, "macros_image_convention": "opengl"}
        write_demos(tmp_path / f"{task[:4]}_demo.hdf5", {0: 5, 1: 6}, True, **attributes)
    dataset, camera = opened(tmp_path), "obs/agentview_image"
    assert_paired(dataset, [5, 6, 5, 6])
    assert (dataset.format, dataset.flip) == ("libero", "vertical")
    assert (dataset[3].id, dataset[3].task) == ("open_demo/demo_1", "open the drawer")
    upright = dataset[0][camera][:]
    for flip, axes in {"vertical": (), "none": (1,), "both": (2,)}.items():
        chosen = opened(tmp_path, flip=flip)
        assert chosen.flip == flip
        np.testing.assert_array_equal(chosen[0][camera][:], np.flip(upright, axes))


@pytest.mark.parametrize(
    "store",
    [
        lambda frames: frames,
        lambda frames: np.moveaxis(frames, -1, 1),
        padded_jpegs,
        ragged_jpegs,
        lambda frames: np.array([encoded(frame, "JPEG") for frame in frames]),
    ],
)
def test_aloha(tmp_path, store):
    write_aloha(tmp_path / "episode_10.hdf5", 0, 6, store)
    write_aloha(tmp_path / "episode_2.hdf5", 6, 5, store)
    write(tmp_path / "._episode_2.hdf5", b"litter")
    dataset = opened(tmp_path, fps=50)
    assert_paired(dataset, [5, 6])
    assert (dataset.state_keys, dataset.action_key) == (["observations/qpos"], "action+base_action")
    assert (len(dataset.cameras), dataset.fps, dataset[0].id) == (2, 50, "episode_2")


def test_compressed_aloha_frames_get_their_colours_back(tmp_path):
    path = tmp_path / "episode_0.hdf5"
    write_aloha(path, 0, 3, lambda frames: padded_jpegs(frames[..., ::-1]), compress=True)
    for order, red in ((None, 200), ("bgr", 200), ("rgb", 30)):
        frame = opened(path, channel_order=order)[0]["observations/images/top"][0]
        assert frame[-1, -1, 0] == pytest.approx(red, abs=5)


def test_broken_files_are_named_and_the_rest_are_read(tmp_path):
    for number in range(3):
        write_aloha(tmp_path / f"episode_{number}.hdf5", 0, 4)
    write(tmp_path / "episode_0.hdf5", LFS_POINTER)
    write(tmp_path / "episode_1.hdf5", (tmp_path / "episode_1.hdf5").read_bytes()[:5000])
    dataset = opened(tmp_path)
    assert [episode.id for episode in dataset] == ["episode_2"]
    assert "episode_0.hdf5 is a Git LFS pointer" in said(dataset, "error")
    assert "episode_1.hdf5 is truncated" in said(dataset, "error")


@pytest.mark.parametrize("way", ["link", "raw", "virtual"])
def test_hdf5_cannot_point_outside_the_data_set(tmp_path, way):
    write_aloha(tmp_path / "other.hdf5", 0, 4)
    write_aloha(tmp_path / "set/episode_0.hdf5", 0, 4)
    with h5py.File(tmp_path / "set/episode_0.hdf5", "a") as file:
        if way == "link":
            file["extra"] = h5py.ExternalLink("../other.hdf5", "action")
        elif way == "raw":
            file.create_dataset("extra", (4,), "u1", external=[(tmp_path / "other.hdf5", 0, 4)])
        else:
            layout = h5py.VirtualLayout((4, 2), "f4")
            layout[:] = h5py.VirtualSource(tmp_path / "other.hdf5", "action", (4, 2))
            file.create_virtual_dataset("extra", layout)
    with pytest.raises(DataError, match="outside"):
        opened(tmp_path / "set")


def test_groups_that_loop_end_and_endless_nesting_is_refused(tmp_path):
    write_aloha(path := tmp_path / "episode_0.hdf5", 0, 4)
    with h5py.File(path, "a") as file:
        file["observations/again"] = file["observations"]
    assert_paired(opened(path), [4])
    with h5py.File(path, "a") as file:
        file.create_group("/".join("a" * 100))
    with pytest.raises(DataError, match="limit of 64"):
        opened(path)


def write_arrays(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return path


@pytest.mark.parametrize(
    ("folder", "marks"),
    [
        ("", {"terminals": np.arange(12) == 4}),
        ("", {"ep_len": [5, 7]}),
        ("data/", {"meta/episode_ends": [5, 12]}),
    ],
)
def test_episodes_end_to_end_are_cut_apart(tmp_path, folder, marks):
    arrays = {f"{folder}pixels": frames_of(range(12)), f"{folder}actions": actions_of(range(12))}
    assert_paired(opened(write_arrays(tmp_path / "all.h5", **arrays, **marks)), [5, 7])


def test_clips_and_plain_pictures(tmp_path):
    frames, actions = frames_of(range(12)).reshape(2, 6, 32, 96, 3), np.arange(12).reshape(2, 6)
    assert_paired(opened(write_arrays(tmp_path / "a.h5", obs=frames, actions=actions)), [6, 6])
    assert opened(write_arrays(tmp_path / "b.h5", images=frames[0])).stills


def test_robotwin_is_not_mistaken_for_its_preview_videos(tmp_path):
    steps = np.arange(4)
    arrays = {"joint_action/vector": actions_of(steps), "joint_action/left_gripper": steps * 0.0}
    arrays["observation/head_camera/rgb"] = np.array([encoded(f, "JPEG") for f in frames_of(steps)])
    write_arrays(tmp_path / "episode0.hdf5", **arrays)
    write_video(tmp_path / "video/episode0.mp4", frames_of(steps))
    assert_paired(opened(tmp_path), [4])


def test_regenerated_libero_files_take_their_task_from_their_name(tmp_path):
    demo = {"actions": actions_of(range(3)), "obs/agentview_rgb": frames_of(range(3))}
    write_arrays(tmp_path / "open_it_demo.hdf5", **{f"data/demo_0/{k}": demo[k] for k in demo})
    dataset = opened(tmp_path)
    assert (dataset.format, dataset[0].task, dataset.flip) == ("libero", "open it", "none")
    assert "--read.flip vertical" in " ".join(dataset.notes)


def test_a_camera_with_too_few_frames_is_an_error_and_not_just_absent(tmp_path):
    write_aloha(tmp_path / "episode_0.hdf5", 0, 6, lambda frames: frames[:4])
    assert "has 4 frames for 6 steps" in said(opened(tmp_path), "error")
