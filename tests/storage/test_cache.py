import errno
import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from etude.errors import ConfigError
from etude.storage import cache
from etude.storage.checksums import digest
from etude.storage.pinned import PinnedEntry


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ETUDE_CACHE", str(tmp_path))
    monkeypatch.setenv("ETUDE_CACHE_SIZE", "10kB")


def put(number, size=1000):
    size -= 8  # The checksum.
    return cache.store("frames", digest(number), size, lambda file: file.write(bytes(size)))


def has(number):
    if found := cache.find("frames", digest(number)):
        found.close()
    return bool(found)


def used():
    return sum(entry.size for entry in cache.entries())


def full_disk(*_, **__):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_the_least_recently_used_entries_make_way():
    for number in range(10):
        put(number)
    for age, entry in enumerate(sorted(cache.entries())):
        os.utime(entry.path, (age, age))
    assert has(0)
    put(10)
    assert [has(number) for number in (0, 1, 10)] == [True, False, True]
    assert not put(11, size=10_001)


def test_small_entries_outlast_a_stream_of_large_ones():
    put("summary", size=100)
    for number in range(30):
        put(number)
    assert has("summary")
    assert not has(0)


def test_concurrent_writers_keep_to_the_bound():
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(put, range(60)))
    assert 0 < used() <= 10_000 + 3 * 1000  # A count misses what others are about to write.


def test_a_killed_writer_leaves_no_entry_and_no_lock():
    script = """
import os, signal
from etude.storage import cache
from etude.storage import checksums
def write(file):
    file.write(bytes(500)); file.flush(); os.kill(os.getpid(), signal.SIGKILL)
with cache.exclusively("frames", checksums.digest(0)):
    cache.store("frames", checksums.digest(0), 1000, write)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert not has(0)
    assert (
        PinnedEntry("frames", digest(0), lambda file: file.write(b"whole")).read(0, 9) == b"whole"
    )
    assert cache.clear() == 500 + 5 + 8


@pytest.mark.parametrize("content", [bytes(13), b"whole", b"", b"whole" + bytes(8)])
def test_an_entry_that_is_damaged_while_open_is_made_again(content, tmp_path):
    entry = PinnedEntry("rows", digest(tmp_path), lambda file: file.write(b"whole"))
    assert entry.read(0, 9) == b"whole"
    Path(next(cache.entries()).path).write_bytes(content)
    assert entry.read(0, 9) == b"whole"
    assert cache.find("rows", entry.name).read() == b"whole"


def test_an_entry_under_anothers_name_is_not_used():
    put(0), put(1)
    assert [has(0), has(1)] == [True, True]
    first, second = (Path(entry.path) for entry in cache.entries())
    first.replace(second)
    assert [has(0), has(1)] == [False, False]


def test_a_full_disk_warns_once_and_stops_nothing(caplog, monkeypatch):
    monkeypatch.setattr(os, "utime", full_disk)
    assert not put(0)
    monkeypatch.setattr(tempfile, "TemporaryFile", full_disk)
    assert PinnedEntry("rows", digest("full"), lambda file: file.write(b"abc")).read(1, 2) == b"bc"
    assert caplog.text.count("No space left") == 1
    assert used() == 0


def test_an_entry_in_use_is_made_once_even_if_it_cannot_be_kept():
    made = []
    entry = PinnedEntry(
        "rows", digest("large"), lambda file: made.append(file.write(bytes(20_000)))
    )
    assert entry.read(0, 1) == entry.read(19_999, 5) == b"\0"
    assert (made, used()) == ([20_000], 0)


def test_many_entries_in_use_stay_within_the_open_file_limit(monkeypatch):
    monkeypatch.setenv("ETUDE_CACHE_SIZE", "0")
    before = len(list(Path("/dev/fd").iterdir()))
    for number in range(300):
        PinnedEntry("rows", digest("many", number), lambda file: file.write(b"x")).read(0, 1)
    opened = len(list(Path("/dev/fd").iterdir())) - before
    assert opened <= min(256, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4)


def test_clearing_deletes_only_the_caches_own_files(tmp_path, cli):
    put(0)
    entry = Path(next(cache.entries()).path)
    others = [tmp_path / "thesis.tex", entry.with_name("notes.txt"), tmp_path / "x/y" / entry.name]
    for path in others:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    (tmp_path / cache.FOLDER / "link").symlink_to(tmp_path / "x")

    assert json.loads(cli("cache", "--json").out)["kinds"] == {"frames": 1000}
    assert "Freed 1.0 kB" in cli("cache", "--clear").out
    assert not entry.exists()
    assert all(path.read_text() == "mine" for path in others)


@pytest.mark.parametrize(("text", "size"), [("1.5 GB", 15 * 10**8), ("2MiB", 2**21), ("7", 7)])
def test_sizes_are_read_as_people_write_them(text, size, monkeypatch):
    monkeypatch.setenv("ETUDE_CACHE_SIZE", text)
    assert cache.bound() == size


def test_a_size_that_is_none_is_refused(monkeypatch):
    monkeypatch.setenv("ETUDE_CACHE_SIZE", "lots")
    with pytest.raises(ConfigError, match="ETUDE_CACHE_SIZE"):
        cache.bound()
