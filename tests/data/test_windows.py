import multiprocessing
import os
import pickle
import shutil
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from etude.data import windows
from etude.data.cached import Actions, CachedField, States
from etude.data.corpus import Corpus
from etude.data.episode import Dataset, Episode
from etude.data.formats import open_dataset
from etude.data.frames import Frames, resize
from etude.data.windows import Windows, windows_of
from etude.errors import BadSampleError, DataError
from etude.storage import cache


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ETUDE_CACHE", str(tmp_path / "cache"))


def counting(lengths, width=1, fps=30):
    """Step t of episode e has the action 1000 e + t, and a frame of brightness t."""
    episodes = []
    for number, length in enumerate(lengths):
        steps = np.arange(length)
        columns = {
            "cam": np.broadcast_to(steps.astype(np.uint8)[:, None, None, None], (length, 8, 8, 3)),
            "act": np.repeat(1000.0 * number + steps[:, None], width, axis=1),
        }
        episodes.append(Episode(str(number), length, columns, action_key="act"))
    keys = {"cameras": ["cam"], "state_keys": ["act", "act"], "action_key": "act", "fps": fps}
    name = f"{lengths} {width}"
    return Dataset(source=name, format="test", episodes=episodes, fingerprint=name, **keys)


def fields(dataset):
    return {"frames": Frames(dataset, "cam", 4), "actions": Actions(dataset)}


class ChunkStarts(CachedField):
    """Like a network's rounding, its values depend on what is computed together."""

    def __init__(self, dataset, damaged=-1):
        super().__init__(dataset, "starts", damaged, (), np.int64, chunk=10)
        self.damaged, self.calls = damaged, 0

    def compute(self, index, start, stop):
        self.calls += 1
        if start <= self.damaged < stop:
            raise BadSampleError("Damaged.")
        return np.full(stop - start, start)


@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(st.lists(st.integers(1, 80), min_size=1, max_size=3), st.integers(1, 12), st.data())
def test_windows_are_the_ones_that_a_plain_loop_finds(lengths, length, data):
    side = st.integers(0, length - 1)
    before, after, hop = data.draw(side), data.draw(side), data.draw(st.integers(1, 5))
    some = range(data.draw(side), length, data.draw(st.integers(1, 3)))
    options = {"hop": hop, "pad": (before, after), "steps": {"frames": some}}
    found = Windows(fields(counting(lengths)), length, **options)

    expected = [
        (number, size, np.arange(start, start + length))
        for number, size in enumerate(lengths)
        for start in range(-before, size + after - length + 1, hop)
    ]
    for example, (number, size, steps) in zip(found, expected, strict=True):
        kept = steps.clip(0, size - 1)
        assert example["actions"][:, 0].tolist() == (1000 * number + kept).tolist()
        assert example["frames"][:, 0, 0, 0].tolist() == kept[some].tolist()
        assert example.get("mask", np.ones(length, bool)).tolist() == (kept == steps).tolist()


def test_cached_windows_pair_each_frame_with_its_own_row(shared):
    dataset = open_dataset(shared / "data/generated_v30_h264_multifile")
    camera = Frames(dataset, "observation.images.front", 96)
    found = pickle.loads(pickle.dumps(Windows({"frames": camera}, 8)))
    for index in found.order(0).indices(0, 40):
        bits = found[index]["frames"][:, 4, 4::8, 0] > 127
        episode, start = found.locate(index)
        first = camera.lengths[:episode].sum() + start
        assert (bits @ 2 ** np.arange(11, -1, -1)).tolist() == list(range(first, first + 8))


def test_short_episodes_are_counted_and_a_set_of_only_such_is_refused(caplog):
    windows_of(Corpus([counting([3, 20, 4])]), fields, 8).prepare()
    assert "2 of 3 episodes" in caplog.text
    with pytest.raises(DataError, match=r"8 steps, but the longest .* has 4"):
        windows_of(Corpus([counting([3, 4])]), fields, 8)


def test_data_sets_of_different_robots_do_not_mix():
    with pytest.raises(DataError, match=r"Cannot mix .*actions.*\(3,\).*\(2,\)"):
        windows_of(Corpus([counting([9], width=2), counting([9], width=3)]), fields, 4)


