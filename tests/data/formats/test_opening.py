"""What holds for every format."""

import multiprocessing
import os
import pickle
import shutil

import h5py
import numpy as np
import pytest

from etude.errors import DataError
from tests.data.builders import (
    LFS_POINTER,
    actions_of,
    assert_paired,
    frames_of,
    numbers_in,
    opened,
    write,
    write_lerobot,
    write_video,
)

STEPS = np.arange(8)


def lerobot(root, actions):
    write_lerobot(root, [8], version="v3.0", rows=lambda c: c | {"action": actions.tolist()})


def hdf5(root, actions):
    with h5py.File(root / "episode_0.hdf5", "w") as file:
        # Between large arrays, where no sample of the file's bytes would fall.
        file["before"] = np.zeros(3_000_000, np.uint8)
        file["action"], file["observations/images/top"] = actions, frames_of(STEPS)
        file["after"] = np.zeros(3_000_000, np.uint8)


def replay_buffer(root, actions):
    import zarr

    group = zarr.open_group(root / "a.zarr", mode="w")
    arrays = {
        "data/img": frames_of(STEPS),
        "data/action": actions,
        "meta/episode_ends": np.array([8]),
    }
    for name, array in arrays.items():
        group.create_array(name, data=array)


def arrays(root, actions):
    np.savez(root / "a.npz", obs=frames_of(STEPS), actions=actions)


def videos(root, actions):
    write_video(root / "a.mp4", frames_of(STEPS))
    np.save(root / "a.npy", actions)


every_format = pytest.mark.parametrize("build", [lerobot, hdf5, replay_buffer, arrays, videos])


@every_format
def test_a_fingerprint_survives_a_copy_but_not_an_edit(tmp_path, build):
    actions = actions_of(STEPS)
    (first := tmp_path / "first").mkdir()
    build(first, actions)
    copy = shutil.copytree(first, tmp_path / "copy", copy_function=shutil.copyfile)
    write(copy / ".DS_Store", b"litter")
    assert opened(copy).fingerprint == opened(first).fingerprint
    assert opened(copy, flip="both").fingerprint != opened(first).fingerprint
    actions[5, 1] = 7
    build(copy, actions)
    assert opened(copy).fingerprint != opened(first).fingerprint


@every_format
def test_reading_writes_nothing_and_pickling_carries_no_data(tmp_path, build):
    build(tmp_path, actions_of(STEPS))
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    dataset = opened(tmp_path)
    assert_paired(dataset, [8])
    assert len(pickle.dumps(dataset)) < 10_000
    assert_paired(pickle.loads(pickle.dumps(dataset)), [8])
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
@every_format
def test_a_forked_worker_leaves_its_parents_files_alone(tmp_path, build):
    build(tmp_path, actions_of(STEPS))
    dataset = opened(tmp_path)
    column = dataset[0][dataset.cameras[0]]
    assert numbers_in(column[:3]) == [0, 1, 2]
    worker = multiprocessing.get_context("fork").Process(target=assert_paired, args=(dataset, [8]))
    worker.start()
    worker.join(60)
    assert (worker.exitcode, numbers_in(column[3:6])) == (0, [3, 4, 5])


@pytest.mark.parametrize(
    ("files", "given", "cause"),
    [
        ({"robots/a.txt": "x"}, "robtos", "Did you mean .*robots"),
        ({}, "", "holds no files"),
        ({"notes.txt": "x"}, "", r"(?s)holds notes\.txt.*The formats are"),
        ({"demos.pkl": "x"}, "", "Pickles can run code"),
        ({"replay.zip": LFS_POINTER}, "replay.zip", "git lfs pull"),
        ({"a/meta/info.json": "{}", "b/meta/info.json": "{}"}, "", "holds 2 data sets"),
        ({"meta/info.json": '{"fps": 10,,}'}, "", "line 1 column 12"),
    ],
)
def test_what_cannot_be_opened_gets_a_short_reason(tmp_path, files, given, cause):
    for name, content in files.items():
        write(tmp_path / name, content)
    with pytest.raises(DataError, match=cause) as caught:
        opened(tmp_path / given)
    assert str(caught.value).count("\n") <= 1
