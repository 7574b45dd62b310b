import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from etude.errors import BadSampleError, ConfigError, DataError
from tests.data.builders import (
    FRONT,
    LFS_POINTER,
    TASKS,
    assert_paired,
    encoded,
    frames_of,
    numbers_in,
    opened,
    said,
    video_of,
    write,
    write_lerobot,
    write_table,
    write_video,
)

LENGTHS = (6, 9, 7)
both_layouts = pytest.mark.parametrize("version", ["v2.1", "v3.0"])


def without(*keys):
    return lambda columns: {key: value for key, value in columns.items() if key not in keys}


@both_layouts
def test_numbers_are_ids_and_wrong_totals_only_warn(tmp_path, version):
    info = {"total_episodes": 100, "total_frames": 1, "splits": {"train": "0:5", "val": "5:100"}}
    dataset = opened(write_lerobot(tmp_path, ids=[3, 4, 11], version=version, **info))
    assert_paired(dataset, LENGTHS)
    assert [(e.id, e.task) for e in dataset] == [("3", TASKS[1]), ("4", TASKS[0]), ("11", TASKS[1])]
    assert dataset.masks == {"train": ["3", "4"], "val": ["11"]}
    assert "total_episodes is 100, not 3" in said(dataset, "warning")


def test_rows_outrank_listed_lengths(tmp_path):
    listed = write_lerobot(tmp_path) / "meta/episodes.jsonl"
    write(listed, listed.read_bytes().replace(b'"length": 9', b'"length": 50'))
    dataset = opened(tmp_path)
    assert_paired(dataset, LENGTHS)
    assert "listed with 50 steps but has 9 rows" in said(dataset, "warning")


@pytest.mark.parametrize("field", ["episode_index", "chunk_index"])
def test_files_are_found_despite_wrong_templates(tmp_path, field):
    name = "episode_{episode_index:06d}"
    write_lerobot(
        tmp_path,
        data_path=f"data/chunk-{{{field}:03d}}/{name}.parquet",
        video_path=f"videos/chunk-{{{field}:03d}}/{{video_key}}/{name}.mp4",
    )
    (tmp_path / "videos").rename(tmp_path / "video")
    dataset = opened(tmp_path)
    assert_paired(dataset, LENGTHS)
    assert "found at video/chunk-000" in said(dataset, "warning")


@pytest.mark.parametrize(
    "template",
    [
        "../{episode_index}",
        "/x/{episode_index}",
        "..\\x",
        "C:\\x",
        "{video_key.__class__}",
        "{episode_index:>999999999}",
    ],
)
def test_templates_cannot_leave_the_folder_or_run_wild(tmp_path, template):
    with pytest.raises(DataError, match=r"outside the data set|cannot be filled in"):
        opened(write_lerobot(tmp_path, lengths=[3], video_path=template))


def test_a_camera_key_cannot_leave_the_folder(tmp_path):
    with pytest.raises(DataError, match="outside the data set"):
        opened(write_lerobot(tmp_path, lengths=[3], features={"../../..": {"dtype": "video"}}))


def test_a_declared_camera_without_files_fails_only_if_used(tmp_path):
    write_lerobot(tmp_path, features={"wrist": {"dtype": "video"}})
    assert_paired(opened(tmp_path), LENGTHS)
    with pytest.raises(ConfigError, match="wrist is declared, but has no files"):
        opened(tmp_path, cameras=("wrist",))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.unlink(), "is missing"),
        (lambda path: path.write_bytes(b""), "is empty"),
        (lambda path: path.write_bytes(LFS_POINTER), "git lfs pull"),
        (lambda path: path.write_bytes(path.read_bytes()[:-200]), "is truncated"),
    ],
)
def test_a_damaged_file_costs_only_its_own_episode(tmp_path, damage, cause):
    write_lerobot(tmp_path)
    damage(video_of(tmp_path, 0))
    damage(tmp_path / "data/chunk-000/episode_000001.parquet")
    dataset = opened(tmp_path)
    assert {(p.episode, p.key) for p in dataset.problems} == {("0", FRONT), ("1", None)}
    assert all(cause in str(p) and "--pick.drop-broken" in str(p) for p in dataset.problems)
    assert dataset[0].actions.shape == (6, 2)
    assert numbers_in(dataset[1][FRONT][:2]) == [15, 16]
    with pytest.raises(BadSampleError, match=cause):
        dataset[0][FRONT][0]


@both_layouts
def test_stray_files_and_absent_index_columns(tmp_path, version):
    rows = without("frame_index", "index", "task_index", "episode_index")
    write_lerobot(tmp_path, version=version, rows=rows)
    write_table(tmp_path / "data/chunk-000/episode_000077.parquet", pa.table({"other": [1]}))
    dataset = opened(tmp_path)
    assert_paired(dataset, LENGTHS)
    episode = dataset[1]
    assert [episode[key][2] for key in ("frame_index", "index", "task_index")] == [2, 8, 1]
    assert episode.task == TASKS[1]