def test_faster_data_is_subsampled_only_where_that_is_exact():
    corpus = Corpus([counting([10])])
    assert States(corpus.datasets[0]).read(0, 0, 2).tolist() == [[0, 0], [1, 1]]
    slow = corpus.at_rate(10).datasets[0]
    assert States(slow).read(0, 0, 4)[:, 0].tolist() == [0, 3, 6, 9]
    assert Frames(slow, "cam", 4).read(0, 1, 3)[:, 0, 0, 0].tolist() == [3, 6]
    for rate in (20, 60, 90):
        with pytest.raises(DataError, match="30 steps a second"):
            corpus.at_rate(rate)


def test_large_data_is_shuffled_a_few_episodes_at_a_time(monkeypatch):
    monkeypatch.setattr(windows, "LARGE", 8000)
    found = Windows(fields(counting([10] * 40)), 1)
    indices = found.order(0).indices(0, 400)
    assert sorted(indices) == list(range(400))
    assert 1 < len(set(indices[:20] // 10)) <= 3


def test_a_chunk_is_computed_once():
    first, second = ChunkStarts(counting([25])), ChunkStarts(counting([25]))
    first.prepare()
    assert second.read(0, 8, 22).tolist() == [0] * 2 + [10] * 10 + [20] * 2
    assert (first.calls, second.calls) == (3, 0)


@pytest.mark.parametrize("mishap", ["deleted", "truncated", "tiny", "small", "unwritable"])
def test_no_state_of_the_cache_changes_an_example(mishap, monkeypatch):
    def examples():
        dataset = counting([70, 30, 90])
        found = Windows({**fields(dataset), "starts": ChunkStarts(dataset)}, 8)
        found.prepare()
        for index in found.order(0).indices(0, 12):
            yield found[index]

    expected = list(examples())
    shutil.rmtree(cache.root())
    if mishap == "unwritable":
        cache.root().touch()
    monkeypatch.setenv("ETUDE_CACHE_SIZE", {"tiny": "1", "small": "5kB"}.get(mishap, "1GB"))
    for example, wanted in zip(examples(), expected, strict=True):
        np.testing.assert_equal(example, wanted)
        assert sum(entry.size for entry in cache.entries()) <= cache.bound()
        if mishap == "deleted":
            shutil.rmtree(cache.root(), ignore_errors=True)
        elif mishap == "truncated":
            for entry in cache.entries():
                Path(entry.path).write_bytes(b"\xff" * (entry.size // 2))


def test_a_damaged_step_spoils_only_the_examples_that_hold_it():
    starts = ChunkStarts(counting([20]), damaged=4)
    starts.prepare()
    assert len(starts.read(0, 5, 20)) == 15
    with pytest.raises(BadSampleError):
        starts.read(0, 3, 6)


def test_resizing_keeps_leading_axes_and_averages_fine_detail():
    stripes = np.zeros((2, 3, 16, 32, 3), np.uint8)
    stripes[..., ::2, :] = 200
    small = resize(stripes, (4, 8))
    assert small.shape == (2, 3, 4, 8, 3)
    assert np.abs(small.astype(int) - 100).max() < 10


class Makers(CachedField):
    """Each step holds the id of the process that computed it. The second episode waits for help."""

    def __init__(self, dataset):
        super().__init__(dataset, "makers", None, (), np.int64)
        self.owner = os.getpid()

    def compute(self, index, start, stop):
        while index == 1 and os.getpid() == self.owner and len(list(cache.entries())) < 3:
            time.sleep(0.01)
        return np.full(stop - start, os.getpid())


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_long_fill_takes_on_the_other_cores_and_leaves_no_process(monkeypatch):
    monkeypatch.setattr("etude.data.cached._ALONE_SECONDS", 0)
    monkeypatch.setattr("etude.data.spare_cores.cores", lambda: 2)
    makers = Makers(counting([3] * 6))
    makers.prepare()
    assert not multiprocessing.active_children()
    assert [entry.size for entry in cache.entries()] == [24 + 8] * 6
    assert makers.read(0, 0, 1) == os.getpid() != makers.read(5, 0, 1)


def test_large_frames_are_resized_a_few_at_a_time(monkeypatch):
    monkeypatch.setattr("etude.data.frames._BYTES_AT_ONCE", 3 * 8 * 8 * 3)
    assert Frames(counting([10]), "cam", 4).read(0, 0, 10)[:, 0, 0, 0].tolist() == list(range(10))
