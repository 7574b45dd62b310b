import json
import os
import pty
import shutil
import subprocess
import sys
from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import etude
from tests.engine.processes import ROOT, script
from tests.engine.recipes import Points, Regression, config, rows, run


class Showing(Regression):
    def report(self, batch):
        frames = np.random.randint(256, size=(3, 9, 15, 3), dtype=np.uint8)
        return {
            "still": etude.Picture(frames[0], "a still"),
            "a/clip": etude.Video(frames),
            "score": 7,
        }


def test_tensorboard_shows_each_step_once_after_a_crash(tmp_path):
    class Crashing(Showing):
        def forward(self, batch, phase, step):
            assert step < 7
            return super().forward(batch, phase, step)

    with pytest.raises(AssertionError):
        run(tmp_path, Crashing)
    run(tmp_path, Showing)
    events = EventAccumulator(str(tmp_path / "tensorboard"), {"images": 0}).Reload()
    logged = [(event.step, pytest.approx(event.value)) for event in events.Scalars("train/loss")]
    assert [(row["step"], row["train/loss"]) for row in rows(tmp_path)] == logged
    assert [event.encoded_image_string[:3] for event in events.Images("a/clip")] == [b"GIF"] * 3
    assert rows(tmp_path)[-1]["val/score"] == 7
    shown = {path.name for path in (tmp_path / "media/step-00000012").iterdir()}
    assert shown == {"still.png", "a_clip.mp4", "captions.json"}


def test_a_line_holds_the_means_of_its_steps_and_the_pace(tmp_path):
    run(tmp_path / "each")
    run(tmp_path / "fourth", log_every=4, data=Points(seconds=0.001), ema={"decay": 0.2})
    line = json.loads((tmp_path / "fourth/metrics.jsonl").read_text().splitlines()[1])
    for key in ("train/loss", "train/grad_norm"):
        assert line[key] == pytest.approx(
            np.mean([row[key] for row in rows(tmp_path / "each")[4:8]])
        )
    assert (line["step"], line["examples"], line["train/ema_decay"]) == (8, 64, 0.2)
    assert 0 < line["time/data_wait"] < 1
    assert line["time/examples_per_second"] < 1000


def test_images_of_training_examples_say_so(tmp_path):
    etude.train(Showing(), Points(), config(tmp_path))
    assert "a still (Training examples" in (tmp_path / "report.html").read_text()
    assert not any(key.startswith("val/") for key in rows(tmp_path)[-1])


@pytest.fixture
def wandb(tmp_path, monkeypatch):
    import wandb

    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "home"))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    yield wandb
    wandb.teardown()


def test_offline_wandb_continues_one_run_beside_the_callers_own(tmp_path, wandb):
    with wandb.init(dir=tmp_path, mode="offline") as theirs:
        for stop_after in (5, None):
            run(tmp_path / "run", Showing, tracking={"wandb": "offline"}, stop_after=stop_after)
        assert wandb.run is theirs
        theirs.log({"still": 1})  # A finished run refuses this.
        assert "train/loss" not in dict(theirs.summary)
    wandb.teardown()
    records = list((tmp_path / "run/wandb").glob("offline-run-*/run-*.wandb"))
    assert len({path.name for path in records}) == 1
    assert all(b"train/loss" in path.read_bytes() for path in records)
    assert list((tmp_path / "run/wandb").rglob("*.mp4"))


def test_a_deleted_folder_or_wandb_run_gets_a_new_id(tmp_path, wandb, monkeypatch):
    opened, deleted, out = [], [], tmp_path / "run"

    def init(id, **options):
        if id in deleted:
            raise wandb.errors.CommError(f"run {id} was previously created and deleted")
        opened.append(id)
        return Mock(id=id)

    monkeypatch.setattr(wandb, "init", init)
    train = partial(run, out, tracking={"wandb": "online"})
    train(stop_after=1)
    shutil.rmtree(out)
    train(stop_after=1)
    deleted.append(opened[-1])
    train(stop_after=2)
    train(stop_after=3)
    assert len(set(opened)) == 3
    assert opened[2] == opened[3]


def test_a_profile_names_the_operators(tmp_path):
    run(tmp_path, profile=True)
    assert "aten::addmm" in (tmp_path / "profile/trace.json").read_text()
    assert "Self CPU" in (tmp_path / "profile/operators.txt").read_text()


def test_a_terminal_gets_a_bar_with_rate_and_time_left(tmp_path):
    ours, theirs = pty.openpty()
    environ = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    command = [sys.executable, *script(tmp_path, log_every=4)]
    with (
        subprocess.Popen(command, cwd=ROOT, stderr=theirs, env=environ),
        os.fdopen(ours, "rb", 0) as screen,
    ):
        os.close(theirs)
        shown = b""
        while b"has finished" not in shown:
            shown += screen.read(4096)
    assert "━" in shown.decode()
    assert b"steps/s  0:00:00 left" in shown
    assert b"step 12/12" not in shown