def test_unusual_key_names(tmp_path):
    def rows(columns):
        pictures = [{"bytes": encoded(f), "path": None} for f in frames_of(columns["index"] - 500)]
        renamed = {"actions": columns.pop("action"), "state": columns.pop("observation.state")}
        return columns | renamed | {"image": pictures}

    features = {FRONT: None, "action": None, "image": {"dtype": "image"}}
    dataset = opened(write_lerobot(tmp_path, rows=rows, features=features, video_path=None))
    assert (dataset.cameras, dataset.state_keys, dataset.action_key) == (
        ["image"],
        ["state"],
        "actions",
    )
    assert_paired(dataset, LENGTHS)


def test_image_cells_may_name_files_but_only_inside(tmp_path):
    def rows(columns):
        names = ["a.png", "a.png", "../a.png"]
        return columns | {"image": [{"bytes": None, "path": name} for name in names]}

    write(tmp_path / "set/a.png", encoded(frames_of([7])[0]))
    column = opened(write_lerobot(tmp_path / "set", lengths=[3], rows=rows))[0]["image"]
    assert numbers_in(column[:2]) == [7, 7]
    with pytest.raises(DataError, match="outside the data set"):
        column[2]


@pytest.mark.parametrize(
    "kind", [pa.list_(pa.float64()), pa.list_(pa.float32(), 2), pa.large_list(pa.float32())]
)
def test_any_kind_of_list_is_cast_to_the_declared_type(tmp_path, kind):
    dataset = opened(write_lerobot(tmp_path, rows=lambda c: c | {"action": c["action"].cast(kind)}))
    assert_paired(dataset, LENGTHS)
    assert dataset[0]["action"][:].dtype == np.float32


def test_one_action_stored_as_a_scalar_and_actions_in_parts(tmp_path):
    def rows(columns):
        parts = {"action.arm": columns.pop("action"), "action.gripper": columns["index"] / 1.0}
        return columns | parts

    dataset = opened(write_lerobot(tmp_path, rows=rows, features={"action": None}))
    assert dataset[0].actions[1].tolist() == [1, -0.5, 501]
    assert opened(tmp_path, action="action.gripper")[0].actions.shape == (6, 1)


@pytest.mark.parametrize("shape", [[3, 32, 96], [480, 640, 3], None])
@pytest.mark.parametrize("names", [None, [["a", "b"]], {"motors": ["a"]}])
def test_the_stream_gives_the_size_and_names_are_only_labels(tmp_path, shape, names):
    features = {FRONT: {"dtype": "video", "shape": shape, "names": names}}
    dataset = opened(write_lerobot(tmp_path, lengths=[3], features=features))
    assert dataset[0][FRONT].shape == (3, 32, 96, 3)
    assert ("declared as 480×640" in said(dataset, "warning")) == (shape == [480, 640, 3])


@both_layouts
@pytest.mark.parametrize(("scale", "start"), [(1, 0.1), (1.3, 0), (1, 86400)])
def test_frames_go_by_number_whatever_the_timestamps(tmp_path, version, scale, start):
    def rows(columns):
        return columns | {"timestamp": columns["timestamp"] * scale + start}

    assert_paired(opened(write_lerobot(tmp_path, version=version, rows=rows)), LENGTHS)


