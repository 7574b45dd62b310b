import logging
import shutil
from dataclasses import replace

import numpy as np
import pytest
import tyro

import etude
from etude.data import split
from etude.data.cached import id_hash
from etude.data.config import DataConfig, PickConfig
from etude.data.corpus import Corpus
from etude.data.episode import Dataset, Episode
from etude.data.holdout import held_out
from etude.data.problems import Problem
from etude.data.split import open_corpus, open_split
from etude.data.survey import survey
from etude.data.windows import images_of
from etude.errors import BadSampleError, ConfigError, DataError
from etude.storage.settings import from_plain, override, to_plain
from tests.data.builders import write_lerobot
from tests.data.shard_writers import number_of, picture, write_parquet, write_shard, write_tar


def held(count, fraction):
    hashes = np.array([id_hash(str(number)) for number in range(count)], np.uint64)
    return set(np.flatnonzero(held_out(hashes, fraction)).tolist())


def ids(corpus):
    return [episode.id for dataset in corpus.datasets for episode in dataset]


@pytest.fixture
def robot(monkeypatch):
    """Splits 40 episodes of two tasks, of which every fifth failed."""

    def open_robot(count=40, problems=(), nan_at=None, uses=split.EVERYTHING, skip=False, **pick):
        episodes = []
        for number in range(count):
            columns = {"cam": np.zeros((5, 8, 8, 3), np.uint8), "act": np.zeros((5, 2))}
            if number == nan_at:
                columns["act"][3, 1] = np.nan
            task = f"task {number % 2}"
            episodes.append(Episode(str(number), 5, columns, task, "act", number % 5 > 0))
        keys = {"cameras": ["cam"], "state_keys": [], "action_key": "act", "fps": 10}
        dataset = Dataset(source="robot", format="test", episodes=episodes, fingerprint="", **keys)
        dataset = replace(dataset, problems=list(problems), masks={"few": ["1", "2", "3"]})
        monkeypatch.setattr(split, "open_dataset", lambda *_: survey(dataset))
        return open_split(DataConfig(data=("robot",), pick=PickConfig(**pick)), uses, skip_bad=skip)

    return open_robot


@pytest.mark.parametrize("fraction", [0.001, 0.1, 0.25, 0.5, 0.99])
def test_both_sides_have_episodes_in_about_the_asked_share(fraction):
    for count in [*range(2, 60), 206, 1000]:
        chosen = held(count, fraction)
        assert 0 < len(chosen) < count
        assert abs(len(chosen) - fraction * count) <= max(1, 0.2 * fraction * count + 0.5)


def test_zero_or_a_lone_episode_holds_nothing_out():
    assert held(50, 0) == held(1, 0.5) == set()


