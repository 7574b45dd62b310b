import json

import numpy as np
import pyarrow.parquet as pq
import pytest

import etude
from etude.data import recording
from etude.data.recording import Recording, write_lerobot
from etude.errors import DataError

CAMERA = "observation.images.front"


def noise_episode(length, task="stack", width=3):
    rng = np.random.default_rng(length)
    columns = {
        CAMERA: rng.integers(256, size=(length, 17, 30, 3), dtype=np.uint8),
        "action": rng.normal(size=(length, width)).astype(np.float32),
    }
    return Recording(task, columns)


def write(folder, episodes):
    write_lerobot(folder, episodes, fps=5, robot_type="test")


@pytest.mark.filterwarnings("error::DeprecationWarning:etude")
def test_everything_reads_back_exactly_across_several_files(tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "SECONDS_PER_FILE", 3)
    written = [noise_episode(12), noise_episode(7, "räum auf"), noise_episode(1), noise_episode(9)]
    write(tmp_path / "data", written)

    dataset = etude.open_dataset(tmp_path / "data")
    assert len(list(tmp_path.rglob("*.mp4"))) == 2
    assert not dataset.problems
    for episode, original in zip(dataset, written, strict=True):
        assert episode.task == original.task
        np.testing.assert_array_equal(episode[CAMERA][:], original.columns[CAMERA])
        np.testing.assert_array_equal(episode.actions, original.columns["action"])


def test_statistics_are_those_of_all_steps(tmp_path):
    written = [noise_episode(12), noise_episode(7)]
    write(tmp_path, written)

    stats = json.loads((tmp_path / "meta/stats.json").read_text())
    frames, actions = (np.concatenate([e.columns[k] for e in written]) for k in (CAMERA, "action"))
    for name in ("min", "max", "mean", "std"):
        measure = getattr(np, name)
        np.testing.assert_allclose(stats["action"][name], measure(actions, axis=0), atol=1e-6)
        expected = measure(frames / 255, axis=(0, 1, 2)).reshape(3, 1, 1)
        np.testing.assert_allclose(stats[CAMERA][name], expected)


def test_it_has_every_field_that_lerobot_itself_writes(shared, tmp_path):
    def fields(folder):
        info = json.loads((folder / "meta/info.json").read_text())
        columns = pq.read_schema(folder / "meta/episodes/chunk-000/file-000.parquet").names
        tasks = pq.read_schema(folder / "meta/tasks.parquet").pandas_metadata["index_columns"]
        return {*info, *info["features"], *columns, *tasks}

    write(tmp_path, [noise_episode(3)])

    theirs = fields(shared / "data/generated_v30_av1")
    assert {name for name in theirs if "wrist" not in name and "state" not in name} == fields(
        tmp_path
    )


def test_nothing_is_overwritten(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for target in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(DataError, match="exists already"):
            write(target, [noise_episode(3)])
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_failure_leaves_nothing_behind(tmp_path):
    with pytest.raises(DataError, match="Episode 1"):
        write(tmp_path / "data", [noise_episode(3), noise_episode(4, width=2)])
    assert not list(tmp_path.iterdir())