def test_frames_go_by_time_where_the_counts_differ(tmp_path):
    write_lerobot(tmp_path)
    write_video(video_of(tmp_path, 0), frames_of(np.arange(12) // 2), fps=20)
    write_video(video_of(tmp_path, 1), frames_of(range(6, 13)))
    dataset = opened(tmp_path)
    assert numbers_in(dataset[0][FRONT][:]) == list(range(6))
    assert numbers_in(dataset[1][FRONT][:7]) == list(range(6, 13))
    with pytest.raises(BadSampleError, match="7 frames for the 9 steps of episode 1"):
        dataset[1][FRONT][7]


def test_a_v3_video_may_run_on_past_the_listed_episodes(tmp_path):
    write_lerobot(tmp_path, version="v3.0")
    write_video(tmp_path / f"videos/{FRONT}/chunk-000/file-000.mp4", frames_of(range(40)))
    assert_paired(opened(tmp_path), LENGTHS)


def test_depth_is_not_a_camera_and_keeps_its_units(tmp_path):
    def rows(columns):
        cell = {"bytes": encoded(np.full((8, 8), 1234, np.uint16)), "path": None}
        return columns | {"range": [cell] * 3}

    features = {
        "range": {"dtype": "image", "info": {"is_depth_map": True}},
        "far": {"dtype": "video", "video_info": {"video.is_depth_map": True}},
    }
    dataset = opened(write_lerobot(tmp_path, lengths=[3], rows=rows, features=features))
    assert (dataset.cameras, dataset.problems) == ([FRONT], [])
    assert dataset[0]["range"][1, 0, 0] == 1234


def test_named_parts_from_modality_json(tmp_path):
    parts = {"action": {"gripper": {"start": 1, "end": 2}}}
    write(write_lerobot(tmp_path) / "meta/modality.json", json.dumps(parts))
    assert opened(tmp_path, action="action.gripper")[0].actions[2].tolist() == [-1]


@pytest.mark.parametrize(
    ("info", "cause"),
    [({"storage_format": "lance"}, "lance"), ({"codebase_version": "v1.6"}, "v1.6")],
)
def test_unsupported_kinds_are_named(tmp_path, info, cause):
    with pytest.raises(DataError, match=cause):
        opened(write_lerobot(tmp_path, lengths=[3], **info))


def test_the_files_stand_in_for_a_lost_episode_list(tmp_path):
    (write_lerobot(tmp_path) / "meta/episodes.jsonl").unlink()
    assert_paired(opened(tmp_path), LENGTHS)


def test_links_into_a_download_cache(tmp_path):
    root = write_lerobot(tmp_path / "snapshots/my set é")
    (tmp_path / "blobs").mkdir()
    for i, path in enumerate([path for path in root.rglob("*") if path.is_file()]):
        path.symlink_to(shutil.move(path, tmp_path / f"blobs/{i}"))
    assert_paired(opened(root), LENGTHS)


def test_nan_and_null_are_located_before_training(tmp_path):
    def rows(columns):
        actions = columns["action"].to_pylist()
        if columns["episode_index"][0] == 1:
            actions[4][1] = float("nan")
        if columns["episode_index"][0] == 2:
            actions[3] = None
        return columns | {"action": actions}

    errors = said(opened(write_lerobot(tmp_path, rows=rows)), "error")
    assert "NaN in episode 1, step 4, dimension 1" in errors
    assert "NaN in episode 2, step 3, dimension 0" in errors


def test_a_video_is_found_whatever_type_is_declared(tmp_path):
    for kind in ("image", "Video ", None):
        assert_paired(opened(write_lerobot(tmp_path, [3], features={FRONT: {"dtype": kind}})), [3])


def test_a_camera_declared_as_video_may_lie_in_the_rows(tmp_path):
    def rows(columns):
        frames = frames_of(columns["index"] - 500)
        return columns | {FRONT: [{"bytes": encoded(frame), "path": None} for frame in frames]}

    shutil.rmtree(write_lerobot(tmp_path, rows=rows) / "videos")
    assert_paired(opened(tmp_path), LENGTHS)


@both_layouts
def test_the_layout_outranks_the_stated_version(tmp_path, version):
    wrong = {"v2.1": "v3.0", "v3.0": "v2.1"}[version]
    dataset = opened(write_lerobot(tmp_path, version=version, codebase_version=wrong))
    assert_paired(dataset, LENGTHS)
    assert f"does not say {version}" in said(dataset, "warning")


def test_rows_are_found_despite_wrong_file_numbers(tmp_path):
    first = write_lerobot(tmp_path, version="v3.0") / "data/chunk-000/file-000.parquet"
    table = pq.read_table(first)
    write_table(first, table[:6])
    write_table(first.with_stem("file-001"), table[6:])
    dataset = opened(tmp_path)
    assert_paired(dataset, LENGTHS)
    assert "found at data/chunk-000/file-001.parquet" in said(dataset, "warning")


def test_files_that_the_list_omits_are_counted(tmp_path):
    listed = write_lerobot(tmp_path) / "meta/episodes.jsonl"
    write(listed, listed.read_bytes().splitlines()[0])
    assert "episodes 1, 2 are not listed" in said(opened(tmp_path), "warning")


def test_parts_of_the_robot_that_have_no_values_are_passed_over(tmp_path):
    def rows(columns):
        nothing = pa.array([[]] * 3, pa.list_(pa.float32()))
        parts = {"actions.arm": columns.pop("action"), "actions.base": nothing}
        return columns | parts

    dataset = opened(write_lerobot(tmp_path, [3], rows=rows))
    assert dataset.action_key == "actions.arm"


def test_the_task_may_change_within_an_episode(tmp_path):
    dataset = opened(write_lerobot(tmp_path, [3], rows=lambda c: c | {"task_index": [0, 0, 1]}))
    assert (dataset[0].task, dataset[0]["task"][2]) == TASKS


def test_matching_by_time_allows_for_a_wall_clock(tmp_path):
    write_lerobot(tmp_path, [6], rows=lambda c: c | {"timestamp": np.arange(6) / 10 + 1.7e9})
    write_video(video_of(tmp_path, 0), frames_of(np.arange(12) // 2), fps=20)
    assert_paired(opened(tmp_path), [6])


@both_layouts
def test_a_copy_without_its_videos_or_its_metadata_is_an_error(tmp_path, version):
    assert_paired(opened(write_lerobot(tmp_path, version=version) / "meta/info.json"), LENGTHS)
    (tmp_path / "videos").rename(tmp_path / ".videos")
    assert "has no files such as" in said(opened(tmp_path), "error")
    (tmp_path / ".videos").rename(tmp_path / "videos")
    shutil.rmtree(tmp_path / "meta")
    with pytest.raises(DataError, match=r"info\.json is missing"):
        opened(tmp_path)


def test_keys_may_be_named_by_their_last_part(tmp_path):
    dataset = opened(write_lerobot(tmp_path, [3]), cameras=("front",), state=("state[1]",))
    assert (dataset.cameras, dataset[0]["state[1]"][0].tolist()) == ([FRONT], [-0.5])