def test_episodes_of_one_group_stay_together():
    hashes = np.array([id_hash(str(number // 5)) for number in range(50)], np.uint64)
    assert set(held_out(hashes, 0.2).reshape(10, 5).sum(1)) == {0, 5}


def test_adding_episodes_moves_few_of_a_small_set_and_none_of_a_large_one():
    for count in range(2, 100):
        assert len(held(count, 0.1) ^ (held(count + 1, 0.1) - {count})) <= 1
    assert held(1000, 0.1) == held(3000, 0.1) & set(range(1000))


def test_the_real_recordings_hold_out_three_or_four_of_36(shared):
    parts = open_split(DataConfig(data=(str(shared / "data/g1_real_small_v30"),)))
    assert len(ids(parts.val)) in (3, 4)
    assert sorted(map(int, ids(parts.train) + ids(parts.val))) == list(range(36))


@pytest.mark.parametrize(
    ("pick", "kept"),
    [
        ({"episodes": ("3", "7", "8", "12")}, {3, 7, 8, 12}),
        ({"exclude": ("0", "1")}, set(range(2, 40))),
        ({"mask": "few"}, {1, 2, 3}),
        ({"successes": True}, {number for number in range(40) if number % 5}),
    ],
)
def test_picking_never_trains_on_what_the_whole_set_holds_out(robot, pick, kept):
    whole, picked = robot(), robot(**pick)
    assert set(map(int, ids(picked.train) + ids(picked.val))) == kept
    assert not {*ids(picked.train)} & {*ids(whole.val), *ids(picked.val)}
    assert picked.fingerprint != whole.fingerprint


def test_the_first_of_each_task_are_all_trained_on(robot):
    whole, few = robot(), robot(per_task=5)
    first = [[id for id in ids(whole.train) if int(id) % 2 == task][:5] for task in (0, 1)]
    assert set(ids(few.train)) == {*first[0], *first[1]}
    assert ids(few.val) == ids(whole.val)


@pytest.mark.parametrize(
    ("pick", "message"), [({"episodes": ("99",)}, "no episode '99'"), ({"mask": "fwe"}, "mean few")]
)
def test_picking_what_is_not_there_is_refused(robot, pick, message):
    with pytest.raises(ConfigError, match=message):
        robot(**pick)


@pytest.mark.parametrize("count", [40, 2100])
def test_a_nan_is_located_before_training(robot, count):
    with pytest.raises(DataError, match=r"episode 10, step 3, dimension 1(.|\n)*drop-broken"):
        robot(count, nan_at=10, skip=True)


def test_a_nan_stops_nothing_that_does_not_read_it(robot):
    assert len(ids(robot(nan_at=10, uses=["cameras"]).train)) == len(ids(robot().train))
    assert "10" not in ids(robot(nan_at=10, exclude=("10",)).train)
    dropped = robot(nan_at=10, drop_broken=True)
    assert {*ids(dropped.train)} == {*ids(robot().train)} - {"10"}


def test_only_faults_in_keys_in_use_stop_training(robot):
    robot(problems=[Problem("error", "No files.", key="other camera")])
    with pytest.raises(DataError, match="No files"):
        robot(problems=[Problem("error", "No files.", key="cam")], drop_broken=True)

    torn = [Problem("error", "Torn video.", key="cam", episode="4")]
    with pytest.raises(DataError, match="Torn video"):
        robot(problems=torn)
    assert robot(problems=torn, skip=True).fingerprint == robot().fingerprint


def test_the_log_says_once_what_was_chosen_and_what_is_odd(robot, caplog):
    caplog.set_level(logging.INFO, "etude")
    robot(problems=[Problem("warning", "Timestamps drift.")] * 2)
    assert caplog.text.count("Timestamps drift.") == 1
    assert "cameras: cam; actions: act" in caplog.text


def test_separate_validation_data_replaces_the_fraction(tmp_path):
    first = str(write_shard(tmp_path / "a.tar", range(20)))
    second = str(write_shard(tmp_path / "b.tar", range(20, 25)))
    parts = open_split(DataConfig(data=(first,), val_data=(second,)))
    assert (len(ids(parts.train)), len(ids(parts.val))) == (20, 5)
    with pytest.raises(DataError, match=r"also training data.*--include-trained"):
        open_split(DataConfig(data=(first,), val_data=(first,)))
    asked = open_split(DataConfig(data=(first,), val_data=(first,), include_trained=True))
    assert ids(asked.val) == ids(asked.train)


@pytest.fixture
def arms(monkeypatch):
    """Splits data sets that are given as lists of action arrays."""

    def open_arms(*data, val=(), tasks=None, names=None, **options):
        datasets = {}
        for number, arrays in enumerate([*data, *val]):
            episodes = [
                Episode(str(n), len(array), {"act": array}, tasks[n] if tasks else "", "act")
                for n, array in enumerate(arrays)
            ]
            keys = {"cameras": [], "state_keys": [], "action_key": "act", "fps": 10}
            keys |= {"fingerprint": str(number), "names": {"act": names[number]} if names else {}}
            datasets[f"set{number}"] = Dataset(
                source=f"set{number}", format="test", episodes=episodes, **keys
            )
        monkeypatch.setattr(split, "open_dataset", lambda source, _: datasets[source])
        sources = tuple(datasets)
        return open_split(
            DataConfig(data=sources[: len(data)], val_data=sources[len(data) :], **options)
        )

    return open_arms


def motions(count, seed=0):
    return list(np.random.default_rng(seed).uniform(-1, 1, (count, 20, 3)))


def test_plain_data_is_split_as_by_id(arms):
    for count in (2, 9, 40):
        assert {*map(int, ids(arms(motions(count)).val))} == held(count, 0.1)


def test_copies_of_an_episode_stay_on_one_side(arms):
    val = {*map(int, ids(arms(motions(30) * 2).val))}
    assert val == {number + copy for number in held(30, 0.1) for copy in (0, 30)}


def test_a_false_start_or_the_last_of_a_task_gives_way_to_the_next_in_line(arms):
    lone, brief, *others = sorted(held(40, 0.1))
    data, tasks = motions(40), ["pour" if number == lone else "wipe" for number in range(40)]
    data[brief] = data[brief][:1]
    val = {*map(int, ids(arms(data, tasks=tasks).val))}

    assert (len(val), val & {lone, brief, *others}) == (2 + len(others), {*others})
    assert {*map(int, ids(arms(data, tasks=tasks, split_by="id").val))} == held(40, 0.1)


def test_episodes_with_an_instruction_each_are_still_held_out(arms):
    assert {*map(int, ids(arms(motions(40), tasks=list(map(str, range(40)))).val))} == held(40, 0.1)


def test_training_episodes_leave_the_validation_data_under_any_id(arms):
    data = motions(6)
    assert ids(arms(data, val=[[data[4], *motions(2, seed=1), data[0]]]).val) == ["1", "2"]


def test_a_mixture_of_other_units_or_dimensions_is_refused(arms):
    radians, others = motions(5), motions(5, seed=1)
    degrees, xyz = list(np.degrees(others)), ["x", "y", "z"]
    with pytest.raises(DataError, match=r"other units:\n  x: -0.9\d+ to 0.9\d+, against -5\d"):
        arms(radians, degrees, names=[xyz, xyz])
    with pytest.raises(DataError, match="other units"):
        arms(radians, val=[[each * [1, 1, 100] for each in others]])
    with pytest.raises(DataError, match="dimension 0 is x or z"):
        arms(radians, others, names=[xyz, xyz[::-1]])

    assert arms(radians, degrees, allow_mismatch=True).val
    assert arms(radians, [each * [3, 1, 0.01] for each in others], names=[xyz, xyz]).val


def test_formats_mix_by_weight_each_with_its_own_keys(tmp_path):
    pairs = {f"{i}.{side}.png": picture(n) for i in range(9) for side, n in [("l", 1), ("r", 2)]}
    data = write_tar(tmp_path / "a.tar", pairs), write_parquet(tmp_path / "b.parquet", [3] * 50)
    flags = ["--data", *map(str, data), "--weights", "3", "1"]
    flags += ["--sources", "{rename: {r.png: eye}, cameras: eye}", "rename: {photo: eye}"]
    config = tyro.cli(DataConfig, args=flags)
    sources = [{"rename": {"r.png": "eye"}, "cameras": "eye"}, {"rename": {"photo": "eye"}}]
    assert config == override(
        DataConfig(), {"data": flags[1:3], "weights": [3, 1], "sources": sources}
    )
    assert from_plain(DataConfig, to_plain(config)) == config

    corpus = open_corpus(config)
    assert [dataset.cameras for dataset in corpus.datasets] == [["eye"], ["eye"]]
    pictures = images_of(corpus, 8)
    drawn = [number_of(pictures[index]["image"]) for index in pictures.order(0).indices(0, 40)]
    assert sorted(drawn) == [2] * 30 + [3] * 10


def test_a_mistyped_setting_of_one_source_is_refused():
    with pytest.raises(ConfigError, match=r"Entry 2 .* Did you mean cameras"):
        DataConfig(sources=({}, {"camera": "top"}))


@pytest.mark.parametrize("pick", [{"exclude": ("lost",)}, {"episodes": ("1", "2")}])
def test_an_episode_whose_file_is_lost_stops_nothing_unless_it_is_picked(robot, pick):
    lost = [Problem("error", "Its file is missing.", episode="lost")]
    assert ids(robot(problems=lost, **pick).train)
    with pytest.raises(DataError, match="Its file is missing"):
        robot(problems=lost)


def test_a_lost_camera_is_mentioned_and_stops_training_if_it_was_the_only_one(tmp_path, caplog):
    config = DataConfig(data=(str(tmp_path),))
    write_lerobot(tmp_path, features={"wrist": {"dtype": "video"}})
    open_split(config, ["cameras"])
    assert "wrist is declared, but has no files" in caplog.text
    shutil.rmtree(tmp_path / "videos")
    open_split(config, ["actions"])
    with pytest.raises(DataError, match="front is declared, but has no files"):
        open_split(config, ["cameras"])


def test_damage_that_filling_the_cache_finds_stops_a_run_before_it_starts(tmp_path):
    members = {f"{number}.png": picture(number) for number in range(4)}
    config = DataConfig(data=(str(write_tar(tmp_path / "a.tar", members | {"4.png": b"junk"})),))
    images_of(open_corpus(config, skip_bad=True), 8).prepare()
    with pytest.raises(BadSampleError, match=r"(?s)png of sample 4.*--bad-samples skip"):
        images_of(open_corpus(config), 8).prepare()


def test_thinning_keeps_the_rewards_and_successes_of_skipped_steps(push_data):
    whole = etude.open_dataset(push_data)
    [thinned] = Corpus([whole]).at_rate(whole.fps / 3).datasets
    for before, after in zip(whole, thinned, strict=True):
        assert after["next.reward"][:].sum() == pytest.approx(before["next.reward"][:].sum())
        assert after["next.success"][:].tolist() == [False] * (len(after) - 1) + [before.success]
