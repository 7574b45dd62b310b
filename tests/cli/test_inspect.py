import json
import re

import numpy as np
import pytest
from PIL import Image

import etude
from tests.data.builders import (
    FRONT,
    LFS_POINTER,
    encoded,
    frames_of,
    video_of,
    write,
    write_lerobot,
    write_video,
)


@pytest.fixture
def inspect(cli):
    def run(*args):
        outcome = cli("inspect", *args, "--json")
        found = json.loads(outcome.out)
        assert outcome.code == (1 if found["errors"] else 0)
        return found

    return run


def test_a_sound_data_set(tmp_path, inspect):
    expected = {
        "format": "lerobot-v2.1",
        "episodes": 3,
        "steps": 22,
        "images": 22,
        "images_decoded": 22,
        "cameras": {FRONT: [32, 96]},
        "action_mean": [10.5, -5.25],
        "warnings": [],
        "errors": [],
    }
    found = inspect(write_lerobot(tmp_path))
    assert {key: found[key] for key in expected} == expected


def test_python_gives_what_the_command_prints(tmp_path, inspect):
    write_lerobot(
        tmp_path,
        rows=lambda columns: columns | {"action": [[1.0, np.nan]] * len(columns["action"])},
    )
    found = etude.inspect(tmp_path, full=True, read={"fps": 5}).to_dict()
    assert found == inspect(tmp_path, "--full", "--read.fps", "5")
    assert (found["fps"], found["action_mean"]) == (5, [1, None])
    with pytest.raises(etude.EtudeError, match="Did you mean"):
        etude.inspect(tmp_path, read={"fbs": 5})


def test_every_fault_is_reported_at_once(tmp_path, inspect):
    def rows(columns):
        actions = np.array(columns["action"].to_pylist())
        actions[:, 1] = 0.5
        actions[2, 0] = np.inf if columns["episode_index"][0] == 5 else 2
        return columns | {"action": actions.tolist(), "timestamp": columns["timestamp"] * 1.04}

    write_lerobot(tmp_path, [6] * 7, rows=rows, total_frames=7)
    write(video_of(tmp_path, 0), LFS_POINTER)
    write_video(video_of(tmp_path, 1), frames_of(range(6)) * 0)
    write_video(video_of(tmp_path, 2), frames_of([77] * 6))
    write_video(video_of(tmp_path, 3), frames_of(range(4)))
    write_video(video_of(tmp_path, 4), frames_of(range(9)))
    stale = {"mean": [0, 0.5], "min": [0, 0.5], "max": [41, 0.5]}
    write(tmp_path / "meta/stats.json", json.dumps({"action": stale}))
    found = inspect(tmp_path)
    assert (found["episodes"], found["steps"], found["action_mean"][1]) == (7, 42, 0.5)
    errors, warnings = "\n".join(found["errors"]), "\n".join(found["warnings"])
    for fault in ("git lfs pull", "4 frames for the 6 steps", "infinity in episode 5, step 2"):
        assert fault in errors
    for fault in (
        "total_frames is 7, not 42",
        "constant in 1 of its 2 dimensions: 1",
        "drift from 10 fps by up to 4.0%",
        "all black in 1 of 4 episodes checked (1)",
        "frozen in 1 of 4 episodes checked (2)",
        "(4: 9 for 6)",
        "statistics are stale",
    ):
        assert fault in warnings


def test_each_damaged_still_is_named(tmp_path, inspect):
    raw = encoded(frames_of([1])[0], "JPEG")
    for name, content in {"a.jpg": raw, "b.jpg": raw[:-100], "c.jpg": b""}.items():
        write(tmp_path / name, content)
    found = inspect(tmp_path)
    assert (found["images"], found["images_decoded"], len(found["errors"])) == (3, 1, 2)


def test_a_large_set_is_sampled_unless_all_is_asked_for(tmp_path, inspect, monkeypatch):
    monkeypatch.setattr("etude.data.inspection.cameras._VIDEO_PIXELS", 600_000)
    found = inspect(write_lerobot(tmp_path))
    assert found["images_decoded"] == 13
    assert "The videos of 1 episode; --full decodes all." in found["not_checked"]
    assert inspect(tmp_path, "--full")["images_decoded"] == 22


def test_broken_data_exits_1_but_a_wrong_command_exits_2(tmp_path, cli, inspect):
    assert cli("inspect", write_lerobot(tmp_path), "--read.cameras", "rear").code == 2
    write(tmp_path / "meta/info.json", "{")
    assert "not valid JSON" in inspect(tmp_path)["errors"][0]
    outcome = cli("inspect", tmp_path / "nothing", "--json")
    assert (outcome.code, outcome.out) == (2, "")
    assert "There is no file or folder" in outcome.err


def test_the_contact_sheet_shows_what_can_be_read(tmp_path, cli):
    video_of(write_lerobot(tmp_path / "set"), 0).unlink()
    assert cli("inspect", tmp_path / "set", "--sheet", tmp_path / "sheet.png").code == 1
    reddish = (np.abs(np.asarray(Image.open(tmp_path / "sheet.png")) - [200, 90, 30]) < 8).all(-1)
    assert not reddish[: len(reddish) // 3].any()
    assert reddish[len(reddish) // 3 :].mean() > 0.2


def test_a_tasks_text_stays_text(tmp_path, cli):
    record = {"task_index": 0, "task": "[red]lift\x1b[2J"}
    write(write_lerobot(tmp_path) / "meta/tasks.jsonl", json.dumps(record))
    printed = cli("inspect", tmp_path).out
    assert "[red]lift" in printed
    assert "\x1b[2J" not in printed


def test_a_set_that_cannot_be_opened_still_has_its_broken_files_listed(tmp_path, inspect):
    write(write_lerobot(tmp_path) / "meta/info.json", LFS_POINTER)
    write(video_of(tmp_path, 1), b"")
    found = inspect(tmp_path)
    assert (found["format"], len(found["errors"])) == ("lerobot", 2)
    assert "episode_000001.mp4 is empty" in found["errors"][1]


def test_wrong_stored_quantiles_are_noted(shared, inspect):
    notes = " ".join(inspect(shared / "data/generated_v30_av1")["notes"])
    assert "q99 of action dimension 1 is 0.029237, not 0.080643" in notes


def test_one_of_anything_is_singular(tmp_path, cli):
    write_video(video_of(write_lerobot(tmp_path, [1], total_frames=7), 0), frames_of([0]) * 0)
    printed = cli("inspect", tmp_path).out
    assert ("of 1 step" in printed, "1 of 1 episode checked" in printed) == (True, True)
    assert not re.search(r"\b1 (step|episode|frame|row|image|second|error|warning)s", printed)
