"""The data's promises, through the real command."""

import pytest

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
