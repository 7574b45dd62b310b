"""The data's promises, through the real command."""

import json
import multiprocessing
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import etude
from etude.engine.step.update import Updater
from etude.storage import cache
from tests.data.builders import encoded, frames_of, write


@pytest.fixture
def train(cli, tmp_path, monkeypatch):
    def run(name, *flags, bound="1GB"):
        monkeypatch.setenv("ETUDE_CACHE", str(tmp_path / f"cache-{bound}"))
        monkeypatch.setenv("ETUDE_CACHE_SIZE", bound)
        flags = ("--steps", 4, "--val-fraction", 0, "--out", tmp_path / name, *flags)
        return cli("train", "tokenizer-tiny", *flags)

    return run


def weights(run):
    return (run / "model/model.safetensors").read_bytes()


def test_data_larger_than_the_cache_trains_to_the_same_weights(train, push_data, tmp_path):
    assert train("roomy", "--data", push_data).code == 0
    bound = sum(entry.size for entry in cache.entries()) // 4
    assert train("tight", "--data", push_data, bound=str(bound)).code == 0
    assert sum(entry.size for entry in cache.entries()) <= bound
    assert weights(tmp_path / "tight") == weights(tmp_path / "roomy")


def test_a_damaged_picture_stops_a_run_unless_skipped_which_resumes_exactly(train, tmp_path):
    for number, frame in enumerate(frames_of(range(6))):
        write(
            tmp_path / f"set/{number}.jpg", encoded(frame, "JPEG")[: -100 if number == 3 else None]
        )
    data = ("--data", tmp_path / "set")
    stopped = train("stopped", *data)
    assert (stopped.code, "3.jpg is damaged" in stopped.err) == (2, True)

    skipping = (*data, "--bad-samples", "skip")
    assert "3.jpg is damaged" in train("straight", *skipping).err
    train("paused", *skipping, "--stop-after", 2)
    assert "Resuming from step 2" in train("paused", *skipping).err
    assert weights(tmp_path / "paused") == weights(tmp_path / "straight")


def record(folder, episodes, side=16):
    for number in episodes:
        generator, episode = np.random.default_rng(number), folder / f"episode_{number}"
        episode.mkdir(parents=True)
        np.save(episode / "frames.npy", generator.integers(256, size=(8, side, side, 3), dtype="B"))
        np.save(episode / "actions.npy", generator.normal(size=(8, 2)).astype(np.float32))
    return folder


def harm(path, generator):
    """Edit or zero some bytes in place, keeping the file's size and time, or else truncate it."""
    status, kind = path.stat(), generator.choice(["edit", "zero", "truncate"], p=[0.4, 0.4, 0.2])
    with path.open("r+b") as file:
        count = min(768, status.st_size - file.seek(generator.integers(128, status.st_size)))
        if kind == "truncate":
            file.truncate()
        else:
            file.write(generator.bytes(count) if kind == "edit" else bytes(count))
    if path.suffix == ".npy":
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("seed", range(4))
def test_any_harm_gives_the_weights_of_a_fresh_cache_or_a_clear_error(train, tmp_path, seed):
    generator = np.random.default_rng(seed)
    data = record(tmp_path / "data", range(2), side=512)  # A fingerprint samples a sixth of it.
    flags = ("--data", data, "--batch-size", 16, "--steps", 2, "--tracking.no-tensorboard")
    train("paused", *flags, "--stop-after", 1)
    for entry in sorted(cache.entries(), key=lambda entry: entry.path):
        if entry.size > 128 and seed % 2 == 0:
            harm(Path(entry.path), generator)
    if edited := seed > 0:
        harm(data / f"episode_{generator.integers(2)}/frames.npy", generator)

    fresh, used = train("fresh", *flags, bound="2GB"), train("used", *flags)
    resumed = train("paused", *flags)
    assert fresh.code == used.code
    if fresh.code:
        assert (fresh.code, resumed.code, "frames.npy" in used.err) == (2, 2, True)
        return
    assert weights(tmp_path / "used") == weights(tmp_path / "fresh")
    if edited:
        assert (resumed.code, f"--init {tmp_path / 'paused'}" in resumed.err) == (2, True)
    else:
        assert weights(tmp_path / "paused") == weights(tmp_path / "fresh")


def test_a_copy_of_the_data_resumes_while_the_cache_is_emptied(train, tmp_path, monkeypatch):
    data, update = record(tmp_path / "data", range(3)), Updater.__call__
    train("straight", "--data", data)
    train("paused", "--data", data, "--stop-after", 1)
    copy = shutil.copytree(data, tmp_path / "copy", copy_function=shutil.copyfile)
    shutil.rmtree(data)

    def emptying(*arguments):
        shutil.rmtree(cache.root(), ignore_errors=True)
        return update(*arguments)

    monkeypatch.setattr(Updater, "__call__", emptying)
    monkeypatch.setattr("etude.engine.batches._BURST_SECONDS", 0)
    assert "Resuming from step 1" in train("paused", "--data", copy).err
    assert weights(tmp_path / "paused") == weights(tmp_path / "straight")


def test_two_runs_fill_one_cold_cache_together(train, push_data, tmp_path):
    context = multiprocessing.get_context("fork")
    other = context.Process(target=train, args=("other", "--data", push_data))
    other.start()
    train("one", "--data", push_data)
    other.join()
    train("alone", "--data", push_data, bound="2GB")
    assert weights(tmp_path / "one") == weights(tmp_path / "other") == weights(tmp_path / "alone")


def test_a_run_inside_its_data_is_not_taken_for_data(train, tmp_path):
    for number, frame in enumerate(frames_of(range(6))):
        write(tmp_path / f"set/{number}.png", encoded(frame, "PNG"))
    data = ("--data", tmp_path / "set", "--eval-every", 1)
    train("outside", *data)
    train("set/runs/inside", *data, "--stop-after", 2)
    assert list((tmp_path / "set/runs").rglob("*.png"))
    assert "Resuming from step 2" in train("set/runs/inside", *data).err
    assert weights(tmp_path / "set/runs/inside") == weights(tmp_path / "outside")
    assert "a folder of its own" in train("set", *data).err


def test_a_recording_that_grows_keeps_its_training_episodes_out_of_the_figures(cli, tmp_path):
    data, run = record(tmp_path / "data", range(4)), tmp_path / "run"
    etude.train_preset("tokenizer-tiny", data=data, out=run, steps=1)
    before = json.loads(cli("eval", run, "--json").out)
    record(data, range(4, 24))

    assert len(before["held_out"]) == 1
    assert etude.evaluate(run).to_dict() == before
    new = [episode.id for episode in etude.open_dataset(data)[4:]]
    assert etude.evaluate(run, data).to_dict()["held_out"] == before["held_out"] + new
    shutil.rmtree(data / before["held_out"][0])
    assert "no longer has the held-out" in cli("eval", run).err
