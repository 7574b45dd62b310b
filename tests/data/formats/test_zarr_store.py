import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import zarr

from etude.errors import BadSampleError, DataError
from tests.data.builders import LFS_POINTER, actions_of, assert_paired, frames_of, opened, said

LENGTHS = (5, 8, 4)


def write_store(path, version=2, ends=(5, 13, 17), **layout):
    root, steps = zarr.open_group(path, mode="w", zarr_format=version), np.arange(1, 18)
    root.create_array("meta/episode_ends", data=np.array(ends))
    root.create_array("data/action", data=actions_of(steps), chunks=(7, 2))
    frames = frames_of(steps).astype(np.float32)
    root.create_array("data/img", data=frames, chunks=(3, 32, 96, 3), **layout)
    return path


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    "layout",
    [
        {"version": 2},
        {"compressors": None},
        {"version": 3},
        {"version": 3, "shards": (6, 32, 96, 3)},
    ],
)
@pytest.mark.parametrize("packing", ["folder", "zip", "zip with a folder"])
def test_every_version_and_packing(tmp_path, layout, packing):
    path = write_store(tmp_path / "in/replay.zarr", **layout)
    if packing != "folder":
        top = path if packing == "zip" else path.parent
        path = shutil.make_archive(tmp_path / "replay.zarr", "zip", top)
    dataset = opened(path)
    assert_paired(dataset, LENGTHS)
    assert dataset.problems == []


def test_an_absent_chunk_is_reported(tmp_path):
    (write_store(tmp_path) / "data/action/1.0").unlink()
    assert "action lacks 1 of its 3 chunks" in said(opened(tmp_path), "warning")


def test_damaged_chunks_are_named(tmp_path):
    (write_store(tmp_path) / "data/img/0.0.0.0").write_bytes(LFS_POINTER)
    (tmp_path / "data/img/5.0.0.0").write_bytes(b"not compressed data at all")
    dataset = opened(tmp_path)
    assert "Git LFS" in said(dataset, "error")
    with pytest.raises(BadSampleError, match="data/img"):
        dataset[2]["img"][3]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"compressor": {"id": "imagecodecs_jpegxl"}}, "needs the codec imagecodecs_jpegxl"),
        ({"filters": [{"id": "pickle"}]}, "needs the codec pickle"),
        ({"chunks": [10**7, 32, 96, 3]}, "over the limit of 4 GiB"),
    ],
)
def test_a_refused_array_leaves_the_others_readable(tmp_path, change, cause):
    edit(write_store(tmp_path) / "data/img/.zarray", **change)
    dataset = opened(tmp_path)
    assert cause in said(dataset, "error")
    assert dataset[1].actions[0, 0] == 6


def test_ends_that_disagree_with_the_rows(tmp_path):
    assert "1 episode is left out" in said(
        opened(write_store(tmp_path / "a", ends=(5, 30))), "error"
    )
    assert_paired(opened(write_store(tmp_path / "b", ends=(5, 5, 13))), [5, 8])
    with pytest.raises(DataError, match="rising row counts"):
        opened(write_store(tmp_path / "c", ends=(13, 5, 17)))


def test_a_copy_without_dot_files_is_explained(tmp_path):
    for path in list(write_store(tmp_path).rglob(".z*")):
        path.unlink()
    with pytest.raises(DataError, match="dot files"):
        opened(tmp_path)


def test_a_sparse_array_past_the_limit_is_not_read(tmp_path):
    root = zarr.open_group(tmp_path, mode="w")
    root.create_array("meta/episode_ends", data=np.array([10**7]))
    root.create_array("data/action", shape=(10**7, 10**5), dtype="f4", chunks=(10, 10**5))
    assert "over the limit of 4 GiB" in said(opened(tmp_path), "error")


def test_a_truncated_zip_file_is_called_so(tmp_path):
    packed = Path(shutil.make_archive(tmp_path / "a", "zip", write_store(tmp_path / "a.zarr")))
    packed.write_bytes(packed.read_bytes()[:-100])
    with pytest.raises(DataError, match="is truncated"):
        opened(packed)
