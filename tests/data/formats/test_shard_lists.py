import json

import pytest
from braceexpand import braceexpand
from hypothesis import given, settings
from hypothesis import strategies as st

from etude.data.formats import open_dataset
from etude.data.formats.shard_lists import expand
from etude.errors import DataError
from tests.data.shard_writers import numbers_in, write_shard

patterns = st.recursive(
    st.sampled_from(["a", "b-", "{0..3}", "{08..10}", "{c..a}"]),
    lambda inner: st.lists(inner, min_size=2, max_size=3).flatmap(
        lambda parts: st.sampled_from(["".join(parts), "{" + ",".join(parts) + "}"])
    ),
    max_leaves=5,
)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for number, name in enumerate(["a-08", "a-09", "a-10", "b-08"]):
        write_shard(tmp_path / f"shards/{name}.tar", [number])
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("source", "numbers"),
    [
        ("shards", [0, 1, 2, 3]),
        ("shards/a-{08..10}.tar", [0, 1, 2]),
        ("shards/{b,a}-08.tar", [3, 0]),
        ("shards/b-08.tar::shards/a-{09..10}.tar", [3, 1, 2]),
        ("shards/a-*.tar", [0, 1, 2]),
        ("shards/a-08.tar::shards/a-08.tar", [0]),
    ],
)
def test_patterns(folder, source, numbers):
    assert numbers_in(open_dataset(source)) == numbers


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_json_list_is_relative_to_its_own_folder(folder, encoding):
    names = ["a-{08..09}.tar", str(folder / "shards/b-08.tar")]
    (folder / "shards/list.json").write_text(json.dumps(names, indent=1), encoding, newline="\r\n")
    assert numbers_in(open_dataset("shards/list.json")) == [0, 1, 3]


def test_accents_match_however_they_are_composed(folder):
    write_shard(folder / "caf\u00e9.tar", [5])
    (folder / "list.json").write_text(json.dumps(["cafe\u0301.tar"]))
    assert numbers_in(open_dataset("list.json")) == [5]


def test_an_indexed_list_has_a_base_and_its_counts_are_checked(folder):
    shards = [{"url": "a-09.tar", "nsamples": 1}, {"url": "b-08.tar", "nsamples": 7}]
    index = {"wids_version": 1, "base": "shards", "shardlist": shards}
    (folder / "index.json").write_text(json.dumps(index))
    dataset = open_dataset("index.json")
    assert numbers_in(dataset) == [1, 3]
    assert "1 sample, not the 7" in str(dataset.problems[0])


def test_missing_shards_and_pointers_are_named(folder):
    (folder / "shards/a-09.tar").write_text("version https://git-lfs.github.com/spec/v1")
    dataset = open_dataset("shards/a-{07..10}.tar")
    assert numbers_in(dataset) == [0, 2]
    assert "a-07.tar is missing" in str(dataset.problems[0])
    assert "git lfs pull" in str(dataset.problems[1])


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("pipe:touch ran.tar", "never runs"),
        ("a-{0..99999999999}.tar", "limit of 1,000,000"),
        ("{a,b}" * 40 + ".tar", "limit of 1,000,000"),
        ("{a," * 500 + "}" * 500, "nest deeper"),
        ("a-{0..9.tar", "do not match"),
        ("gone-{0..999}.tar", "gone-0.tar is missing"),
        (7, "in place of a path"),
    ],
)
def test_unusable_entries_are_refused(folder, entry, message):
    (folder / "list.json").write_text(json.dumps([entry]))
    with pytest.raises(DataError, match=message):
        open_dataset("list.json")
    assert not (folder / "ran.tar").exists()


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(patterns)
def test_the_limit_counts_exactly_what_a_pattern_expands_to(pattern):
    names = list(braceexpand(pattern))
    assert expand(pattern, room=len(names)) == names
    with pytest.raises(DataError, match="limit"):
        expand(pattern, room=len(names) - 1)
